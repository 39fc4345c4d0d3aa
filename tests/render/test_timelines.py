"""What a kept iteration holds, and how the page and timeline.json show it."""

import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import pipeinstr
from pipeinstr import Benchmark
from pipeinstr.model.run import MEASURED
from pipeinstr.model.sample import MAX_EVENTS
from pipeinstr.render.report_page import report_page

MS = 1_000_000
INFERENCE = "#e69f00"
PHONE = {"viewport": {"width": 390, "height": 800}, "java_script_enabled": False}


class Rig:
    def __init__(self):
        self.now = 0
        self.bm = Benchmark(True, clock=lambda: self.now)
        self.tiny, self.net = self.step("tiny", "preprocessing"), self.step("net", "inference")
        self.predict = self.bm.timeit_with_options("predict")(lambda work: work())

    def step(self, name, stage=None):
        def work(ms):
            self.now += round(ms * MS)

        return self.bm.timeit_with_options(name, stage=stage)(work)


def workers(first_ms):
    reports = []
    for number, first in enumerate(first_ms):
        rig = Rig()
        for ms in (first, 30, 31, 32):
            rig.predict(lambda ms=ms, rig=rig: rig.net(ms))
        [shard] = (report := rig.bm.report())._run.shards
        shard.process = replace(shard.process, name="worker", pid=100 + number)
        reports.append(report)
    return pipeinstr.merge(reports)


def tiny_then_slow(count=500):
    rig = Rig()
    rig.predict(lambda: ([rig.tiny(0.01) for _ in range(count)], rig.net(300)))
    return rig.bm.report()


def thread_pool(threads=20):
    rig = Rig()
    together = threading.Barrier(threads, action=lambda: setattr(rig, "now", rig.now + 30 * MS))
    net = rig.bm.timeit_with_options("net", stage="inference")(lambda _: together.wait(30))
    with ThreadPoolExecutor(threads) as pool:
        rig.predict(lambda: list(pool.map(rig.bm.bind(net), range(threads))))
    return rig.bm.report()


@pytest.fixture
def show(open_page, tmp_path):
    def open_report(report, **options):
        report.save(tmp_path)
        return open_page(tmp_path / "report.html", **options)

    return open_report


def titles(scope):
    return scope.locator(".lanes i").evaluate_all("bars => bars.map(bar => bar.title)")


def test_the_slowest_first_request_is_drawn_with_its_worker_and_time(show):
    first_ms = (*[37] * 15, 600)
    cold = show(workers(first_ms)).locator(".timeline", has_text="cold first call")
    worker = 100 + first_ms.index(600)
    assert re.search(rf": 600 ms in worker {worker}, at [\d-]+ [\d:.]+ UTC", cold.locator("summary").inner_text())
    assert titles(cold) == ["predict: 600 ms, from 0.00 ms", "net: 600 ms, from 0.00 ms"]


def test_a_slow_call_after_many_tiny_ones(show, tmp_path):
    count = 500
    page, left_out = show(tiny_then_slow(count)), count + 2 - MAX_EVENTS
    assert page.locator('.lanes i[title^="net: 300 ms"]').count() == 1
    said = re.search(r"Left out: ([\d,]+) calls of 0.01\d* ms or less", page.locator(".timeline").inner_text())
    assert int(said[1].replace(",", "")) + page.locator(".lanes i").count() == count + 2
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events if event["name"] == "net"] == [300_000]
    assert [e["args"] for e in events if e["ph"] == "i"] == [{"calls_left_out": left_out, "at_most_ms": 0.01}]
    [cold] = pipeinstr.load(tmp_path)._overview.roots[0].sample.cold
    assert cold.left_out == left_out


@pytest.mark.parametrize("seed", range(12))
def test_the_longest_calls_are_kept_and_the_rest_are_counted(seed):
    rig, rng = Rig(), random.Random(seed)
    times = [rng.randint(1, rng.choice([3, 10_000])) for _ in range(rng.choice([398, 399, 400, 1500, 4000]))]
    times = sorted(times) if seed % 3 == 0 else times
    steps = [rig.tiny, rig.net]

    def stream():
        for ms in times:
            rng.choice(steps)(ms)
            yield

    watched = seed % 2  # a generator has an event for each resume, the last too
    rig.predict(lambda: list(rig.bm.watch_generator(stream(), "stream") if watched else stream()))
    [kept] = rig.bm.report()._overview.roots[0].sample.cold
    expected = sorted([sum(times), *times, *([*times, 0] if watched else [])], reverse=True)
    assert sorted((event.duration_ns // MS for event in kept.timeline()), reverse=True) == expected[:MAX_EVENTS]
    assert kept.left_out == max(len(expected) - MAX_EVENTS, 0)
    assert sum(kept.own_ns().values()) == kept.duration_ns


def test_all_calls_of_a_thread_pool_are_drawn_apart(show):
    page = show(thread_pool())
    bars = page.locator('.lanes i[title^="net: 30"]')
    assert len(set(bars.evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().y)"))) == 20
    assert "Left out" not in page.locator(".timeline").inner_text()


def test_a_deep_call_is_drawn():
    rig = Rig()
    call = lambda: rig.net(5)  # noqa: E731
    for depth in range(30):
        call = rig.bm.timeit_with_options(f"level{depth}")(lambda inner=call: inner())
    call()
    assert ">level0 &gt; net <span>5" in report_page(rig.bm.report()._overview)


def test_an_iteration_whose_calls_were_dropped_says_so():
    report = workers([600])
    report._run.shards[0].tree(MEASURED).children[0].sample.thin()
    assert "Its calls are left out" in report_page(report._overview).partition(": 600 ms</b>")[2]


@pytest.mark.parametrize("make", [lambda: thread_pool(3), lambda: tiny_then_slow(3)], ids=["pool", "tiny"])
def test_every_bar_is_read_by_keyboard_on_a_phone_without_scripts(show, make):
    page = show(make(), **PHONE)
    page.locator(".timeline summary").focus()
    for title in titles(page):
        page.keyboard.press("Tab")
        shown, left, right = page.evaluate(
            """() => { const bar = document.activeElement, box = bar.getBoundingClientRect();
                return [getComputedStyle(bar, "::after").content, box.left, box.right] }"""
        )
        assert shown == f'"{title}"'
        assert 0 <= left <= right - 3 <= 387
    assert page.locator(".timeline").evaluate("element => element.scrollWidth <= element.clientWidth")


@pytest.mark.slow
def test_on_paper(show, printed):
    page = show(thread_pool())
    whole = printed(page)
    assert re.search(r"net +20 calls, 30\S* ms each", whole.text)
    page.add_style_tag(content=".lanes i { visibility: hidden }")
    assert whole.pixels_of(INFERENCE) > printed(page).pixels_of(INFERENCE) + 10_000
