"""One real browser for all the tests of pages."""

import itertools
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


# Playwright keeps an event loop running in this thread, so it must end before other folders' tests use asyncio.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def open_page(browser):
    """Opens a file, with Playwright's page options. The test fails if the page logs anything or fetches anything."""
    pages, problems = [], []

    def open_file(path, **options):
        pages.append(page := browser.new_page(**options))
        for kind in ("console", "pageerror"):
            page.on(kind, lambda problem: problems.append(problem))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.set_default_timeout(10_000)
        page.goto(path.as_uri())
        return page

    yield open_file
    for page in pages:
        page.close()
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
