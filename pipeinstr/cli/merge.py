"""`pipeinstr merge`: joins saved launches into one output folder."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.analysis.wording import counted
from pipeinstr.cli.output import print_text
from pipeinstr.launch.live_folder import LIVE_FOLDER, LiveFolder
from pipeinstr.report import load, merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="output folders or run.json files")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="where the files go")


def main(arguments: argparse.Namespace) -> int:
    merged = merge([load(path) for path in arguments.paths])
    merged.save(arguments.output)
    LiveFolder(arguments.output / LIVE_FOLDER / "merged").remove_earlier_launches("")  # they would hide the result
    shards = counted(len(merged._run.shards), "shard")
    print_text(f"Merged {shards} into {arguments.output}. See it with: pipeinstr report {arguments.output}\n")
    return 0
