"""Prints reports and writes their files, and remembers what has been put out, across a launch's processes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pipeinstr import stderr
from pipeinstr.launch.live_folder import LiveFolder, locked
from pipeinstr.launch.output_folder import with_other_hosts
from pipeinstr.launch.store import DISK_TOPIC
from pipeinstr.model.run import Run

if TYPE_CHECKING:
    from pipeinstr.render.table import Block

STAGES, CALL_TREE = "stages", "call-tree"


class Outlet:
    """Imports the reporting code only when it is needed, to keep a timed program's start quick."""

    def __init__(self, folder: str | None = None, live_folders: Sequence[LiveFolder] = ()) -> None:
        self.folder = folder
        self.live_folders = live_folders
        self._shown: dict[str, int] = {}  # each view's fingerprint when it was last printed

    def put_out(self, run: Run, views: Sequence[str]) -> bool:
        """Print `views` and write the files. Returns False if files were due and could not be written."""
        with harmless("make the report"):
            from pipeinstr.analysis.overview import Overview
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            if views:
                show(report_blocks(Overview(run), STAGES in views, TREE_PARTS if CALL_TREE in views else ()))
            for view in views:
                self.mark_shown(view, run)
        return self.folder is None or run.warming_up or not run.fingerprint() or self._write(run, Path(self.folder))

    def mark_shown(self, view: str, run: Run) -> None:
        self._shown[view] = run.fingerprint()
        for live in self.live_folders:
            live.mark(f"shown-{view}", str(self._shown[view]))

    def forget(self) -> None:
        self._shown.clear()

    def close_launch(self, whole_run: Callable[[], Run], keep_journals: bool = False, explain: bool = False) -> None:
        """Put out whatever is new, and remove the journals. Of several processes that try, one does it.

        `explain` asks for a word even if nothing was recorded.
        """
        live_folders = [live for live in self.live_folders if live.path.exists()]
        with locked(live_folders[0].path) if live_folders else nullcontext():
            if live_folders and not live_folders[0].path.exists():
                return
            run = whole_run()
            # With a folder, the other hosts' figures are there for the one that has rank 0 to print.
            ranks = {shard.process.rank for shard in run.shards} - {None}
            quietly = bool(self.folder and run.job and ranks and 0 not in ranks)
            if self.folder is not None:
                run = with_other_hosts(run, Path(self.folder))
            wanted = [view for view, on in ((STAGES, run.stage_view), (CALL_TREE, run.call_tree_view)) if on]
            speaks = not quietly and (run.fingerprint() or explain)
            views = [view for view in wanted if speaks and self._is_new(view, run)]
            saved = self.put_out(run, views)
            if run.warming_up and views:
                stderr.warn("the program ended during warm-up: call benchmark.stop_warmup() to start measuring")
            if any(live.marks("lost-") for live in live_folders):
                stderr.warn("some processes could not write their calls to disk", topic=DISK_TOPIC)
            for live in live_folders:
                # If the files could not be written, the journals beside them are all that there is.
                if not keep_journals and (saved or live is self.live_folders[-1]):
                    live.remove()

    def _is_new(self, view: str, run: Run) -> bool:
        elsewhere = [mark for live in self.live_folders for mark in live.marks(f"shown-{view}")]
        return run.fingerprint() != self._shown.get(view) and str(run.fingerprint()) not in elsewhere

    def _write(self, run: Run, folder: Path) -> bool:
        try:
            from pipeinstr.analysis.overview import Overview
            from pipeinstr.render.files import write_report

            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder):
                write_report(folder, Overview(with_other_hosts(run, folder)))
        except Exception as error:
            stderr.warn(f"could not write to {folder}: {error}", topic=DISK_TOPIC)
            return False
        return True


def show(blocks: list[Block]) -> None:
    from pipeinstr.render.console import to_text

    stderr.write(f"\n{to_text(blocks)}\n")


@contextmanager
def harmless(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        stderr.warn_of_fault(action, error)
