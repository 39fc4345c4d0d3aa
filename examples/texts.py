"""The examples' input: a text file with one text a line."""

import sys
from pathlib import Path


def read_texts(file: Path | str | None = None) -> list[str]:
    path = Path(file) if file else Path(__file__).with_name("reviews.txt")
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8")
    if "\0" in text:
        sys.exit(f"{path} is not UTF-8 text (it has NUL bytes): save it as UTF-8")
    texts = [line.strip() for line in text.splitlines() if line.strip()]
    if not texts:
        sys.exit(f"{path} holds no text")
    return texts
