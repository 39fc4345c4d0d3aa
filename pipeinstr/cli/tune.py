"""`pipeinstr tune`: runs a program once, and then measures each remedy on its model's own inputs."""

from __future__ import annotations

import argparse
import os

from pipeinstr.cli import run
from pipeinstr.cli.launch_arguments import add_launch_arguments
from pipeinstr.common.arguments import positive_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=positive_number, metavar="SECONDS", help="for all the trials (default 120)")
    add_launch_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    os.environ["INFER_BENCHMARK_TUNE"] = "1"
    if arguments.budget is not None:
        os.environ["INFER_BENCHMARK_TUNE_BUDGET"] = f"{arguments.budget:f}"
    return run.main(arguments)
