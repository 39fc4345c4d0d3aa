"""report.html in a real browser."""

import pytest

ATTACK = '</script><img src=x onerror="document.title=1">&amp;'


@pytest.fixture
def report(bm):
    for number in range(120):
        net = bm.op("net", 10 + number % 7, stage="inference")
        bm.op(ATTACK, 1, bm.op("pre", 2), net, bm.op(ATTACK + "2", 9, lambda: bm.count(ATTACK)))()
    return bm.report()


@pytest.fixture
def page(browser, report, tmp_path):
    report.save(tmp_path)
    page, problems, requests = browser.new_page(), [], []
    for kind in ("console", "pageerror"):
        page.on(kind, lambda problem: problems.append(problem))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    yield page
    assert (problems, requests) == ([], [page.url])
    page.close()


def test_sections_in_order_and_names_as_text(page):
    titles = ["Findings", "Stages", "Call Tree", "Latency", "Slowest Iterations", "Counters", "Machine"]
    assert page.locator("h2").all_inner_texts() == titles
    assert page.title() == page.inner_text("h1") == f"Where the time goes in {ATTACK}"
    assert page.locator("img").count() == 0


def test_sorting_by_keyboard(page):
    table = page.get_by_role("region", name="Call Tree")
    orders = []
    for _ in range(3):
        table.get_by_role("button", name="Self").press("Enter")
        orders.append([round(float(text)) for text in table.locator("td:nth-child(4)").all_inner_texts()])
    assert orders == [[13, 9, 2, 1], [1, 2, 9, 13], [1, 2, 13, 9]]
    page.locator(".box.inference").first.focus()
    assert page.inner_text("#pointed").startswith("Inference: 13.0 ms")


def test_dark_and_narrow(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_in_a_notebook(browser, report):
    page = browser.new_page()
    page.set_content(report._repr_html_())
    assert ATTACK in page.frame_locator("iframe").locator("h1").inner_text()
    page.close()


@pytest.mark.slow
def test_the_page_stays_under_two_megabytes(bm, tmp_path):
    for entry in range(4):
        steps = [bm.op(f"{number}{'&' * 300}", 1, lambda: bm.count("'" * 300)) for number in range(450)]
        for _ in range(6):
            bm.op(f"{entry}{'<' * 300}", 0, *steps)()
    bm.report().save(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
