"""A step with no decorator that becomes slower is named by `slowdown`, the verdict and a slow request's timeline."""

import contextlib
import functools
import json
import random
import re

import pytest
from requests_rig import serve
from support import SampledRig

import pipeinstr
from pipeinstr.model import windows
from pipeinstr.model.run import sum_shards
from pipeinstr.render.report_page import report_page
from pipeinstr.sampling import history

SECOND = 10**9


class Program:
    def __init__(self):
        self.bm = bm = SampledRig()
        bm.clock.now += -bm._recorder.recording.epoch_ns % (60 * SECOND)
        self.net = bm.named("net", "inference")(lambda: bm.work(4))
        self.predict = bm.timeit_with_options("predict", items=lambda lookup_ms, size: size)(self.handle)

    def lookup(self, ms):
        self.bm.wait(ms)

    def decode(self):
        self.bm.work(30)

    def handle(self, lookup_ms, size):
        self.lookup(lookup_ms)
        self.decode()
        self.net()

    def serve(self, times, size=lambda ms: 1):
        for ms in times:
            self.predict(ms, size(ms))
        return self.bm.report()

    def loop(self, times):
        for ms in times:
            self.lookup(ms)
            self.decode()
            self.net()
        return self.bm.report()


def slowdowns(report):
    return [finding["text"] for finding in report.findings if finding["code"] == "slowdown"]


def timelines(report):
    """The step that each names, by its title."""
    named = {}
    for timeline in report_page(report._overview).split('<details class="timeline" open><summary><b>')[1:]:
        step = re.search(r"Samples from around that time .*? in <b>(.*?)</b>", timeline)
        named[timeline.partition(":")[0]] = step and step[1].rpartition(".")[2]
    return named


@pytest.mark.parametrize("shape", ["serve", "loop"])
def test_the_step_is_named_though_another_is_larger_over_the_whole_run(shape, tmp_path):
    getattr(Program(), shape)([2] * 300 + [40] * 70).save(tmp_path)
    report = pipeinstr.load(tmp_path)
    [text] = slowdowns(report)
    said = re.match(r".*lookup at test_slowed_rows.py:\d+ became slower at \S+ \d\d:\d\d:(\d\d) UTC", text)
    figures = re.search(r"from about (\S+) ms to (\S+) ms, .* (\d+)% of", text).groups()
    assert int(said[1]) in (10, 11)
    assert [*map(float, figures)] == pytest.approx([2, 40, 48], rel=0.1)
    assert re.search(r"decode \(.* takes .* Start with .*lookup \(test_slowed_rows.py", report.verdict)
    if shape == "serve":
        assert timelines(report)["A median call of predict"] == "decode"


def test_a_slow_requests_timeline_names_the_step():
    lasting = timelines(Program().serve([2] * 60 + [*range(100, 130)]))
    assert lasting["The slowest after the first"] == "lookup"
    once = timelines(Program().serve([2] * 60 + [300] + [2] * 60))
    assert once["The slowest after the first"] == "lookup"


@pytest.mark.parametrize("shape", ["serve", "loop"])
@pytest.mark.parametrize(
    "times",
    [
        random.Random(0).choices([0, 1, 2, 20], k=200),
        [2] * 150 + [900] + [2] * 32,
        [2] * 120 + [40] * 50 + [2] * 80,
        [900] + [2] * 160,
    ],
    ids=["noise", "one stall", "a spell that has passed", "a cold start"],
)
def test_what_only_looks_like_it(shape, times):
    assert slowdowns(getattr(Program(), shape)(times)) == []


def test_a_row_that_grows_steadily_is_left_to_that_finding():
    program = Program()
    program.lookup = lambda ms: program.bm.work(ms)
    program.decode = lambda: None
    codes = [finding["code"] for finding in program.loop([number**3 // 60_000 for number in range(260)]).findings]
    assert "grows" in codes and "slowdown" not in codes


def test_more_items_are_no_slowdown():
    assert slowdowns(Program().serve([2] * 120 + [40] * 60, size=lambda ms: ms // 2)) == []


def test_without_the_times_of_the_samples_only_the_caller_is_named(tmp_path):
    report = Program().serve([2] * 120 + [60] * 60)
    report.save(tmp_path)
    document = json.loads((tmp_path / "run.json").read_text())
    whole = document["shards"][0]["whole_run"]
    del whole["sampled_s"]
    for columns in (*whole["gaps"], *whole["inside_columns"].values()):
        columns.pop("over_time", None)
    (tmp_path / "run.json").write_text(json.dumps(document))
    earlier = pipeinstr.load(tmp_path)
    assert [text.split()[0] for text in slowdowns(earlier)] == ["predict"]
    assert set(timelines(earlier).values()) == {None}
    of_ended_workers = sum_shards("sum", report._run.shards).whole_run
    assert not [one for seen in of_ended_workers.inside.values() for one in seen if one.over_time]


def test_the_periods_line_up_with_windows_and_stay_bounded(monkeypatch):
    assert [length for length, _ in windows._STEPS] == list(history.LENGTHS_S)
    monkeypatch.setattr(history, "_MAX_TIMES", 300)
    kept = history.History()
    kept.epoch_ns = 0
    for now_s in range(10**9, 10**9 + 3_000_000, 3001):
        kept.move_on_to(now_s * SECOND)
        for stack in range(1, 101):
            kept.add(stack, False, 1)
    periods = kept.as_numbers()
    assert 2 <= len(periods) <= 4
    for start_s, length_s, *times in periods:
        assert start_s % length_s == 0 and len(times) == 200 and len(set(times[1::2])) == 1


class Branching(Program):
    """A time of 0 leaves the step out."""

    def decode(self):
        self.bm.work(10)

    def handle(self, lookup_ms, size):
        if lookup_ms:
            self.lookup(lookup_ms)
        self.decode()
        self.net()

    def loop(self, times):
        for ms in times:
            if ms:
                self.lookup(ms)
            self.decode()
            self.net()
        return self.bm.report()


def in_some(calls, of_ten, ms):
    return [ms * (number * of_ten % 10 < of_ten) for number in range(calls)]


@pytest.mark.parametrize("shape", ["serve", "loop"])
@pytest.mark.parametrize(("before", "after"), [(1, 4), (1, 8), (0, 5)])
def test_a_branch_that_is_taken_more_often_has_not_become_slower(shape, before, after):
    report = getattr(Branching(), shape)(in_some(300, before, 40) + in_some(160, after, 40))
    assert "lookup" not in "".join(slowdowns(report))
    assert "became slower" not in report.verdict


def test_a_branch_that_has_become_slower_is_named():
    [text] = slowdowns(Branching().serve(in_some(400, 4, 2) + in_some(160, 4, 40)))
    assert "lookup at" in text


def test_a_caller_that_is_slow_for_more_of_its_inputs_says_so():
    [text] = slowdowns(Branching().serve(in_some(600, 0, 40) + in_some(160, 8, 40)))
    assert text.startswith("predict became") and "more of the inputs are of a slow kind" in text


def test_a_branch_that_holds_the_whole_pass_hides_no_step():
    program = Branching()
    for ms in [2] * 200 + [40] * 90:
        if ms:
            program.lookup(ms)
            program.net()
    assert "lookup at" in slowdowns(program.bm.report())[0]


def test_a_load_that_has_risen_is_named_in_place_of_the_steps_that_it_slows():
    program = Program()
    program.decode = lambda: None
    net = program.bm.named("net", "inference")(lambda ms: program.bm.work(ms))
    for ms, pause_ms in [(8, 100)] * 120 + [(16, 0)] * 150:
        program.net = functools.partial(net, ms)
        serve(program.bm, functools.partial(program.predict, ms, 1))
        program.bm.clock.work(pause_ms)
    report = program.bm.report()
    assert slowdowns(report) and all("3.6 times as often since then" in text for text in slowdowns(report))
    assert "lookup" not in "".join(slowdowns(report)) and "became slower" not in report.verdict


class Pause:
    """Leaves its samples at the `await`, as a suspended task does."""

    def __init__(self, bm, ms):
        self._waits = filter(None, map(bm.wait, [ms]))

    def __await__(self):
        return self._waits


@pytest.mark.parametrize(("is_async", "wait_ms", "is_named"), [(True, 0, True), (True, 30, False), (False, 30, True)])
def test_an_await_is_not_blamed_for_a_busier_event_loop(is_async, wait_ms, is_named):
    bm = SampledRig()
    net = bm.op("net", 10, stage="inference")

    @bm.named("handle")
    async def handle(ms):
        if is_async:
            await Pause(bm, ms)
        else:
            bm.wait(ms)
        net()

    def answer(ms):
        with contextlib.suppress(StopIteration):
            handle(ms).send(None)

    for ms, waited_ms in [(2, 0)] * 250 + [(40, wait_ms)] * 90:
        serve(bm, functools.partial(answer, ms), wait_ms=waited_ms)
    report = bm.report()
    [text] = slowdowns(report)
    assert ("its sampled mean" in text, "became slower" in report.verdict) == (is_named, is_named)
    assert ("The event loop has been busier" in text) != is_named


def test_a_timeline_does_not_name_the_branch_that_other_requests_took():
    class Either(Program):
        def handle(self, lookup_ms, size):
            if lookup_ms:
                self.lookup(lookup_ms)
            else:
                self.decode()
            self.net()

    named = timelines(Either().serve([0] * 5 + [ms and ms + at // 20 for at, ms in enumerate(in_some(80, 1, 40))]))
    assert named["The slowest after the first"] != "decode"


def test_a_slow_requests_timeline_names_the_slowed_step_beside_a_larger_one():
    program = Program()
    program.decode = lambda: program.bm.work(60)
    page = report_page(program.serve([2] * 200 + [40] * 40 + [41] * 20)._overview)
    median, slowest, *_ = page.split('<details class="timeline" open>')[1:]
    assert re.search(r"By then <b>\S*lookup</b> .* had become slower, and took about (39|40)", slowest)
    assert "had become slower" not in median


def test_the_call_that_slowed_is_named_inside_a_helper_that_makes_several():
    class Helped(Program):
        def enrich(self, ms):
            self.lookup(ms)
            self.decode()

        def handle(self, lookup_ms, size):
            self.enrich(lookup_ms)
            self.net()

    report = Helped().serve([2] * 130 + [45] * 60)
    for text in (*slowdowns(report), report.verdict):
        assert re.search(r"enrich .* became slower .*, mostly in self.lookup \(test_slowed_rows.py:\d+\)", text)


@pytest.mark.parametrize("shape", ["serve", "loop"])
def test_nor_has_a_helper_that_takes_its_slow_branch_more_often(shape):
    class Helped(Program):
        def lookup(self, ms):
            if ms:
                self.bm.wait(ms)
            else:
                self.bm.work(3)

        def decode(self):
            self.bm.work(10)

    report = getattr(Helped(), shape)([0] * 300 + in_some(160, 6, 40))
    assert "lookup" not in "".join(slowdowns(report))
