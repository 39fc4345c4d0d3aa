"""`pipeinstr compare`: tells whether one set of saved launches is slower than another."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.analysis.compare.gate import MEAN, METRICS, Gate, Rules, Verdict
from pipeinstr.cli.output import add_format_argument, print_formatted
from pipeinstr.common.arguments import number
from pipeinstr.experiment.saved_launches import saved_launches
from pipeinstr.render.formats import render_gate

_EXIT_CODES = {Verdict.SAME_OR_FASTER: 0, Verdict.SLOWER: 1, Verdict.MORE_ERRORS: 1, Verdict.INCONCLUSIVE: 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", type=Path, metavar="BASE", help="a folder, in which each run.json is one launch")
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, after the change")
    add_gate_arguments(parser)


def add_gate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=lambda text: number(text.removesuffix("%")),
        default=5.0,
        metavar="PERCENT",
        help="the slowdown that matters (default: 5)",
    )
    parser.add_argument("--metric", type=_metrics, default=(MEAN,), help="mean (the default), p99, or mean,p99")
    add_format_argument(parser)
    parser.epilog = "Exit code: 0 same or faster, 1 slower or more errors, 3 inconclusive."


def main(arguments: argparse.Namespace) -> int:
    rules = Rules(arguments.threshold / 100, arguments.metric)
    base = saved_launches(arguments.base, other_side=arguments.new)
    new = saved_launches(arguments.new, other_side=arguments.base)
    return conclude(Gate(base, new, rules), (str(arguments.base), str(arguments.new)), arguments.format)


def conclude(gate: Gate, sides: tuple[str, str], format: str) -> int:
    """Print the result, and give the exit code. `sides` says what the launches were of."""
    print_formatted(render_gate(gate, sides, format), format)
    return _EXIT_CODES[gate.verdict]


def _metrics(text: str) -> tuple[str, ...]:
    names = {name.strip() for name in text.split(",")}
    if not names <= METRICS.keys():
        raise argparse.ArgumentTypeError(f"expected mean, p99 or mean,p99, not {text!r}")
    return tuple(name for name in METRICS if name in names)
