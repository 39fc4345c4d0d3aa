"""Reads an output folder: its run.json, or the journals of a launch that is running or was killed."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from pipeinstr.common import own_files
from pipeinstr.launch.live_folder import LIVE_FOLDER, live_folders_in
from pipeinstr.model import runfile
from pipeinstr.model.run import Run, merge_runs


def read_folder(folder: Path, totals_only: bool = False) -> Run:
    """The folder's latest launch."""
    launches, saved, problem = _launches(folder, totals_only)
    if not launches and not saved:
        raise problem or FileNotFoundError(f"{folder} holds no {runfile.RUN_FILE} and no running launch")
    live = {run.launch for run in launches}
    ended = [run for run in saved if run.launch not in live]
    latest = max(launches + ended, key=lambda run: run.started_ns)
    return _with_peers(latest, launches + saved)


def run_file_in(folder: Path) -> Path:
    """The folder's run.json, or the file that was written beside a user's of that name."""
    usual = folder / runfile.RUN_FILE
    return next(iter(own_files.find(usual)), usual)


def with_other_hosts(run: Run, folder: Path) -> Run:
    """`run`, plus what the other ranks of its job have put into a shared folder."""
    if not run.job:
        return run
    launches, saved, _ = _launches(folder)
    return _with_peers(run, launches + saved)


def _launches(folder: Path, totals_only: bool = False) -> tuple[list[Run], list[Run], Exception | None]:
    """The launches that have journals here; the saved one, if there is one; and why it is unreadable, if it is."""
    launches = []
    for live in live_folders_in(folder / LIVE_FOLDER):
        run = merge_runs(sorted(live.read(totals_only=totals_only), key=lambda run: not run.launch))
        # A launch that ended while we read has saved everything, and removed some of its journals.
        if run.shards and live.path.exists():
            launches.append(run)
    try:
        with suppress(FileNotFoundError):
            return launches, [runfile.read(run_file_in(folder))], None
    except runfile.BadFile as problem:
        return launches, [], problem
    return launches, [], None


def _with_peers(run: Run, others: list[Run]) -> Run:
    """Job keys repeat between launches, so a peer must also have other ranks and have run at the same time."""
    ranks = {shard.process.rank for shard in run.shards}
    peers = [other for other in others if run.job and other.job == run.job and other.launch != run.launch]
    shards = [shard for peer in peers for shard in peer.shards]
    kept = [shard for shard in shards if shard.process.rank not in ranks and shard.taken_ns >= run.started_ns]
    return merge_runs([run, Run(stage_view=False, shards=kept)])
