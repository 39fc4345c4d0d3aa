"""pipeinstr compare"""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.analysis.comparison import Verdict, compare
from pipeinstr.analysis.overview import Overview
from pipeinstr.arguments import number
from pipeinstr.cli.output import add_format_argument, print_formatted
from pipeinstr.model.run import Run
from pipeinstr.model.runfile import RUN_FILE, BadFile
from pipeinstr.render.comparison import comparison_blocks
from pipeinstr.render.formats import render
from pipeinstr.report import read_run

_EXIT_CODES = {Verdict.SAME_OR_FASTER: 0, Verdict.SLOWER: 1, Verdict.INCONCLUSIVE: 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", type=Path, metavar="BASE", help="a folder, in which each run.json is one launch")
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, after the change")
    parser.add_argument(
        "--threshold",
        type=lambda text: number(text.removesuffix("%")),
        default=5.0,
        metavar="PERCENT",
        help="the slowdown that matters (default: 5)",
    )
    add_format_argument(parser)
    parser.epilog = "Exit code: 0 same or faster, 1 slower, 3 inconclusive."


def main(arguments: argparse.Namespace) -> int:
    comparison = compare(_launches(arguments.base), _launches(arguments.new), arguments.threshold / 100)
    extra = {"verdict": comparison.verdict.value, "added": comparison.added, "removed": comparison.removed}
    print_formatted(render(comparison_blocks(comparison), arguments.format, "Comparison", extra), arguments.format)
    return _EXIT_CODES[comparison.verdict]


def _launches(path: Path) -> list[Run]:
    path = path.expanduser()
    runs: dict[frozenset[str], Run] = {}
    for file in (sorted(path.rglob(RUN_FILE)) if path.is_dir() else []) or [path]:
        run = read_run(file)
        if not Overview(run).pipelines:
            raise BadFile(file, "it holds no measured calls")
        runs[frozenset(shard.id for shard in run.shards)] = run  # a copy is no second sample
    return list(runs.values())
