"""pipeinstr report"""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.cli.output import print_text
from pipeinstr.loading import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="an output folder or a run.json")
    parser.add_argument("--format", choices=["text"], default="text")


def main(arguments: argparse.Namespace) -> int:
    print_text(f"{load(arguments.path)}\n")
    return 0
