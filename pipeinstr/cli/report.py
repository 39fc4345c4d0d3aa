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
from pipeinstr.render.profile_files import summary_of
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
    text = _trace_text(source, arguments) if isinstance(source, Trace) else _run_text(source, arguments)
    print_formatted(text, arguments.format)
    return 0


def _trace_text(trace: Trace, arguments: argparse.Namespace) -> str:
    if arguments.last is not None:
        raise ValueError(f"{arguments.path} is a trace, and only a run has the windows that --last needs")
    if arguments.format == "prometheus":
        raise ValueError(f"{arguments.path} is a trace, and only a run has Prometheus metrics")
    summary = summary_of(trace)
    extra = summary if arguments.format == "json" else None
    return render(list(trace_blocks(trace, summary)), arguments.format, arguments.path.name, extra)


def _run_text(run: Run, arguments: argparse.Namespace) -> str:
    if arguments.format == "prometheus":
        if arguments.last is not None:
            raise ValueError("Prometheus counters are for the whole run: drop --last, and use rate() in the query")
        from pipeinstr.export.prometheus import run_text  # here, since it needs an extra

        return run_text(run)
    if arguments.last is not None:
        return render_report(LatestOverview(run, arguments.last), arguments.format)
    return render_report(Overview(run), arguments.format)


def _read(path: Path) -> Run | Trace:
    if path.is_dir() or path.name == runfile.RUN_FILE:
        return read_run(path)
    document = read_trace_document(path)
    return Trace(document, path) if is_trace(document) else runfile.from_document(document, path)
