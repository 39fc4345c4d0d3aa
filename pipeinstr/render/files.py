"""What goes into an output folder."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from pipeinstr.analysis.overview import Overview
from pipeinstr.common import own_files
from pipeinstr.model import runfile
from pipeinstr.render.chrome_trace import timeline_json
from pipeinstr.render.csv_text import call_tree_csvs, operations_csv, stage_csvs
from pipeinstr.render.report_page import report_page

_TREE_FOLDER = "pipeline"
_FILES = (runfile.RUN_FILE, "detail.csv", "summary.csv", "operations.csv", "report.html", "timeline.json")


def write_files(folder: str | os.PathLike[str], files: dict[str, str]) -> None:
    """Write each text under its name, or beside a user's file of that name."""
    for name, text in files.items():
        own_files.write_text(Path(folder).expanduser() / name, text)


def write_report(folder: str | os.PathLike[str], overview: Overview) -> None:
    """Write run.json and all that is made from it, in place of an earlier launch's files."""
    run = overview.run
    tree_folder = Path(folder).expanduser() / _TREE_FOLDER
    tables = stage_csvs(overview) if run.stage_view else call_tree_csvs(overview)
    write_files(folder, {runfile.RUN_FILE: runfile.dumps(run), **tables, "operations.csv": operations_csv(overview)})
    if run.stage_view and run.call_tree_view:
        write_files(own_files.place_for(tree_folder, Path.is_dir), call_tree_csvs(overview))
    else:
        _remove_call_tree(tree_folder, run.started_ns)
    write_files(folder, {"report.html": report_page(overview), "timeline.json": timeline_json(overview)})


def remove_report(folder: Path) -> None:
    """Remove an earlier launch's files, and the folder if that is all it held."""
    if own_files.find(folder / runfile.RUN_FILE):
        _remove_call_tree(folder / _TREE_FOLDER, time.time_ns())
        for name in _FILES:
            own_files.remove(folder / name)
        with suppress(OSError):
            folder.rmdir()


def _remove_call_tree(folder: Path, before_ns: int) -> None:
    """An earlier launch's call tree would pass for this one's. One that the program has just saved there stays."""
    for name, header in (("detail.csv", b"Step,"), ("summary.csv", b"Level,")):
        with suppress(OSError):
            for path in own_files.find(folder / name):
                if path.stat().st_mtime_ns < before_ns and path.read_bytes().startswith(header):
                    path.unlink()
                    folder.rmdir()
