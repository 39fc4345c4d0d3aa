"""`pipeinstr sweep`: launches a program with each combination of some settings, and ranks them."""

from __future__ import annotations

import argparse

from pipeinstr.analysis.compare.settings import OK, Sweep
from pipeinstr.cli.launch_arguments import add_launch_arguments, launch_options, program_command
from pipeinstr.cli.output import print_text
from pipeinstr.cli.progress import ProgressLine
from pipeinstr.common import stderr
from pipeinstr.common.arguments import positive_number
from pipeinstr.experiment.launching import folder_for
from pipeinstr.experiment.sweep import SweepRunner, combinations
from pipeinstr.render.console import to_text
from pipeinstr.render.sweep import CSV_COLUMNS, sweep_blocks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "values to try; NAME is set in the environment, and {NAME} in the arguments is replaced"
    parser.add_argument(
        "-p", "--parameter", type=_parameter, action="append", required=True, metavar="NAME=V1,V2", help=about
    )
    parser.add_argument(
        "--max-latency", type=positive_number, metavar="MS", help="name the fastest setting whose p99 fits"
    )
    parser.add_argument(
        "--timeout", type=positive_number, metavar="SECONDS", help="give up on a launch after this long"
    )
    add_launch_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    command = program_command(arguments)
    axes = dict(arguments.parameter)
    if len(axes) < len(arguments.parameter):
        raise ValueError("a parameter is given twice: put all its values in one -p")
    sweep = Sweep(combinations(axes), arguments.repeat or 1, arguments.max_latency)
    folder = folder_for(arguments.output).absolute()
    runner = SweepRunner(sweep, command, launch_options(arguments), folder, arguments.timeout)
    runner.prepare()
    progress = ProgressLine(sweep.rounds * len(sweep.settings))
    try:
        runner.run(lambda done, setting: progress.show(done, setting.label))
    finally:
        progress.clear()
        try:
            runner.finish()
        finally:  # a full disk must not lose the table, nor a closed pipe the files
            print_text(f"{to_text(sweep_blocks(sweep))}\n")
        where = stderr.printable(str(folder))
        stderr.write(f"pipeinstr: sweep.csv, sweep.html and each launch's files are in {where}\n")
    return 0 if any(setting.status == OK for setting in sweep.settings) else 1


def _parameter(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not (name.isidentifier() and name.isascii() and values):
        raise argparse.ArgumentTypeError(f"expected NAME=V1,V2, not {text!r}")
    if name in CSV_COLUMNS:
        raise argparse.ArgumentTypeError(f"{name} is a column of sweep.csv: choose another name")
    return name, list(dict.fromkeys(values.split(",")))
