"""`pipeinstr bench`: runs the operator benchmarks that some files register."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.common.kineto import silence_kineto

silence_kineto()  # before opbench imports torch

from pipeinstr.opbench.files import load_files  # noqa: E402
from pipeinstr.opbench.flags import add_flags  # noqa: E402
from pipeinstr.opbench.runner import run_registered  # noqa: E402


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="files that register benchmarks")
    add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    load_files(arguments.files)
    return run_registered(arguments)
