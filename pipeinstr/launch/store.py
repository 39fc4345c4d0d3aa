"""This process's part in a launch: keeping its figures where others can read them, and reading theirs."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pipeinstr.common import stderr
from pipeinstr.common.interrupts import ignoring, raise_if_interrupt
from pipeinstr.common.unpatched import time
from pipeinstr.launch.journal import Journal, JournalHeading, UnderWay, whole_journal
from pipeinstr.launch.live_folder import DISK_TOPIC, LiveFolder, live_folders_of
from pipeinstr.launch.membership import Membership
from pipeinstr.launch.metadata import describe_process
from pipeinstr.launch.rows_file import RowsFile, mappable_devices
from pipeinstr.launch.stand_in import start_stand_in
from pipeinstr.model.labels import get_inference_operations
from pipeinstr.model.run import Run, Shard
from pipeinstr.record.core import update_mirror
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Recorder
from pipeinstr.record.rows import RESET_WORD, ROW, Pages
from pipeinstr.record.snapshot import Unfinished

_RETRY_S = 10
# Kept iterations alone are written at once the first so many times, and from then on at most this often. A worker is
# usually killed when its work is done, and the first process seldom.
_PROMPT_WRITES_OF_FIRST, _PROMPT_WRITES_OF_WORKER, _WRITE_EVERY_S = 10, 100, 0.1
# Copying rows may take a fiftieth of the time, and at once as much as that comes to in a minute.
_REST_PER_COPY, _COPY_CREDIT_S = 50, 60


class Store:
    """A worker may be killed as soon as it has returned a result, so its outermost calls are in a file by then.

    The first process keeps files only if there is an output folder. With one, a heartbeat also writes down the calls
    that are still running.
    """

    def __init__(self, recorder: Recorder, launch: Membership, settings: Callable[[], Run]) -> None:
        self.recorder = recorder
        self.launch = launch
        self.live_folders = live_folders_of(launch.id, launch.output_dir, launch.temporary_dir)
        self._settings = settings
        self._live: LiveFolder | None = None  # where the files are
        self._journal: Journal | None = None
        self._rows = RowsFile(recorder)
        self._unfinished = Unfinished()
        self._flag = memoryview(bytearray(8))
        self._resets_seen: dict[str, int] | None = None
        self._retry_at = self._next_write_at = self._copies_paid_at = 0.0
        self._writes = 0
        self._revision_written: tuple[object, ...] = ()
        self._is_busy = self._has_left = self._is_behind = self._keeps_samples = False
        if launch.output_dir is not None or not launch.is_first:
            recorder.publish_to(self, with_heartbeat=launch.output_dir is not None)
            # Both read system files once. Now is a better time for that than the program's first timed call.
            describe_process()
            mappable_devices()

    # What the recorder asks.

    def new_pages(self) -> Pages:
        self._rows, self._unfinished = RowsFile(self.recorder), Unfinished()
        self._watch_flag(bytearray(8))
        self.recorder.has_news = True
        return Pages(partial(self._new_chunk, self._rows), update_mirror)

    def publish(self) -> None:
        """Write the files after an outermost call, unless what is new can wait."""
        recorder, recording = self.recorder, self.recorder.recording
        if self._unfinished.running_counted:  # the journal holds some as running, so it must hear when none is
            recorder.has_news = True
            if not recorder.running_outermost():
                return self.flush()
        is_pressing = recording.new_paths or self._revision_written != self._revision() or not self._rows.is_mapped
        is_pressing = is_pressing or (self._journal is not None and self._journal.lacks_window(recording))
        if self.launch.is_first and not self._rows.is_mapped and not self._can_afford_a_copy():
            return
        prompt_writes = _PROMPT_WRITES_OF_FIRST if self.launch.is_first else _PROMPT_WRITES_OF_WORKER
        if is_pressing or self._writes < prompt_writes or time.monotonic() >= self._next_write_at:
            began = time.monotonic()
            self._write(None)
            self._copies_paid_at = max(self._copies_paid_at, began) + _REST_PER_COPY * (time.monotonic() - began)
            if not self._rows.is_mapped:
                recorder.has_news = True
                self._watch_for_resets()

    def expect_call(self, path: Path) -> None:
        """A process that is killed during its first call must not look like one that made none."""
        if self._journal is None:
            path.page(ROW, 0)
        if self._writes == 0:
            self._write(None)

    def look_for_reset(self) -> None:
        """Discard what was recorded, if a process above this one has reset since."""
        recorder = self.recorder
        with recorder.lock:
            try:
                recorder.is_resetting = True  # so that other threads wait here, and do not add to what is about to go
                if self._rows.is_mapped or not self.launch.ancestors:
                    self._flag[8 * RESET_WORD] = 0
                if self._live is not None and (resets := self._resets(self._live)) != self._resets_seen:
                    self._resets_seen = resets
                    recorder.discard()
            finally:
                recorder.is_resetting = False

    # What the reporter asks.

    def others(self, totals_only: bool = False) -> list[Run]:
        """What the launch's other processes have recorded."""
        return [run for live in self.live_folders for run in live.read(self.recorder.shard_id, totals_only)]

    def describe(self, shard: Shard) -> Shard:
        launch = self.launch
        shard.process = describe_process(launch.rank, is_worker=not (launch.is_first or launch.is_rank))
        return shard

    def announce_reset(self) -> None:
        for live in self.live_folders:
            live.mark_reset(self.launch.me)
        self.flush()

    def flush(self, is_last: bool = False) -> None:
        if self.recorder.publisher is self:
            with self.recorder.lock:
                self.look_for_reset()
                self._write(self.recorder.catch_up(ends_paused=is_last), is_last)
                self.recorder.has_news |= bool(self._unfinished.running_counted)

    def keep_samples(self) -> None:
        """Have a journal without waiting for a timed call. A worker may feed a loop and make none."""
        if self.recorder.locator is not None and self.recorder.locator.sampler is not None:
            self._keeps_samples = True
            self.recorder.as_own_time(self.flush)

    def leave(self) -> None:
        """Write the journal for the last time."""
        self._has_left = True
        self.flush(is_last=True)
        self.recorder.publisher = None

    def hand_over(self, form_costs_ns: dict[str, int]) -> tuple[bytes, bytes, bytes]:
        """This process's journal, rows and samples as they are now, whether or not it has files."""
        recorder, locator = self.recorder, self.recorder.locator
        with recorder.lock:
            unfinished = recorder.catch_up()
            heading = self._heading(unfinished, has_ended=True)
            heading.run.shards[0].set_costs(form_costs_ns)
            open_times, samples = None, b""
            if locator is not None:
                locator.add_file_facts()
                open_times, samples = locator.open_times(), locator.sums()
            journal = whole_journal(recorder.recording, UnderWay(unfinished, open_times), heading)
            return journal, recorder.recording.pages.copy(), samples

    def forked(self) -> Store:
        """The store for a child that was just forked from this process."""
        return Store(self.recorder, self.launch.forked(), self._settings)

    def _can_afford_a_copy(self) -> bool:
        """Nobody waits for the first process's calls. So where copying them is slow, it is not done after each."""
        if time.monotonic() >= self._copies_paid_at - _COPY_CREDIT_S:
            return True
        self.recorder.has_news = True
        if self._is_behind:
            return False
        self._is_behind = True  # the heading says so from now on, so it is written once more
        return True

    def _new_chunk(self, rows: RowsFile) -> memoryview:
        is_first_chunk = rows is self._rows and not rows.has_chunks
        if is_first_chunk and rows.path is None and not self._is_busy:
            self._while_busy(self._open)
        chunk = rows.new_chunk()
        if is_first_chunk:
            self._watch_for_resets()
        return chunk

    def _watch_for_resets(self) -> None:
        """Without a mapped flag that another process can set, we must look before every outermost call."""
        if self._rows.has_chunks:
            self._watch_flag(self._rows.mapped_start or bytearray(8))
            self._flag[8 * RESET_WORD] = bool(self.launch.ancestors)

    def _watch_flag(self, memory: memoryview | bytearray) -> None:
        self._flag = memoryview(memory).cast("B")
        self.recorder.share_memory(memory)

    def _revision(self) -> tuple[object, ...]:
        """This changes whenever the journal has something to add that cannot wait."""
        recorder = self.recorder
        state = recorder.note_count, recorder.peak_concurrency, recorder.probe_results, self._settings()
        recording = recorder.recording
        return recording, recording.revision, len(recording.facts), *state

    def _write(self, unfinished: Unfinished | None, is_last: bool = False) -> None:
        with self.recorder.lock:
            if self._is_busy:  # a signal handler or a finalizer has come in between
                self.recorder.has_news = True
            elif self._journal is not None or self._rows.has_chunks or self._keeps_samples:
                self._unfinished = unfinished or self._unfinished
                self._while_busy(partial(self._write_files, unfinished, is_last))

    def _write_files(self, unfinished: Unfinished | None, is_last: bool) -> None:
        recorder, locator = self.recorder, self.recorder.locator
        if locator is not None:
            locator.add_file_facts()
        self._writes += 1
        self._next_write_at = time.monotonic() + _WRITE_EVERY_S
        self._revision_written = self._revision()
        left_out = self._unfinished.running_left_out if self._has_left else 0
        running = self._unfinished.running_counted, left_out
        revision = recorder.recording, *self._revision_written[3:]  # the heading has no paths or facts
        state = revision, running, self._has_left, dict(recorder.targets), get_inference_operations(), self._is_behind
        open_times = locator.open_times() if locator is not None and is_last else None
        heading = partial(self._heading, self._unfinished, self._has_left)

        def write() -> None:
            assert self._journal
            self._rows.save()
            self._journal.write(recorder.recording, UnderWay(unfinished, open_times), state, heading)
            if is_last and locator is not None and locator.sampler is not None:
                locator.sampler.save()

        if self._journal is not None and self._rows.path is not None:
            with ignoring(OSError):
                if self._rows.is_whole():
                    return write()
            self._journal = self._live = None
        self._open(then=write)

    def _while_busy(self, job: Callable[[], None]) -> None:
        try:
            self._is_busy = True
            job()
        except Exception as error:
            stderr.warn_of_fault("write the journal", error)
        finally:
            self._is_busy = False

    def _open(self, then: Callable[[], None] = lambda: None) -> None:
        """Make the rows file, and the journal if there is none, in the first live folder that takes them."""
        if time.monotonic() < self._retry_at:
            return
        candidates = self.live_folders[:1] if self.launch.is_first else self.live_folders
        for live in candidates:
            try:
                if live is not self._live:
                    self._join(live)
                    self._journal = Journal(live.journal_path(self.launch.me, self.recorder.shard_id))
                    self._live, self._resets_seen = live, self._resets(live)
                assert self._journal
                self._rows.create(self._journal.path.with_suffix(".rows"))
                self._watch_for_resets()
                if (locator := self.recorder.locator) is not None and locator.sampler is not None:
                    locator.sampler.save_to(os.fsencode(self._journal.path.with_suffix(".samples")), self._rows.id)
                return then()
            except OSError as error:
                raise_if_interrupt(error)
                self._journal = self._live = None
                problem = error
        self._retry_at = time.monotonic() + _RETRY_S
        # The process that reports will say so, once for all.
        if self.launch.is_first or not any(live.mark_loss(self.launch.me) for live in self.live_folders):
            stderr.warn(f"could not write to {live.path.parent.parent}: {problem}", topic=DISK_TOPIC)

    def _join(self, live: LiveFolder) -> None:
        is_new = not live.path.exists()
        live.create()
        with ignoring(OSError, ValueError):
            if is_new and not self.launch.is_first and self.launch.output_dir is not None:
                live.resume_from(self.launch.output_dir)
        with ignoring(OSError, ValueError):
            live.remove_earlier_launches(self.launch.job)
            live.sum_ended()
            if self.launch.first_is_untimed:
                start_stand_in(self.launch, live)

    def _resets(self, live: LiveFolder) -> dict[str, int]:
        return {ancestor: live.last_reset(ancestor) for ancestor in self.launch.ancestors}

    def _heading(self, unfinished: Unfinished, has_ended: bool) -> JournalHeading:
        shard = self.describe(self.recorder.describe_shard(unfinished))
        if not has_ended:  # they will have ended by the time that this is read
            shard.running_left_out = 0
        settings = replace(self._settings(), inference_operations=get_inference_operations(), shards=[shard])
        if not self.launch.is_first:
            settings.warming_up = False
        is_exact = not shard.running_counted and not self._is_behind
        return JournalHeading(settings, self._resets_seen or {}, self._rows.id, may_lag=not (has_ended or is_exact))
