"""Prints a run and writes its files. The code that renders is imported late, for a quick start."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pipeinstr.common import stderr
from pipeinstr.launch.live_folder import DISK_TOPIC, LiveFolder, turn_to_save
from pipeinstr.launch.output_folder import with_other_hosts
from pipeinstr.model.run import Run

if TYPE_CHECKING:
    from pipeinstr.analysis.overview import Overview
    from pipeinstr.render.table import Lines, ReportBlock

STAGES, CALL_TREE = "stages", "call-tree"


class PrintedViews:
    """The run's fingerprint when each view was last printed, by any process, so that the end does not repeat it."""

    def __init__(self, live_folders: Sequence[LiveFolder] = (), here: dict[str, int] | None = None) -> None:
        self._live_folders = live_folders
        self.here = here or {}  # a lone process has no live folder

    def add(self, views: Sequence[str], fingerprint: int) -> None:
        for view in views:
            self.here[view] = fingerprint
            for live in self._live_folders:
                live.mark(f"shown-{view}", str(fingerprint))

    def has(self, view: str, fingerprint: int) -> bool:
        elsewhere = [mark for live in self._live_folders for mark in live.marks(f"shown-{view}")]
        return fingerprint == self.here.get(view) or str(fingerprint) in elsewhere

    def clear(self) -> None:
        self.here.clear()


def print_and_save(
    run: Run,
    fingerprint: int,
    views: Sequence[str],
    folder: str | None,
    printed: PrintedViews,
    is_collected: bool = False,
) -> bool:
    """Print `views` and write the files. Returns False if files were due and could not be written."""
    overview = None
    if views:
        with warning_on_fault("make the report"):
            from pipeinstr.analysis.overview import Overview
            from pipeinstr.render.brief import brief_blocks
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            overview = Overview(run)
            with_tree = CALL_TREE in views
            if STAGES in views and not run.prints_in_full:
                print_blocks(brief_blocks(overview, is_collected, with_tree))
            else:
                print_blocks(report_blocks(overview, STAGES in views, TREE_PARTS if with_tree else ()))
            printed.add(views, fingerprint)
    if folder is None or run.warming_up or not fingerprint:
        return True
    return _save(run, Path(folder), overview)


def print_blocks(blocks: Sequence[ReportBlock | Lines]) -> None:
    from pipeinstr.render.console import to_text

    stderr.write(f"\n{to_text(blocks)}\n")


@contextmanager
def warning_on_fault(action: str) -> Iterator[None]:
    """Turn an exception into one warning that we could not do `action`."""
    try:
        yield
    except Exception as error:
        stderr.warn_of_fault(action, error)


def _save(run: Run, folder: Path, overview: Overview | None) -> bool:
    """`overview` is the run's, if that has been worked out."""
    try:
        from pipeinstr.analysis.overview import Overview
        from pipeinstr.render.files import write_report

        folder.mkdir(parents=True, exist_ok=True)
        # Another host may be saving too, and the later must include the earlier.
        with turn_to_save(folder) if run.job else nullcontext():
            if run.job or overview is None:
                overview = Overview(with_other_hosts(run, folder))
            write_report(folder, overview)
    except Exception as error:
        stderr.warn(f"could not write to {folder}: {error}", topic=DISK_TOPIC)
        return False
    return True
