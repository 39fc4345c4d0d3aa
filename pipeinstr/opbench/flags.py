"""operator_benchmark's flags, in both of their spellings."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from pipeinstr.common.arguments import number, positive_whole, whole
from pipeinstr.config import parse_switch


def add_flags(parser: argparse.ArgumentParser) -> None:
    def add(name: str, help: str, **options: Any) -> None:
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"])
        parser.add_argument(*spellings, help=help, **options)

    switch = {"type": _switch, "nargs": "?", "const": True, "default": False, "metavar": "BOOL"}
    add("tag-filter", "the tag to run, or all (default: short)", default="short")
    add("operators", "module names, with commas between", type=_names)
    add("operator-range", "first letters of module names, such as a-c or b,c-d", type=_letters)
    add("test-name", "one case, whatever its tag")
    add("device", "only the cases for this device", type=lambda text: None if text == "None" else text)
    add("forward-only", "leave out the backward cases", **switch)
    add("list-ops", "list the operators, and run nothing", action="store_true")
    add("list-tests", "list the cases, and run nothing", action="store_true")
    add("iterations", "a fixed count (default: doubled from 100 until a timing takes 1 s)", type=positive_whole)
    add("warmup-iterations", "default: 100", type=whole, default=100)
    add("min-time-per-test", "seconds that each run lasts at least", type=number, default=0)
    add("num-runs", "runs to take the median of (default: 1)", type=positive_whole, default=1)
    add("use-jit", "run under TorchScript", **switch)
    add("use-compile", "run under torch.compile", **switch)
    add("omp-num-threads", "compute threads", type=positive_whole)
    add("mkl-num-threads", "the same; torch has one setting for both", type=positive_whole)
    add("report-aibench", "print AIBench's lines", **switch)
    add("output-csv", "append the results to this file", type=Path)
    add("output-json", "write the results to this file", type=Path)
    add("output-json-for-dashboard", "the same, in the dashboard's format", type=Path)
    add("benchmark-name", "for the dashboard", default="PyTorch operator benchmark")


def _switch(text: str) -> bool:
    try:
        return parse_switch({"t": "1", "y": "1", "f": "0", "n": "0"}.get(text.lower(), text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}; files go before this flag") from None


def _names(text: str) -> list[str]:
    return [] if text == "None" else text.replace(",", " ").split()


def _letters(text: str) -> set[str]:
    letters: set[str] = set()
    for part in map(str.lower, _names(text)):
        first, last = part[0], part[-1]
        if not re.fullmatch(r"\w(-\w)?", part) or first > last:
            raise argparse.ArgumentTypeError(f"expected letters and ranges, such as a-c or b,c-d, not {text!r}")
        letters.update(map(chr, range(ord(first), ord(last) + 1)))
    return letters
