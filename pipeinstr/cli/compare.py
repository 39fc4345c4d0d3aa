"""`pipeinstr compare`: tells whether one set of saved launches is slower than another."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr import own_files, stderr
from pipeinstr.analysis.comparison import Verdict, compare
from pipeinstr.analysis.overview import Overview
from pipeinstr.arguments import number
from pipeinstr.cli.output import add_format_argument, print_formatted
from pipeinstr.launch.output_folder import run_file_in
from pipeinstr.model.run import Run
from pipeinstr.model.runfile import BadFile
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
    """Each saved launch under `path`."""
    path = path.expanduser()
    found = {run_file_in(file.parent) for file in path.rglob("run*.json")} if path.is_dir() else set()
    files = sorted(file for file in found if file.exists())
    runs: dict[frozenset[str], Run] = {}
    for file in files or [path]:
        try:
            run = read_run(file)
        except BadFile:
            if own_files.is_ours(file) or not any(map(own_files.is_ours, files)):
                raise
            stderr.warn(f"{file} is left out, since pipeinstr did not write it.")
            continue
        if not Overview(run).pipelines:
            raise BadFile(file, "it holds no measured calls")
        runs[frozenset(shard.id for shard in run.shards)] = run  # a copy is no second sample
    return list(runs.values())
