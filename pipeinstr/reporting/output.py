"""Prints a run, writes its files, and closes a launch. The code that renders is imported late, for a quick start."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pipeinstr import stderr
from pipeinstr.launch.live_folder import DISK_TOPIC, LiveFolder, locked, turn_to_save
from pipeinstr.launch.output_folder import with_other_hosts
from pipeinstr.model.run import Run

if TYPE_CHECKING:
    from pipeinstr.render.table import Block, Lines

STAGES, CALL_TREE = "stages", "call-tree"


class PrintedViews:
    """The run's fingerprint when each view was last printed, by any process, so that the end does not repeat it."""

    def __init__(self, live_folders: Sequence[LiveFolder] = ()) -> None:
        self._live_folders = live_folders
        self._here: dict[str, int] = {}  # a lone process has no live folder

    def add(self, views: Sequence[str], fingerprint: int) -> None:
        for view in views:
            self._here[view] = fingerprint
            for live in self._live_folders:
                live.mark(f"shown-{view}", str(fingerprint))

    def has(self, view: str, fingerprint: int) -> bool:
        elsewhere = [mark for live in self._live_folders for mark in live.marks(f"shown-{view}")]
        return fingerprint == self._here.get(view) or str(fingerprint) in elsewhere

    def clear(self) -> None:
        self._here.clear()


def print_and_save(
    run: Run,
    fingerprint: int,
    views: Sequence[str],
    folder: str | None,
    printed: PrintedViews,
    is_collected: bool = False,
) -> bool:
    """Print `views` and write the files. Returns False if files were due and could not be written."""
    if views:
        with warning_on_fault("make the report"):
            from pipeinstr.analysis.overview import Overview
            from pipeinstr.render.brief import brief_blocks
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            overview, with_tree = Overview(run), CALL_TREE in views
            if STAGES in views and not run.prints_in_full:
                print_blocks(brief_blocks(overview, is_collected, with_tree))
            else:
                print_blocks(report_blocks(overview, STAGES in views, TREE_PARTS if with_tree else ()))
            printed.add(views, fingerprint)
    return folder is None or run.warming_up or not fingerprint or _save(run, Path(folder))


def close_launch(
    whole_run: Callable[[], Run],
    folder: str | None,
    live_folders: Sequence[LiveFolder],
    printed: PrintedViews,
    *,
    keep_journals: bool = False,
    even_if_empty: bool = False,
) -> None:
    """Print what is new, write the files and remove the journals. Of several processes that try, one does it."""
    existing = [live for live in live_folders if live.path.exists()]
    with locked(existing[0].path) if existing else nullcontext():
        if existing and not existing[0].path.exists():  # another process closed it while we waited
            return
        run = whole_run()
        # With a folder, the other hosts' figures are there for the one that has rank 0 to print.
        ranks = {shard.process.rank for shard in run.shards} - {None}
        another_host_prints = bool(folder and run.job and ranks and 0 not in ranks)
        if folder is not None:
            run = with_other_hosts(run, Path(folder))
        fingerprint = run.fingerprint()
        prints = not another_host_prints and (fingerprint or even_if_empty)
        wanted = [view for view, on in ((STAGES, run.stage_view), (CALL_TREE, run.call_tree_view)) if on]
        views = [view for view in wanted if prints and not printed.has(view, fingerprint)]
        saved = print_and_save(run, fingerprint, views, folder, printed)
        if run.warming_up and views:
            stderr.warn("the program ended during warm-up: call benchmark.stop_warmup() to start measuring")
        if any(live.marks("lost-") for live in existing):
            stderr.warn("some processes could not write their calls to disk", topic=DISK_TOPIC)
        for live in existing:
            # If the files could not be written, the journals beside them are all that there is.
            if not keep_journals and (saved or live is live_folders[-1]):
                live.remove()


def print_blocks(blocks: Sequence[Block | Lines]) -> None:
    from pipeinstr.render.console import to_text

    stderr.write(f"\n{to_text(blocks)}\n")


@contextmanager
def warning_on_fault(action: str) -> Iterator[None]:
    """Turn an exception into one warning that we could not do `action`."""
    try:
        yield
    except Exception as error:
        stderr.warn_of_fault(action, error)


def _save(run: Run, folder: Path) -> bool:
    try:
        from pipeinstr.analysis.overview import Overview
        from pipeinstr.render.files import write_report

        folder.mkdir(parents=True, exist_ok=True)
        # Another host may be saving too, and the later must include the earlier.
        with turn_to_save(folder) if run.job else nullcontext():
            write_report(folder, Overview(with_other_hosts(run, folder)))
    except Exception as error:
        stderr.warn(f"could not write to {folder}: {error}", topic=DISK_TOPIC)
        return False
    return True
