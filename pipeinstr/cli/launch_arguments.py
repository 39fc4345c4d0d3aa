"""The arguments that `run`, `sweep` and `ab` share."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.common.arguments import positive_whole
from pipeinstr.experiment.commands import command_of
from pipeinstr.experiment.launching import LaunchOptions


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    """The timing arguments, and the program to launch."""
    add_timing_arguments(parser)
    parser.add_argument("--trace", action="store_true", help="capture torch.profiler traces")
    parser.add_argument("--repeat", type=positive_whole, metavar="K", help="make K launches")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, with the arguments after it")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="PROGRAM", help="a script or any command, and its arguments"
    )


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="where the files go")
    parser.add_argument("--warmup", metavar="N", help="set the first N calls apart")
    parser.add_argument("--iters", metavar="M", help="repeat the first call, and measure it M times")
    parser.add_argument(
        "--target", action="append", default=[], metavar="SPEC", help="also time module:qualname[=stage]"
    )


def launch_options(arguments: argparse.Namespace) -> LaunchOptions:
    return LaunchOptions(arguments.warmup, arguments.iters, tuple(arguments.target), arguments.trace)


def program_command(arguments: argparse.Namespace) -> list[str]:
    return command_of(arguments.program, arguments.module)
