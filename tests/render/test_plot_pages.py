"""The sweep, comparison and memory pages in a real browser."""

import itertools
import pickle
import random
import re

import pytest
from support import Rig

import pipeinstr
from pipeinstr.analysis.compare.gate import Gate, Rules
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.compare.settings import Setting, Sweep
from pipeinstr.analysis.overview import Overview
from pipeinstr.common import own_files
from pipeinstr.render.formats import render_gate
from pipeinstr.render.page.sweep import sweep_page

MARKUP = "<img src=x>&amp;"
PHONE = {"width": 390, "height": 800}
BOXES = "all => all.map(one => one.getBoundingClientRect()).filter(box => box.width).map(box => box.toJSON())"


def run_of(batch=1, **times):
    bm = Rig()
    for name, ms in times.items():
        bm.op(name, 0, bm.op("net", ms, stage="inference"), items=batch)()
    return bm.report()._run


def grid(launches=9, rounds=1, ms=lambda batch, threads: 8 + batch - threads / 10, **more):
    values = list(itertools.product((1, 4, 16), (1, 2, 4)))
    settings = [Setting({"BATCH": str(batch), "OMP_NUM_THREADS": str(threads)}) for batch, threads in values]
    for number in range(launches):
        setting, (batch, threads) = settings[number % 9], values[number % 9]
        setting.add_launch(Overview(run_of(batch, predict=ms(batch, threads))).pipelines[0])
        setting.latest_file, setting.peak_bytes = f"setting-{number % 9 + 1}/launch-1/report.html", 123_000_000
    return sweep_page(Sweep(settings, rounds, 15, **more))


def comparison(scales=(0.99, 1, 1.01)):
    base, new = ([Launch(run_of(embed=50 * scale, **{MARKUP: ms * scale})) for scale in scales] for ms in (10, 30))
    return render_gate(Gate(base, new, Rules()), ("runs/main", f"runs/{MARKUP}"), "html")


def allocation(address, size, layer="", **more):
    return {"action": "alloc", "addr": address, "size": size, "user_metadata": layer and f"layer: {layer}", **more}


@pytest.fixture
def memory(tmp_path):
    def page_of(*traces):
        (tmp_path / "memory.pickle").write_bytes(pickle.dumps({"device_traces": list(traces)}))
        with open(pipeinstr.visualize_memory_profile(tmp_path / "memory.pickle"), encoding="utf-8") as file:
            return file.read()

    return page_of


@pytest.fixture
def show(open_page, tmp_path):
    def show_html(html, **options):
        (tmp_path / "page.html").write_text(html, "utf-8")
        assert own_files.is_ours(tmp_path / "page.html")
        return open_page(tmp_path / "page.html", **options)

    return show_html


def column(page, table, heading):
    region = page.get_by_role("region", name=table, exact=True)
    number = [text.strip() for text in region.locator("thead th").all_text_contents()].index(heading) + 1
    return region.locator(f"tbody tr > :nth-child({number})").all_text_contents()


def middle(locator):
    box = locator.evaluate_all(BOXES.replace(".filter(box => box.width)", ""))[0]
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"launches": 2, "has_ended": True}, "The sweep was interrupted after 2 of 9 settings."),
        ({"launches": 9, "rounds": 2, "has_ended": True}, "The sweep was interrupted after 0 of 9 settings in round 2"),
        ({"launches": 2}, "The sweep has run 2 of 9 settings. Either it is still running"),
        ({"launches": 0}, "The sweep has run 0 of 9 settings."),
    ],
)
def test_an_unfinished_sweep_says_so_first_and_names_no_winner(state, said):
    body = grid(**state).partition("</h1>")[2]
    assert re.sub("<[^>]*>", "", body).strip().startswith(said)
    assert [word for word in ("best", "Fastest", "trade-off", "chosen") if word in body] == []


def test_an_interrupted_sweep_opens_with_the_notice(show):
    page = show(grid(launches=2, has_ended=True))
    assert page.locator("main p").first.inner_text().startswith("The sweep was interrupted after 2 of 9 settings.")


def test_a_sweep_marks_one_winner_and_links_its_rows(show):
    page = show(grid())
    assert column(page, "Sweep", "Status") == ["ok", "ok", "trade-off", "ok", "ok", "best", *["over limit"] * 3]
    assert page.locator("circle.chosen").all_text_contents() == ["BATCH=4 OMP_NUM_THREADS=4"]
    assert page.locator("a[aria-current]").all_text_contents() == ["BATCH=4 OMP_NUM_THREADS=4"]
    reached = page.locator("tbody a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert {f"setting-{number}/launch-1/report.html" for number in range(1, 10)} <= set(reached)


@pytest.mark.parametrize("spread", [0, 3])
def test_labels_never_overlap(show, spread):
    rng = random.Random(0)
    page = show(grid(ms=lambda batch, threads: 8 + batch / 4 + spread * rng.random()))
    for width in (390, 600, 740, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        labels, dots = (page.locator(marks).evaluate_all(BOXES) for marks in (".plot .label", ".plot .dot"))
        assert len(labels) == 9
        for a, b in [*itertools.combinations(labels, 2), *itertools.product(labels, dots)]:
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )


def test_the_comparison_says_what_it_is_of_and_charts_the_intervals(show):
    page = show(comparison())
    assert page.inner_text("h1") == "Verdict: slower"
    assert column(page, "What Was Compared", "New")[:2] == [f"runs/{MARKUP}", "3"]
    slower, same = page.locator(".intervals .worse"), page.locator(".intervals .fine")
    assert slower.inner_text().split()[:4] == ["<img", "src=x>&amp;:", "mean", "3.00"]
    one, limit, dot = (middle(slower.locator(mark))[0] for mark in (".one", ".limit", "circle"))
    assert (dot - one) / (limit - one) == pytest.approx(22.5, rel=0.02)  # ln 3 over ln 1.05
    assert middle(same.locator(".range"))[0] == pytest.approx(one, abs=1)


@pytest.mark.parametrize("format", ["html", "markdown", "json"])
def test_the_commands_of_a_comparison_lose_their_secrets(format):
    base, new = ([Launch(run_of(embed=ms)) for ms in (10, 11)] for _ in range(2))
    shown = render_gate(Gate(base, new, Rules(max_pairs=2)), ("python a.py --key hunter", "python b.py"), format)
    assert "python a.py --key ..." in shown and "hunter" not in shown


def test_one_launch_a_side_has_dots_without_bars(show):
    page = show(comparison([1]))
    assert (page.locator(".intervals circle").count(), page.locator(".intervals .range").count()) == (3, 0)
    assert "A bar needs two launches a side" in page.inner_text("main")


@pytest.mark.parametrize(("size", "peak"), [(12, "12 bytes"), (3200, "3.20 kB"), (7 * 10**9, "7.00 GB")])
def test_the_unit_fits_the_peak(memory, size, peak):
    assert f"<h1>Peak: {peak}</h1>" in memory([allocation(1, size)])


def test_the_peak_is_marked_and_all_of_it_is_explained(show, memory):
    blocks = [allocation(number, 10_000, f"blocks.{number}.attn (Attention)") for number in range(300)]
    freed = [{"action": "free_completed", "addr": number} for number in range(299)]
    page = show(memory([*blocks, allocation(-1, 1_000_000, MARKUP), *freed]), java_script_enabled=False)
    assert "75%, was allocated in blocks.*.attn (Attention) x 300. It was reached in <img" in page.inner_text(
        ".verdict"
    )
    assert column(page, "Layers", "Share") == ["75.0%", "25.0%"]
    layers = column(page, "Allocations at the Peak", "Layer")
    assert [*layers[:2], layers[-1]] == [MARKUP, "blocks.0.attn (Attention)", "(102 more rows)"]
    assert sum(map(float, column(page, "Allocations at the Peak", "MB"))) == pytest.approx(4)
    assert column(page, "Allocations at the Peak", "Running Total")[-1] == "100.0%"
    x, y = middle(page.locator("circle.chosen"))
    ticks = {tick: middle(page.locator(".tick").get_by_text(tick, exact=True)) for tick in ("200", "400", "4")}
    assert (x, y) == pytest.approx(((ticks["200"][0] + ticks["400"][0]) / 2, ticks["4"][1]), abs=4)


def test_the_running_total_follows_the_order(show, memory):
    page = show(memory([allocation(1, 2000, "b"), allocation(2, 7000, "c"), allocation(3, 1000, "a")]))
    by_layer = page.get_by_role("region", name="Layers", exact=True).get_by_role("button", name="Layer")
    totals = []
    for _ in range(3):
        by_layer.click()
        totals.append(column(page, "Layers", "Running Total"))
    assert totals == [["10.0%", "30.0%", "100.0%"], ["70.0%", "90.0%", "100.0%"], ["70.0%", "90.0%", "100.0%"]]


def test_devices_have_their_own_peaks_and_stacks_stand_in_for_layers(memory):
    frames = [{"name": "forward", "filename": f"/a/{name}.py", "line": 7} for name in ("linear", "net")]
    html = memory([allocation(1, 2000)], [], [allocation(1, 5000, frames=frames)])
    assert "<h1>Peak: 5.00 kB on device 2</h1>" in html
    assert "allocated in net.py:7 &gt; linear.py:7" in html
    assert "Memory in Use on Device 0" in html
    assert "<h1>No allocations</h1>" in memory([])


@pytest.mark.parametrize(
    ("name", "colour", "words"),
    [
        ("sweep", "#e69f00", ["(best)", "p99", "123", "over limit"]),
        ("comparison", "#c2410c", ["+5%", "3.00 (", "High"]),
        ("memory", "#e69f00", ["peak 3.20 kB", "100.0%", "Count"]),
    ],
)
def test_without_scripts_on_a_phone_in_the_dark_and_on_paper(show, printed, memory, name, colour, words):
    html = {"sweep": grid, "comparison": comparison, "memory": lambda: memory([allocation(1, 3200, MARKUP)])}[name]()
    page = show(html, java_script_enabled=False, viewport=PHONE, color_scheme="dark")
    assert (page.evaluate("document.documentElement.scrollWidth"), page.locator("img").count()) == (390, 0)
    texts = page.locator("svg text").evaluate_all(BOXES)
    assert all(box["left"] >= 0 and box["right"] <= 390 and box["height"] >= 12 for box in texts)
    ink = page.locator("svg text").first.evaluate("one => getComputedStyle(one).fill")
    assert min(map(int, ink.strip("rgb()").split(","))) > 128
    printout = printed(page)
    assert [word for word in words if word not in printout.text] == []
    assert printout.pixels_of(colour) > 0
