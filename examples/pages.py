"""The OCR examples' input: pages drawn from the bundled reviews."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from texts import read_texts


def draw_pages(lines_per_page: tuple[int, ...] = (2, 5, 0, 8, 3, 1)) -> list[np.ndarray]:
    """One page is blank, so that a cascade skips its later models there."""
    texts = iter(read_texts())
    font = ImageFont.load_default(26)
    pages = []
    for lines in lines_per_page:
        page = Image.new("RGB", (800, 736), "white")
        for line in range(lines):
            ImageDraw.Draw(page).text((30, 40 + 80 * line), next(texts)[:50], fill="black", font=font)
        pages.append(np.asarray(page))
    return pages
