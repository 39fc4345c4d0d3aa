"""One real browser for all the tests of pages."""

import asyncio
import contextlib
import functools
import itertools
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# This replaces Playwright's own list. Reusing one renderer for every page saves a third of the time.
FEATURES_OFF = (
    "RenderDocument,ProactivelySwapBrowsingInstance,SpareRendererForSitePerProcess,WebUIOmniboxPopup,"
    "WebUIOmniboxAimPopup,InitialWebUI,PaintHolding,Translate,MediaRouter,DialMediaRouteProvider,OptimizationHints"
)
LIGHT = ["--disable-gpu", "--disable-site-isolation-trials", f"--disable-features={FEATURES_OFF}"]
DESKTOP = {"width": 1280, "height": 720}


@pytest.fixture(scope="package")
def resting_browser():
    """Playwright's event loop, and a function that gives the tab with scripts on or off. A new tab is slow to open.

    Playwright leaves its loop marked as running in this thread, which would make any other test's `asyncio.run` fail.
    """
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE + LIGHT)
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield loop, functools.cache(lambda has_scripts: launched.new_page(java_script_enabled=has_scripts))
        asyncio._set_running_loop(loop)
        launched.close()


@pytest.fixture
def browser(resting_browser):
    """Gives one of the two tabs, with nothing left of an earlier test's settings."""
    loop, tab_with = resting_browser

    def tab(java_script_enabled=True, viewport=DESKTOP, color_scheme="light"):
        page = tab_with(java_script_enabled)
        page.set_default_timeout(30_000)
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=color_scheme)
        page.mouse.move(0, 0)
        return page

    asyncio._set_running_loop(loop)
    yield tab
    asyncio._set_running_loop(None)


@pytest.fixture
def open_page(browser):
    """Opens a file, with the options of `browser`. The test fails if the page logs anything or fetches anything."""
    problems, opened = [], set()
    listeners = dict.fromkeys(("console", "pageerror"), lambda problem: problems.append(problem))
    listeners["request"] = lambda request: request.url in opened or problems.append(request.url)
    with contextlib.ExitStack() as listening:

        def open_file(path, **options):
            page = browser(**options)
            for kind, listener in listeners.items() if page not in opened else ():
                page.on(kind, listener)
                listening.callback(page.remove_listener, kind, listener)
            opened.update((page, path.as_uri()))
            page.goto(path.as_uri())
            return page

        yield open_file
    assert problems == []


class Printout(NamedTuple):
    text: str
    pixels: np.ndarray  # Every sheet's, as rows of red, green and blue.

    def pixels_of(self, colour):
        """How many have a colour such as "#e69f00"."""
        return int((abs(self.pixels - list(bytes.fromhex(colour[1:]))).max(axis=1) <= 4).sum())


@pytest.fixture
def printed(tmp_path):
    """Prints a page to A4 with a browser's default settings, which leave backgrounds out."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs poppler-utils")
    numbers = itertools.count()

    def print_page(page):
        pdf = tmp_path / f"print{next(numbers)}.pdf"
        page.pdf(path=pdf, format="A4", margin=dict.fromkeys(("top", "right", "bottom", "left"), "1cm"))
        text = subprocess.run(["pdftotext", "-layout", pdf, "-"], capture_output=True, check=True).stdout.decode()
        subprocess.run(["pdftoppm", "-r", "40", pdf, pdf.with_suffix("")], check=True)
        sheets = [sheet.read_bytes().split(b"\n", 3)[3] for sheet in sorted(tmp_path.glob(f"{pdf.stem}-*.ppm"))]
        return Printout(text, np.frombuffer(b"".join(sheets), np.uint8).reshape(-1, 3).astype(int))

    return print_page
