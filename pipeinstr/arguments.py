"""Types for command-line arguments."""

from __future__ import annotations

import argparse
import re


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number, {least} or more, not {text!r}")
    return int(text)


def positive_whole(text: str) -> int:
    return whole(text, 1)


def number(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise argparse.ArgumentTypeError(f"expected a number, 0 or more, not {text!r}")
    return float(text)


def positive_number(text: str) -> float:
    if not number(text):
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)
