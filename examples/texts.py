"""The examples' input: a text file with one text a line."""

import codecs
import sys
from pathlib import Path


def read_texts(file: Path | str | None = None) -> list[str]:
    path = Path(file) if file else Path(__file__).with_name("reviews.txt")
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8")
    return [line.strip() for line in text.splitlines() if line.strip()] or sys.exit(f"{path} holds no text")
