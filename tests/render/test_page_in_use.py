"""What a reader does with a page: goes to another, prints it, searches it, and leaves it open beside a service."""

import contextlib
import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest
from support import Rig

from pipeinstr.export.server import ServedLaunch, Server

from .test_page import names, section, show  # noqa: F401

STOPS = "all => all.filter(one => one.tabIndex >= 0 && !one.disabled && one.checkVisibility()).length"


def service(steps=12, requests=5, name="predict", bm=None):
    bm = bm or Rig()
    inner = [bm.op(f"step{number}", 1) for number in range(steps)]
    for number in range(requests):
        slow = bm.op("rank", 1, bm.op("score", 500 + number))
        bm.op(name, 1, *inner, bm.op("net", 5, stage="inference"), slow, bm.op("log", 0, bm.op("scores", 1)))()
    return bm


@contextlib.contextmanager
def running(server):
    with server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_another_report_opens_at_its_verdict(browser, tmp_path):
    service().report().save(tmp_path / "first")
    service(name="embed").report().save(tmp_path / "second")
    page = browser()
    files = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with running(ThreadingTCPServer(("127.0.0.1", 0), files)) as url:
        page.goto(f"{url}/first/report.html")
        section(page, "Call Tree").locator("input").fill("predict")
        page.evaluate("scrollTo(0, 700)")
        page.goto(f"{url}/second/report.html")
        assert (section(page, "Call Tree").locator("input").input_value(), page.evaluate("scrollY")) == ("", 0)
        page.go_back()
        assert section(page, "Call Tree").locator("input").input_value() == "predict"


@pytest.mark.slow
def test_300_paths_take_a_few_sheets_and_one_stop_for_each_chart(show, printed):  # noqa: F811
    page = show(service(steps=300))
    timelines = page.locator(".timeline")
    assert page.locator(".lanes i").evaluate_all(STOPS) == timelines.count() == 4
    assert page.locator("main *").evaluate_all(STOPS) < 100
    assert re.search(r"score 502 ms.*\d{3} more paths", timelines.first.inner_text(), re.DOTALL)
    timelines.first.locator(".lanes i").first.press("ArrowRight")
    assert page.inner_text("#pointed").startswith(page.evaluate("document.activeElement.title"))
    assert timelines.first.locator(".lanes i").nth(1).evaluate("bar => bar === document.activeElement")
    assert printed(page).text.count("\f") <= 7


def test_the_verdicts_path_finds_its_row(show):  # noqa: F811
    page = show(service())
    pasted = re.search(r"rank > score \(\S+\)", page.inner_text(".verdict"))[0]
    tree = section(page, "Call Tree")
    for query in (pasted, f"{pasted}:", "rank > score at support.py:57", "rank > score", "predict > rank > score"):
        tree.locator("input").fill(query)
        assert names(tree) == ["predict", "rank", "score"]
    tree.locator("input").fill("net > score")
    assert names(tree) == []
    section(page, "Operations").locator("input").fill(pasted)
    assert names(section(page, "Operations")) == ["score", "scores"]


@pytest.fixture
def live(browser, tmp_path, monkeypatch):
    """The tab, and the server of `tmp_path`."""
    monkeypatch.setattr("pipeinstr.export.server._REFRESH_S", 0.1)
    page = browser()
    server = Server(ServedLaunch(tmp_path), "127.0.0.1", 0)
    with running(server):
        yield page, server
        page.goto("about:blank")


def test_the_live_page_outlasts_a_failed_read_and_its_server(live, tmp_path):
    page, server = live
    page.goto(server.url)
    assert page.inner_text("h1") == "Nothing is recorded yet"
    service().report().save(tmp_path)
    page.get_by_text("mean of 5 iterations").wait_for()
    assert re.search(r"Read at .* UTC.*latest timed call ended at", page.inner_text("#freshness"))
    (tmp_path / "run.json").write_text("{")
    page.get_by_text("Could not read the run").wait_for()
    assert page.get_by_text("mean of 5 iterations").is_visible()
    page.reload()
    (tmp_path / "run.json").unlink()
    service(requests=6).report().save(tmp_path)
    page.get_by_text("mean of 6 iterations").wait_for()
    assert "Could not" not in page.inner_text("main")
    server.shutdown()
    server.server_close()
    page.get_by_text("pipeinstr serve does not answer").wait_for()
    assert page.get_by_text("mean of 6 iterations").is_visible()


def test_the_live_page_keeps_focus_and_folds(live, tmp_path):
    page, server = live
    bm = service()  # one run throughout, since one that began in another minute would be another report
    bm.report().save(tmp_path)
    page.goto(server.url)
    page.locator(".timeline summary").nth(1).press("Enter")
    page.get_by_role("button", name="Calls inside rank").press("Enter")
    place = page.evaluate("scrollY")
    service(requests=1, bm=bm).report().save(tmp_path)
    page.get_by_text("mean of 6 iterations").wait_for()
    assert page.evaluate("[document.activeElement.ariaLabel, document.activeElement.ariaExpanded, scrollY]") == [
        "Calls inside rank",
        "false",
        place,
    ]
    assert page.locator(".timeline").evaluate_all("all => all.map(one => one.open)")[:3] == [True, False, True]
    section(page, "Call Tree").locator("input").press_sequentially("sore")
    for _ in range(3):
        page.keyboard.press("ArrowLeft")
    service(requests=1, bm=bm).report().save(tmp_path)
    page.get_by_text("mean of 7 iterations").wait_for()
    page.keyboard.type("c")
    assert section(page, "Call Tree").locator("input").input_value() == "score"


def with_a_gap_and_a_cold_request():
    bm = Rig()
    bm.clock.now += -bm._recorder.recording.epoch_ns % (300 * 10**9)
    bm.op("predict", 0, bm.op("net", 4000, stage="inference"))()
    for seconds, idle in ((35, 100), (60, 0)):
        for _ in range(seconds):
            bm.op("predict", 2, bm.op("net", 8, stage="inference"))()
            bm.work(990)
        bm.work(1000 * idle)
    return bm


@pytest.mark.parametrize("width", [1280, 390])
def test_over_time_has_true_labels_a_marked_gap_and_a_readable_scale(show, width):  # noqa: F811
    over_time = section(show(with_a_gap_and_a_cold_request(), viewport={"width": width, "height": 800}), "Over Time")
    for chart in over_time.locator("figure").all():
        assert re.fullmatch(r"No calls from .* for 1.5 min", chart.locator(".columns .gap").get_attribute("title"))
        *starts, _ = chart.locator(".times span:visible").all()
        assert len(starts) >= 2
        for label in starts:
            column = chart.get_by_title(re.search(r"\d\d:\d\d:\d\d", label.inner_text())[0] + " for ")
            assert label.bounding_box()["x"] == pytest.approx(column.bounding_box()["x"], abs=1.5)
        assert chart.locator(".columns > div:last-child i").first.bounding_box()["height"] > 50
        assert chart.locator(".columns > .cut").count() == 1
    assert "reaches 4,000 ms" in over_time.inner_text()


def test_the_live_page_stays_at_its_section_when_another_appears_above(live, tmp_path):
    page, server = live
    bm = service()
    bm.report().save(tmp_path)
    page.goto(server.url)
    # Found and used in one step, since each refresh replaces it.
    heading = "[...document.querySelectorAll('h2')].find(one => one.textContent === 'Slowest Iterations')"
    page.evaluate(f"{heading}.scrollIntoView({{block: 'center'}})")
    top = page.evaluate(f"{heading}.getBoundingClientRect().top")
    for _ in range(4):
        bm.work(10_000)
        bm.op("predict", 1)()
    bm.report().save(tmp_path)
    page.get_by_role("heading", name="Over Time").wait_for()
    assert page.evaluate(f"{heading}.getBoundingClientRect().top") == pytest.approx(top, abs=1)


@pytest.mark.slow
def test_300_paths_in_many_entry_points_take_a_few_sheets(show, printed):  # noqa: F811
    bm = Rig()
    for route in range(20):
        handle = bm.op(f"route{route}", 40 - route, *(bm.op(f"r{route}step{number}", 1) for number in range(14)))
        for _ in range(3):
            handle()
    page = show(bm)
    page.locator("details.entry > summary").last.click()
    paper = printed(page).text
    assert paper.count("\f") <= 10
    assert "route10" in paper and "r10step" not in paper and "r19step" in paper


def test_a_later_report_at_the_same_address_opens_at_its_verdict(browser, tmp_path):
    class Uncached(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Cache-Control", "no-store")
            super().end_headers()

    page = browser()
    settled = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(scrollY))))"
    service().report().save(tmp_path)
    report = tmp_path / "report.html"
    with running(ThreadingTCPServer(("127.0.0.1", 0), functools.partial(Uncached, directory=tmp_path))) as url:
        page.goto(f"{url}/report.html")
        page.evaluate("scrollTo(0, 700)")
        page.reload()
        assert page.evaluate(settled) == 700
        report.write_text(re.sub(r"· \d{4}-", "· 2999-", report.read_text("utf-8")), "utf-8")
        page.reload()
        assert page.evaluate(settled) == 0
