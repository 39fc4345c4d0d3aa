"""Types for command-line arguments."""

from __future__ import annotations

import argparse
import re

_NS_PER_UNIT = {"s": 1e9, "m": 60e9, "h": 3600e9}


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


def nanoseconds(text: str) -> int:
    """From a length of time, such as 5m."""
    found = re.fullmatch(r"(\d{0,12}\.?\d{1,12})([smh])", text)
    length = round(float(found[1]) * _NS_PER_UNIT[found[2]]) if found else 0
    if not length:
        raise argparse.ArgumentTypeError(f"expected a length of time above 0, such as 30s, 5m or 2h, not {text!r}")
    return length


def positive_number(text: str) -> float:
    if not number(text):
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)
