"""pipeinstr report"""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.cli.output import print_text
from pipeinstr.loading import read_run
from pipeinstr.model import runfile
from pipeinstr.model.run import Run
from pipeinstr.model.trace import Trace, is_trace, read_trace_document
from pipeinstr.render.console import to_text
from pipeinstr.render.devices import trace_blocks
from pipeinstr.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="an output folder, a run.json or a torch.profiler trace"
    )
    parser.add_argument("--format", choices=["text"], default="text")


def main(arguments: argparse.Namespace) -> int:
    source = _read(arguments.path.expanduser())
    print_text(f"{to_text(trace_blocks(source)) if isinstance(source, Trace) else Report(source)}\n")
    return 0


def _read(path: Path) -> Run | Trace:
    if path.is_dir() or path.name == runfile.RUN_FILE:
        return read_run(path)
    document = read_trace_document(path)
    return Trace(document, path) if is_trace(document) else runfile.from_document(document, path)
