"""What goes into an output folder."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from pipeinstr import atomic
from pipeinstr.analysis.overview import Overview
from pipeinstr.model import runfile
from pipeinstr.render.csv_text import call_tree_csvs, operations_csv, stage_csvs
from pipeinstr.render.page.report import report_page
from pipeinstr.render.timeline import timeline_json

_TREE_FOLDER = "pipeline"
_FILES = (runfile.RUN_FILE, "detail.csv", "summary.csv", "operations.csv", "report.html", "timeline.json")


def write_files(folder: str | os.PathLike[str], files: dict[str, str]) -> None:
    for name, text in files.items():
        atomic.write_text(Path(folder).expanduser() / name, text)


def write_report(folder: str | os.PathLike[str], overview: Overview) -> None:
    run = overview.run
    files = stage_csvs(overview) if run.stage_view else call_tree_csvs(overview)
    if run.stage_view and run.call_tree_view:
        files |= {f"{_TREE_FOLDER}/{name}": text for name, text in call_tree_csvs(overview).items()}
    else:
        _remove_earlier_call_tree(Path(folder).expanduser() / _TREE_FOLDER, run.started_ns)
    write_files(folder, {runfile.RUN_FILE: runfile.dumps(run), **files, "operations.csv": operations_csv(overview)})
    write_files(folder, {"report.html": report_page(overview), "timeline.json": timeline_json(overview)})


def remove_report(folder: Path) -> None:
    """Remove an earlier launch's files, and the folder if that is all it held."""
    if (folder / runfile.RUN_FILE).exists():
        _remove_earlier_call_tree(folder / _TREE_FOLDER, time.time_ns())
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def _remove_earlier_call_tree(folder: Path, launch_ns: int) -> None:
    """An earlier launch's call tree would pass for this one's. The headers tell ours from the user's files."""
    for name, header in (("detail.csv", b"Step,Operation,"), ("summary.csv", b"Level,Operation,")):
        with suppress(OSError):
            path = folder / name
            if path.stat().st_mtime_ns < launch_ns and path.read_bytes().startswith(header):
                path.unlink()
                folder.rmdir()
