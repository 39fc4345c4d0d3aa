"""`pipeinstr compare`: tells whether one set of saved launches is slower than another."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.analysis.compare.gate import MEAN, METRICS, Gate, Rules, Verdict
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.cli.output import add_format_argument, print_formatted
from pipeinstr.common import own_files, stderr
from pipeinstr.common.arguments import number
from pipeinstr.launch.output_folder import run_file_in
from pipeinstr.model.runfile import BadFile
from pipeinstr.render.formats import render_gate
from pipeinstr.report import read_run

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
    gate = Gate(_launches(arguments.base, arguments.new), _launches(arguments.new, arguments.base), rules)
    return conclude(gate, (str(arguments.base), str(arguments.new)), arguments.format)


def conclude(gate: Gate, sides: tuple[str, str], format: str) -> int:
    """Print the result, and give the exit code. `sides` says what the launches were of."""
    print_formatted(render_gate(gate, sides, format), format)
    return _EXIT_CODES[gate.verdict]


def _metrics(text: str) -> tuple[str, ...]:
    names = {name.strip() for name in text.split(",")}
    if not names <= METRICS.keys():
        raise argparse.ArgumentTypeError(f"expected mean, p99 or mean,p99, not {text!r}")
    return tuple(name for name in METRICS if name in names)


def _launches(path: Path, other_side: Path) -> list[Launch]:
    """Each saved launch under `path`, but for those of the other side, if that lies inside it."""
    path, other_side = path.expanduser(), other_side.expanduser().resolve()
    found = {run_file_in(file.parent) for file in path.rglob("run*.json")} if path.is_dir() else set()
    files = sorted(file for file in found if file.exists())
    if path.resolve() in other_side.parents:
        files = [file for file in files if not file.resolve().is_relative_to(other_side)]
    runs: dict[frozenset[str], Launch] = {}
    for file in files or [path]:
        try:
            launch = Launch(read_run(file))
        except BadFile:
            if own_files.is_ours(file) or not any(map(own_files.is_ours, files)):
                raise
            stderr.warn(f"{file} is left out, since pipeinstr did not write it.")
            continue
        if not launch.whole:
            raise BadFile(file, "it holds no measured calls")
        runs[frozenset(shard.id for shard in launch.run.shards)] = launch  # a copy is no second sample
    return list(runs.values())
