"""Writing a command's result to stdout."""

from __future__ import annotations

import argparse
import sys

from pipeinstr.common.stderr import printable
from pipeinstr.render.formats import FORMATS


def add_format_argument(parser: argparse.ArgumentParser, *more: str) -> None:
    parser.add_argument("--format", choices=(*FORMATS, *more), default="text", help="default: text")


def print_text(text: str) -> None:
    print_formatted(text, "text")


def print_formatted(text: str, format: str) -> None:
    """Text is for the terminal, in its encoding. The other formats are files, and always UTF-8."""
    encoding = "utf-8"
    if format == "text" and sys.stdout.encoding:
        encoding = sys.stdout.encoding
    if sys.stdout.isatty():  # CSV keeps names as they are, control characters included
        text = "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
    sys.stdout.buffer.flush()
