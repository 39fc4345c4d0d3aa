"""report.html in a real browser."""

import asyncio
import json
import re
import threading
from array import array
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from itertools import islice
from socketserver import ThreadingTCPServer

import pytest

from pipeinstr.analysis.overview import Overview
from pipeinstr.common import own_files
from pipeinstr.model.histogram import bucket_of
from pipeinstr.model.run import MEASURED, Run, Shard, TreeKey
from pipeinstr.model.tree import HISTOGRAMS, Node, descend
from pipeinstr.model.windows import FIGURES, SECOND_NS, Window, bucket_slot, sum_slot
from pipeinstr.render.page.document import PageLimits
from pipeinstr.render.report_page import report_page

ATTACK = '</script><img src=x onerror="document.title=1">&amp;'
INFERENCE, ACCENT = "#e69f00", "#0072b2"
MS = 1_000_000


@pytest.fixture
def show(open_page, tmp_path):
    def show_page(source, **options):
        """Of a Benchmark or a Run."""
        run = source if isinstance(source, Run) else source.report()._run
        (tmp_path / "report.html").write_text(report_page(Overview(run)), "utf-8")
        return open_page(tmp_path / "report.html", **options)

    return show_page


@pytest.fixture
def plain(bm):
    for number in range(120):
        net = bm.op("net", 10 + number % 7, stage="inference")
        bm.op(ATTACK, 1, bm.op("pre", 2), net, bm.op(ATTACK + "2", 9, lambda: bm.count(ATTACK)))()
    return bm


def section(page, title):
    return page.locator(f"xpath=//section[h2='{title}']").first


def names(part):
    return part.locator("tbody td:first-child span").all_inner_texts()


def column(part, name):
    return part.locator(f'td[data-label="{name}"]').all_inner_texts()


def node(name, own_ms, *children, label=None, calls=1):
    made = Node(name, f"steps.py:{len(name)}", label, calls=calls, iters=calls, children=list(children))
    made.self_ns = round(own_ms * MS)
    made.total_ns = made.self_ns + sum(child.total_ns for child in children)
    for _ in range(calls):
        made.durations.add(made.total_ns // calls)
        made.iterations.add(made.total_ns // calls)
    return made


def run_of(*roots):
    for number, one in enumerate(descend(roots), 1):
        one.id = number
    return Run(shards=[Shard("only", trees={TreeKey(MEASURED): Node(children=list(roots))})])


def with_a_month_of_windows(run, entry_points):
    """In the last window, each call's own time is three times as long."""
    start = 1_800_000_000 // 43_200 * 43_200
    for number in range(60):
        rows, factor = {}, 3 if number == 59 else 1
        for one in islice(descend(entry_points), 40):
            own, total, kept = factor * one.self_ns, factor * one.total_ns, HISTOGRAMS.index("iterations")
            one.iterations.add(total)
            figures = [FIGURES.index("calls"), 1, FIGURES.index("self_ns"), own]
            rows[str(one.id)] = array("d", [*figures, sum_slot(kept), total, bucket_slot(kept, bucket_of(total)), 1])
        run.shards[0].windows.append(Window((start + 43_200 * number) * SECOND_NS, 43_200 * SECOND_NS, rows))
    return run


def test_sections_in_order_and_names_as_text(plain, show):
    page = show(plain)
    titles = ["Findings", "The Whole Run", "Stages", "Call Tree", "Operations", "Latency", "Slowest Iterations"]
    assert page.locator("h2").all_inner_texts() == [*titles, "Counters", "Machine"]
    assert page.title() == page.inner_text("h1") == f"Where the time goes in {ATTACK}"
    assert names(section(page, "Call Tree")) == [ATTACK, "net", ATTACK + "2", "pre"]
    assert re.search(r"support\.py:\d+", section(page, "Call Tree").inner_text())
    assert page.locator("img").count() == 0
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_the_verdict_and_errors_are_on_the_first_screen(bm, show):
    for _ in range(10):
        with pytest.raises(ZeroDivisionError):
            bm.op("predict", 1, bm.op("net", 5, lambda: 1 / 0, stage="inference"))()
    findings = section(show(bm), "Findings")
    assert all(text in findings.inner_text() for text in (bm.report().verdict, "raised"))
    assert findings.bounding_box()["y"] < 150


def test_an_open_browser_leaves_asyncio_to_other_tests(resting_browser):
    assert asyncio.run(asyncio.sleep(0, "done")) == "done"


def test_old_and_new_pages_are_known_as_ours(plain, tmp_path):
    plain.report().save(tmp_path)
    assert own_files.is_ours(tmp_path / "report.html")
    old = '<!doctype html>\n<html lang="en"><head>{}</main><p id="pointed" aria-hidden="true"></p><script></script>'
    (tmp_path / "old.html").write_text(old.format(" " * 50_000))
    assert own_files.is_ours(tmp_path / "old.html")


def test_sorting_by_keyboard(plain, show):
    tree = section(show(plain), "Call Tree")
    orders = []
    for _ in range(3):
        tree.get_by_role("button", name="Self").press("Enter")
        orders.append([round(float(text)) for text in column(tree, "Self")])
    assert orders == [[13, 9, 2, 1], [1, 2, 9, 13], [1, 13, 9, 2]]


def test_sorting_and_filtering_reach_every_row(show, monkeypatch):
    monkeypatch.setattr("pipeinstr.render.report_page._LIMITS", [PageLimits(rows=40, paths=1000)])
    steps = [node(f"step {number}", 120, calls=3) for number in range(300)]
    steps += [node("once", 100), node(ATTACK, 0.001)]
    run = run_of(node("predict", 0, *steps, calls=3))
    tree = section(show(run), "Call Tree")
    assert "278 more rows not shown" in tree.inner_text()
    tree.locator("th:last-child button").click()
    assert (names(tree)[:2], float(column(tree, "Max")[1])) == (["predict", "once"], 100)
    tree.locator("input").fill("ONERROR")
    assert names(tree) == [ATTACK]
    tree.locator("input").fill("nothing like it")
    assert "No row matches" in tree.inner_text()

    tree = section(show(run, java_script_enabled=False), "Call Tree")
    assert {"predict", "step 0", "once"} <= set(names(tree))
    assert "223 more rows are shown only with scripts on" in tree.text_content()


def test_folding_and_zooming(show):
    post = node("post", 1, node("crop", 1), node("nms", 1, node("iou", 7)))
    tree = section(show(run_of(node("predict", 0, post, node("net", 90, label="inference")))), "Call Tree")
    tree.get_by_role("button", name="Calls inside post").press("Enter")
    assert names(tree) == ["predict", "net", "post"]
    tree.page.keyboard.press("Enter")
    assert names(tree) == ["predict", "net", "post", "nms", "iou", "crop"]
    tree.get_by_role("searchbox").fill("iou")
    assert names(tree) == ["predict", "post", "nms", "iou"]
    tree.get_by_role("searchbox").fill("")
    box = tree.get_by_title("post: 10.0%")
    tree.page.evaluate("scrollTo(0, 0)")
    bottom = box.bounding_box()  # at the window's lower edge, where its title appears too
    tree.page.set_viewport_size({"width": 1280, "height": round(bottom["y"] + bottom["height"])})
    tree.page.mouse.click(bottom["x"] + 5, bottom["y"] + 10)
    assert names(tree) == ["post", "nms", "iou", "crop"]
    widths = [tree.get_by_title(title).bounding_box()["width"] for title in ("post: 10.0%", "nms: 8.0%")]
    assert widths[0] > 900 and widths[1] / widths[0] == pytest.approx(0.8, abs=0.01)
    tree.get_by_role("button", name="All", exact=True).click()
    assert len(names(tree)) == tree.locator(".box").count() == 6


def test_the_leaf_of_a_deep_tree(show):
    top = node("leaf", 1000)
    for level in range(60):
        top = node(f"level {level}", 1, top)
    tree = section(show(run_of(top)), "Call Tree")
    assert (names(tree)[-1], column(tree, "Share")[-1]) == ("leaf", "94.3%")
    assert "37 call paths are not drawn" in tree.inner_text()
    tree.get_by_role("button", name="level 5", exact=True).click()
    assert tree.get_by_title("leaf: 94.3%").is_visible()


def test_operations_are_summed_over_their_callers(show):
    first, second = node("first", 3, node("resize", 2)), node("second", 1, node("resize", 1, node("resize", 3)))
    table = section(show(run_of(node("predict", 0, first, second))), "Operations")
    assert names(table) == ["resize", "first", "second", "predict"]
    assert [column(table, name)[0] for name in ("Own Share", "Paths", "Per Iter")] == ["60.0%", "3", "6.00"]


def test_calls_side_by_side_have_shares_of_elapsed_time(bm, show):
    together = threading.Barrier(20, action=lambda: bm.work(15))
    net = bm.named("net", "inference")(lambda _: together.wait(60))

    def in_a_pool():
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(bm.bind(net), range(20)))

    for _ in range(2):
        bm.op("predict", 0, bm.op("pre", 5), in_a_pool)()
    page = show(bm)
    assert column(section(page, "Call Tree"), "Share") == ["100.0%", "75.0%", "25.0%"]
    section(page, "Operations").locator("summary").click()
    assert column(section(page, "Operations"), "Own Share") == ["75.0%", "25.0%", "0.0%"]
    assert "Inference 15.0 ms, 75.0%" in section(page, "Stages").inner_text()
    assert max(float(share.replace(",", "")) for share in re.findall(r"([\d.,]+)%", page.inner_text("main"))) == 100
    assert "side-by-side calls are added up" in section(page, "Latency").inner_text()


def test_latency_and_stages_over_time(show):
    entry = node("predict", 2, node("net", 8, label="inference"))
    over_time = section(show(with_a_month_of_windows(run_of(entry), [entry])), "Over Time")
    assert "a window of 12 h" in over_time.inner_text()
    latency, stages = (chart.locator("div") for chart in over_time.locator(".columns").all())
    assert latency.count() == stages.count() == 60
    assert "p50 30.0 ms" in latency.last.get_attribute("title")
    assert "inference 24.0 ms, other 6.00 ms" in stages.last.get_attribute("title")
    first, last = (one.locator(".inference").bounding_box()["height"] for one in (stages.first, stages.last))
    assert last / first == pytest.approx(3, abs=0.05)


def routes(count):
    return run_of(*(node(f"route {n}", 1, node(f"net {n}", 99 - n, label="inference")) for n in range(count)))


def test_every_entry_point_opens_without_scripts(show):
    entries = show(routes(5), java_script_enabled=False).locator("details.entry")
    assert entries.count() == 4
    entries.last.locator("summary").first.press("Enter")
    assert "net 4" in entries.last.inner_text()


def test_printing(plain, show, printed):
    plain.op("second", 1, plain.op("folded", 1))()
    page = show(plain, color_scheme="dark")
    page.get_by_role("button", name=f"Calls inside {ATTACK}").click()
    paper = printed(page)
    assert re.search(r"Share +Per Iter +Self +Calls +Per Call +p50 +p90 +p99 +Max", paper.text)
    assert re.search(r"net .*52\.0%( +[\d.]+){7} +16\.00", paper.text) and "folded" in paper.text
    assert paper.pixels_of(INFERENCE) > 1000 and paper.pixels_of(ACCENT) > 200
    assert paper.pixels_of("#ffffff") > 0.7 * len(paper.pixels)
    assert names(section(page, "Call Tree")) == [ATTACK] and not page.locator("details.entry[open]").count()


SPLIT_WORDS = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), split = [];
  while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/\\b\\w{1,30}\\b/g)) {
    const range = new Range();
    range.setStart(texts.currentNode, word.index);
    range.setEnd(texts.currentNode, word.index + word[0].length);
    if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) split.push(word[0]);
  }
  return split;
}"""


def test_on_a_phone(plain, show):
    page = show(plain, viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)")
    assert page.evaluate(SPLIT_WORDS) == []
    assert page.locator('td[data-label="Max"]').first.bounding_box()["x"] < 360


def test_the_keyboard_reaches_every_box_and_bar(bm, show):
    for number in range(9):
        bm.op("predict", 0, bm.op("tiny", 0.3), bm.op("net", 100 + 10 * number, stage="inference"))()
    page = show(bm)
    page.evaluate("""() => {
      window.unseen = new Set(document.querySelectorAll(".chart > [title], .histogram > [title]"));
      addEventListener("focusin", event => unseen.delete(event.target));
    }""")
    assert page.evaluate("unseen.size") > 14
    told = set()
    for _ in range(100):
        page.keyboard.press("Tab")
        for _ in range(page.evaluate("document.activeElement.closest('.chart, .histogram')?.childElementCount ?? 0")):
            told.add(page.evaluate("pointed.firstChild?.data"))
            page.keyboard.press("ArrowRight")
        if not page.evaluate("unseen.size"):
            break
    assert page.evaluate("unseen.size") == 0 and "tiny: 0.2%" in told


def test_a_reload_keeps_the_readers_place(browser):
    page = browser()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(report_page(Overview(routes(3))).encode())

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_address[1]}")
        entry = page.locator("details.entry").last
        entry.locator("summary").first.click()
        entry.get_by_role("button", name="net 2", exact=True).click()
        page.reload()
        server.shutdown()
        assert names(entry.locator(".tree")) == ["net 2"] and entry.locator(".tree").is_visible()


def test_in_a_notebook(open_page, plain, tmp_path):
    (tmp_path / "notebook.html").write_text(plain.report()._repr_html_(), "utf-8")
    frame = open_page(tmp_path / "notebook.html").frame_locator("iframe")
    assert ATTACK in frame.locator("h1").inner_text()
    frame.get_by_role("button", name="net", exact=True).click()
    assert names(frame.locator(".tree")) == ["net"]


LOOP = """
from pipeinstr import benchmark

@benchmark.timeit_with_options(stage="inference")
def net(*keys): work(6)
@benchmark.timeit
def save(): work(2)

def step(number):
    "hunter1"
    net("hunter2", f"hunter3{number}",  # hunter4
        b'''hunter5
        hunter6''')

for number in range(20):
    try:
        step(number)
    except KeyError:
        pass
    finally:
        save()
    if number < 0:
        pass
    elif number:
        pass
    else:
        pass
    save()
"""


def test_the_loop_as_source_lines_and_the_whole_run(auto, open_page, tmp_path):
    auto(LOOP, fake_time=True, compare=False)
    page = open_page(tmp_path / "out" / "report.html")
    assert page.locator("h2").all_inner_texts()[:2] == ["Findings", "The Whole Run"]
    assert "Work 200 ms, 100.0%" in section(page, "The Whole Run").inner_text()
    assert "calls of net, without the rest" in section(page, "Slowest Calls").inner_text()
    lines = section(page, "Source").locator("li")
    assert list(zip(lines.locator("code").all_inner_texts(), lines.locator("b").all_inner_texts(), strict=True)) == [
        *[("for number in range(20):", ""), ("try:", ""), ("step(number)", "60.0%"), ("except KeyError:", "")],
        *[("pass", ""), ("finally:", ""), ("save()", "20.0%"), ("if number < 0:", ""), ("pass", "")],
        *[("elif number:", ""), ("pass", ""), ("else:", ""), ("pass", ""), ("save()", "20.0%")],
        *[("def step(number):", ""), ("net('', '', '')", "60.0%")],
    ]
    assert not [name for name in ("run.json", "report.html") if "hunter" in (tmp_path / "out" / name).read_text()]


def test_a_long_loop_is_saved_in_part(auto, tmp_path):
    source = LOOP.partition("def step")[0] + "for number in range(3):\n" + "    number += 1\n" * 400 + "    net()\n"
    auto(source, fake_time=True, compare=False)
    (listing,) = json.loads((tmp_path / "out" / "run.json").read_text())["shards"][0]["whole_run"]["listings"]
    assert (len(listing["lines"]), listing["lines"][-1].strip()) == (102, "net()")
    assert "300 lines of it were not saved" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("entry_points", [1, 1000])
@pytest.mark.subprocess  # no recorder takes part, so one pass is enough
def test_ten_thousand_paths_fit(entry_points):
    def steps(at):
        return [node(f"Encoder.layers.{at}.block{n}", 1 + n % 7) for n in range(10_000 // entry_points - 1)]

    roots = [node(f"GET /route/{at}", 1, *steps(at)) for at in range(entry_points)]
    page = report_page(Overview(with_a_month_of_windows(run_of(*roots), roots[:10])))
    assert len(page.encode()) < 2_000_000
    assert {step.name for root in roots for step in root.children} <= set(re.findall(r"Encoder[\w.]+", page))


def test_entry_points_that_share_a_tree_can_be_found(show, monkeypatch):
    monkeypatch.setattr("pipeinstr.render.report_page._MAX_IN_FULL", 1)
    more = section(show(routes(40)), "More Entry Points")
    assert "no room for the charts of 38 more entry points" in more.inner_text()
    more.locator("input").fill("net 39")
    assert names(more) == ["route 39", "net 39"]


def test_what_does_not_fit_is_said(monkeypatch):
    monkeypatch.setattr("pipeinstr.render.report_page._MAX_BYTES", 190_000)
    roots = [node(f"{at}{'<' * 300}", 0, *(node(f"{n}{'<' * 300}", 1) for n in range(150))) for at in range(2)]
    page = report_page(Overview(run_of(*roots)))
    assert len(page.encode()) < 190_000 and "left out, for lack of room" in page


@pytest.mark.parametrize("own_ms", [0, 30])
def test_a_timeline_says_how_much_of_its_bars_is_our_own_time(bm, own_ms):
    with bm.span("predict"):
        bm.work(10)
        bm._recorder.as_own_time(bm.work, own_ms)
    said = re.findall(r"The bars hold (\d+)\S* ms of pipeinstr's own time", report_page(bm.report()._overview))
    assert set(said) == ({"30"} if own_ms else set())
