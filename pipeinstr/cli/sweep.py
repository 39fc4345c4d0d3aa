"""`pipeinstr sweep`: launches a program with each combination of some settings, and ranks them."""

from __future__ import annotations

import argparse
import itertools
import re
import time
from pathlib import Path

from pipeinstr.analysis.compare.settings import OK, Setting, Sweep
from pipeinstr.analysis.overview import Overview
from pipeinstr.cli.output import print_text
from pipeinstr.common import own_files, stderr
from pipeinstr.common.arguments import positive_number
from pipeinstr.experiment.launching import (
    add_launch_arguments,
    command_of,
    environment_for,
    folder_for,
    numbered_folders,
)
from pipeinstr.experiment.supervising import LOG, remove_launches, run_in, run_logged, show_progress
from pipeinstr.render.console import to_text
from pipeinstr.render.files import write_files
from pipeinstr.render.page.sweep import sweep_page
from pipeinstr.render.sweep import CSV_COLUMNS, sweep_blocks, sweep_csv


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
    program, axes = command_of(arguments), dict(arguments.parameter)
    if len(axes) < len(arguments.parameter):
        raise ValueError("a parameter is given twice: put all its values in one -p")
    settings = [Setting(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]
    for setting in settings:
        environment_for(arguments, None, setting.values)  # refuses a mistake before anything runs
    folder = folder_for(arguments).absolute()
    _remove_earlier_sweep(folder)
    sweep = Sweep(settings, arguments.repeat or 1, arguments.max_latency)
    # Round by round, so that a machine that drifts affects every setting alike.
    plan = list(itertools.product(range(1, sweep.rounds + 1), enumerate(settings, 1)))
    started = time.monotonic()
    _write(folder, sweep)
    try:
        for done, (launch, (number, setting)) in enumerate(plan):
            if setting.failure is None:
                show_progress(done, len(plan), time.monotonic() - started, setting.label)
                _launch(setting, program, arguments, folder / f"setting-{number}" / f"launch-{launch}")
                _write(folder, sweep)
    finally:
        stderr.show_status("")
        sweep.has_ended = True
        try:
            _write(folder, sweep)
        finally:  # a full disk must not lose the table, nor a closed pipe the files
            print_text(f"{to_text(sweep_blocks(sweep))}\n")
        where = stderr.printable(str(folder))
        stderr.write(f"pipeinstr: sweep.csv, sweep.html and each launch's files are in {where}\n")
    return 0 if any(setting.status == OK for setting in settings) else 1


def _launch(setting: Setting, program: list[str], arguments: argparse.Namespace, folder: Path) -> None:
    def filled(argument: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: setting.values.get(match[1], match[0]), argument)

    command, environment = [*map(filled, program)], environment_for(arguments, folder, setting.values)
    log, earlier = own_files.place_for(folder / LOG), run_in(folder)
    setting.failure, peak_bytes = run_logged(command, environment, log, arguments.timeout)
    setting.peak_bytes = max(setting.peak_bytes or 0, peak_bytes) or None
    if setting.failure is None:
        if (run := run_in(folder, unless=earlier)) and (pipelines := Overview(run).pipelines):
            setting.add_launch(pipelines[0])
        else:
            setting.failure = f"nothing measured: see {log}"
    reports = [] if setting.failure else own_files.find(folder / "report.html")
    setting.latest_file = [*reports, log][0].relative_to(folder.parent.parent).as_posix()


def _write(folder: Path, sweep: Sweep) -> None:
    write_files(folder, {"sweep.csv": sweep_csv(sweep.settings), "sweep.html": sweep_page(sweep)})


def _remove_earlier_sweep(folder: Path) -> None:
    for setting in numbered_folders(folder, "setting"):
        remove_launches(setting)


def _parameter(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not (name.isidentifier() and name.isascii() and values):
        raise argparse.ArgumentTypeError(f"expected NAME=V1,V2, not {text!r}")
    if name in CSV_COLUMNS:
        raise argparse.ArgumentTypeError(f"{name} is a column of sweep.csv: choose another name")
    return name, list(dict.fromkeys(values.split(",")))
