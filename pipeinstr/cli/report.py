"""`pipeinstr report`: prints a saved or running launch, or sums up a trace."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipeinstr.analysis.latest import LatestOverview
from pipeinstr.analysis.overview import Overview
from pipeinstr.cli.output import add_format_argument, print_formatted
from pipeinstr.common.arguments import nanoseconds
from pipeinstr.model import runfile
from pipeinstr.model.run import Run
from pipeinstr.model.trace import Trace, is_trace, read_trace_document
from pipeinstr.render.devices import trace_blocks
from pipeinstr.render.formats import render, render_report
from pipeinstr.report import read_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="an output folder, a run.json or a torch.profiler trace"
    )
    parser.add_argument(
        "--last", type=nanoseconds, metavar="TIME", help="report only the latest windows, as in 30s, 5m or 2h"
    )
    add_format_argument(parser, "prometheus")


def main(arguments: argparse.Namespace) -> int:
    source = _read(arguments.path.expanduser())
    if arguments.last is not None:
        if isinstance(source, Trace):
            raise ValueError(f"{arguments.path} is a trace, and only a run has the windows that --last needs")
        if arguments.format == "prometheus":
            raise ValueError("Prometheus counters are for the whole run: drop --last, and use rate() in the query")
        text = render_report(LatestOverview(source, arguments.last), arguments.format)
    elif arguments.format == "prometheus":
        from pipeinstr.export.prometheus import run_text

        if isinstance(source, Trace):
            raise ValueError(f"{arguments.path} is a trace, and only a run has Prometheus metrics")
        text = run_text(source)
    elif isinstance(source, Trace):
        extra = source.summary() if arguments.format == "json" else None
        text = render(list(trace_blocks(source)), arguments.format, arguments.path.name, extra)
    else:
        text = render_report(Overview(source), arguments.format)
    print_formatted(text, arguments.format)
    return 0


def _read(path: Path) -> Run | Trace:
    if path.is_dir() or path.name == runfile.RUN_FILE:
        return read_run(path)
    document = read_trace_document(path)
    return Trace(document, path) if is_trace(document) else runfile.from_document(document, path)
