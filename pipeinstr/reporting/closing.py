"""Closes a launch: reads what its processes recorded, prints what is new, saves the files and removes the journals."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeinstr.common import stderr
from pipeinstr.common.interrupts import ignoring
from pipeinstr.launch.live_folder import DISK_TOPIC, LiveFolder, live_folders_of, locked
from pipeinstr.launch.output_folder import with_other_hosts
from pipeinstr.model.run import Run, merge_runs
from pipeinstr.model.trials import Trial
from pipeinstr.reporting.output import CALL_TREE, STAGES, PrintedViews, print_and_save


@dataclass
class Closing:
    """What `close` needs, as plain values that can be sent to another process."""

    launch_id: str
    output_dir: str | None
    temporary_dir: str
    # The journal, rows and samples of the process that asks, which need not be on any disk.
    own_files: tuple[bytes, bytes, bytes] | None = None
    own_shard: str = ""
    trials: list[dict[str, Any]] = field(default_factory=list)  # the fields of each of its own
    printed: dict[str, int] = field(default_factory=dict)  # by that process: see PrintedViews
    keep_journals: bool = False
    keep_own_run_in: list[str] = field(default_factory=list)  # live folders whose last process will report again
    even_if_empty: bool = False
    only_if_timed: bool = False


def close(closing: Closing) -> None:
    """Close the launch. Of several processes that try, one does it."""
    live_folders = live_folders_of(closing.launch_id, closing.output_dir, closing.temporary_dir)
    printed = PrintedViews(live_folders, closing.printed)
    folder = closing.output_dir
    existing = [live for live in live_folders if live.path.exists()]
    with locked(existing[0].path) if existing else nullcontext():
        if existing and not existing[0].path.exists():  # another process closed it while we waited
            return
        run = _whole_run(closing, live_folders)
        # With a folder, the other hosts' figures are there for the one that has rank 0 to print.
        ranks = {shard.process.rank for shard in run.shards} - {None}
        another_host_prints = bool(folder and run.job and ranks and 0 not in ranks)
        if folder is not None:
            run = with_other_hosts(run, Path(folder))
        fingerprint = run.fingerprint()
        views = []
        if not another_host_prints and (fingerprint or closing.even_if_empty):
            views = [view for view in _wanted_views(run) if not printed.has(view, fingerprint)]
        saved = print_and_save(run, fingerprint, views, folder, printed)
        if run.warming_up and views:
            stderr.warn("the program ended during warm-up: call benchmark.stop_warmup() to start measuring")
        if any(live.marks("lost-") for live in existing):
            stderr.warn("some processes could not write their calls to disk", topic=DISK_TOPIC)
        for live in existing:
            # If the files could not be written, the journals beside them are all that there is.
            if not closing.keep_journals and (saved or live is live_folders[-1]):
                live.remove()


def _wanted_views(run: Run) -> list[str]:
    views = []
    if run.stage_view:
        views.append(STAGES)
    if run.call_tree_view:
        views.append(CALL_TREE)
    return views


def _whole_run(closing: Closing, live_folders: list[LiveFolder]) -> Run:
    from pipeinstr.launch.journal_reading import run_in_journal  # late, since the program imports this file too

    own = [] if closing.own_files is None else [run_in_journal(*closing.own_files)]
    if own:
        own[0].shards[0].trials = [Trial(**fields) for fields in closing.trials]
    for path in closing.keep_own_run_in:
        with ignoring(OSError):
            LiveFolder(Path(path)).keep("first.json", own[0])
    others = [other for live in live_folders for other in live.read(closing.own_shard)]
    run = merge_runs(own + others)
    # A helper such as multiprocessing's resource tracker ends last. Its samples must not replace the report.
    if closing.only_if_timed and not any(shard.trees for shard in run.shards):
        return replace(run, shards=[])
    return run
