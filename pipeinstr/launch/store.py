"""This process's part in a launch: writing its journal, and reading the others'."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pipeinstr import stderr
from pipeinstr.launch import background
from pipeinstr.launch.journal import Heading, Journal
from pipeinstr.launch.live_folder import DISK_TOPIC, LiveFolder, live_folders_of
from pipeinstr.launch.membership import Launch
from pipeinstr.launch.metadata import describe_process
from pipeinstr.launch.stand_in import start_stand_in
from pipeinstr.model.labels import get_inference_operations
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.runfile import RUN_FILE
from pipeinstr.record.hot import FOLD_AFTER
from pipeinstr.record.recorder import Recorder
from pipeinstr.unpatched import time

_HEARTBEAT_S = 1.5
_RETRY_S = 10


class Store:
    """A worker may be killed as soon as it has returned a result, so it writes every outermost call down at once.

    The first process keeps a journal only if there is an output folder, and writes it on a heartbeat.
    """

    def __init__(self, recorder: Recorder, launch: Launch, settings: Callable[[], Run]) -> None:
        self.recorder = recorder
        self.launch = launch
        self.live_folders = live_folders_of(launch.id, launch.output_dir, launch.temporary_dir)
        self._settings = settings
        self._journal: Journal | None = None
        self._resets_seen = self._resets()
        self._retry_at = 0.0
        if launch.output_dir is not None or not launch.is_first:
            recorder.fold_after = 1
            recorder.follower = self
        self._heartbeat = None if launch.output_dir is None else background.every(_HEARTBEAT_S, self.flush)

    def before_fold(self) -> None:
        if self.launch.ancestors and (resets := self._resets()) != self._resets_seen:
            self._resets_seen = resets
            self.recorder.discard_ledger()

    def after_fold(self, absorbing: bool) -> None:
        recorder = self.recorder
        if self.launch.is_first:
            if not absorbing and recorder.fold_after > 1:
                return
            if recorder.ledger.recorded_trees():  # the first call goes out at once, to displace an earlier launch
                recorder.fold_after = FOLD_AFTER
        if self._journal is None and (not recorder.ledger.recorded_trees() or time.monotonic() < self._retry_at):
            return
        settings = self._settings()
        state = (
            recorder.notes(),
            recorder.peak_concurrency,
            dict(recorder.targets),
            recorder.probes,
            settings,
            get_inference_operations(),
        )
        if self._journal is not None:
            with suppress(OSError):
                return self._journal.write(recorder.ledger, state, self._heading)
        for live in self.live_folders[:1] if self.launch.is_first else self.live_folders:
            try:
                self._journal = self._open_journal(live)
                self._journal.write(recorder.ledger, state, self._heading)
                return
            except OSError as error:
                self._journal = None
                problem = error
        self._retry_at = time.monotonic() + _RETRY_S
        # The process that reports will say so, once for all.
        if self.launch.is_first or not any(live.mark_loss(self.launch.me) for live in self.live_folders):
            stderr.warn(f"could not write to {live.path.parent.parent}: {problem}", topic=DISK_TOPIC)

    def others(self) -> list[Run]:
        """What the launch's other processes have recorded."""
        return [run for live in self.live_folders for run in live.read(self.recorder.sampler.shard_id)]

    def describe(self, shard: Shard) -> Shard:
        launch = self.launch
        shard.process = describe_process(launch.rank, is_worker=not (launch.is_first or launch.is_rank))
        return shard

    def announce_reset(self) -> None:
        for live in self.live_folders:
            live.mark_reset(self.launch.me)
        self.flush()

    def flush(self) -> None:
        with self.recorder.caught_up():
            pass

    def leave(self) -> None:
        """Write the journal for the last time."""
        with self.recorder.lock:
            self.flush()
            if self._heartbeat is not None:
                self._heartbeat.stop()
            self.recorder.follower = None

    def forked(self) -> Store:
        """The store for a child that was just forked from this process."""
        return Store(self.recorder, self.launch.forked(), self._settings)

    def _resets(self) -> dict[str, int]:
        live = self._live_folder_in_use()
        return {ancestor: live.last_reset(ancestor) for ancestor in self.launch.ancestors}

    def _live_folder_in_use(self) -> LiveFolder:
        journal = self._journal
        return (
            self.live_folders[0]
            if journal is None or journal.path.parent == self.live_folders[0].path
            else self.live_folders[-1]
        )

    def _open_journal(self, live: LiveFolder) -> Journal:
        is_new = not live.path.exists()
        live.create()
        with suppress(OSError, ValueError):
            if is_new and not self.launch.is_first and self.launch.output_dir is not None:
                live.resume_from(Path(self.launch.output_dir, RUN_FILE))
        with suppress(OSError, ValueError):
            live.remove_earlier_launches(self.launch.job)
            live.sum_ended()
            if self.launch.first_is_untimed:
                start_stand_in(self.launch, live)
        return Journal(live.journal_path(self.launch.me, self.recorder.sampler.shard_id))

    def _heading(self) -> Heading:
        recorder = self.recorder
        shard = Shard(recorder.sampler.shard_id, peak_concurrency=recorder.peak_concurrency, notes=recorder.notes())
        shard.targets, shard.probes = dict(recorder.targets), recorder.probes
        settings = replace(self._settings(), inference_operations=get_inference_operations())
        settings.warming_up &= self.launch.is_first
        return Heading(replace(settings, shards=[self.describe(shard)]), self._resets())
