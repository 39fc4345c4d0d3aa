"""One recorder: the state that the hot path works on, and snapshots of it."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import RLock
from typing import Any, Protocol
from weakref import WeakValueDictionary

from pipeinstr.config import Config
from pipeinstr.model.run import INTERRUPTED, MEASURED, TRACED, Probes, Shard
from pipeinstr.model.tree import Node
from pipeinstr.record.drafts import Sampler
from pipeinstr.record.hot import FOLD_AFTER
from pipeinstr.record.ledger import Ledger
from pipeinstr.record.native import native, share
from pipeinstr.record.schedule import UNRECORDED, Schedule
from pipeinstr.record.span import Call, Operation, Span, call_of
from pipeinstr.record.tally import NEVER
from pipeinstr.stderr import warn_of_fault

GLOBAL_TOKEN = "global"
_MAX_NOTES = 50
_ABSORB_AFTER_SPANS = 4096
# A running call counts once it is this old, so that a long one is not invisible.
_LONG_CALL_NS = 2_000_000_000

recorders: WeakValueDictionary[str, Recorder] = WeakValueDictionary()


class Follower(Protocol):
    """Keeps a copy of the ledger elsewhere. It is called with the recorder's lock held."""

    def before_fold(self) -> None: ...

    def after_fold(self, absorbing: bool) -> None:
        """If `absorbing`, this is the last chance to take the ledger's changes."""


class Watcher(Protocol):
    """Measures more than host time. It is told of every call while `watching`, and else of one now and then."""

    def enter(self, span: Span) -> None: ...

    def leave(self, span: Span, now: int) -> int:
        """Returns the call's end, which is later than `now` if it waited for a device."""

    def before_report(self, final: bool) -> None: ...

    def after_reset(self) -> None: ...

    def after_fork(self) -> None: ...


class Recorder:
    # What the compiled recorder reads.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "clock",
        "current",
        "ended",
        "fold_after",
        "paused",
        "peak_concurrency",
        "running",
        "usual_phase",
        "watch_at",
        "watching",
    )

    watcher: Watcher  # set by the recorder's owner, before any call
    ledger: Ledger
    follower: Follower | None
    _folding: bool

    def __init__(self, config: Config, clock: Callable[[], int] | None = None, token: str | None = None) -> None:
        self.config = config
        self.clock = clock or time.perf_counter_ns
        self.paused = False
        self.current: ContextVar[Span | None] = (
            native.Current() if native else ContextVar("pipeinstr.span", default=None)
        )
        self.usual_phase = None if config.warmup or config.iters else MEASURED
        self.running: list[Span] = []  # outermost spans
        self.ended: list[Span] = []
        self.fold_after = FOLD_AFTER
        self.compiled: dict[str, None] = {}  # names of operations that torch traced
        self.targets: dict[str, str] = {}  # what became of each of INFER_BENCHMARK_TARGETS
        self.warming_up = False
        self.watching = False
        self.watch_at = NEVER  # the watcher sees the next call that ends after this time
        self.token = token or os.urandom(8).hex()
        reading = self.clock()
        if not isinstance(reading, int):
            raise TypeError(f"clock must return integer nanoseconds, not {reading!r}")
        self._epoch_ns = time.time_ns() - reading
        self._start_shard()
        recorders[self.token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return find_recorder, (self.token,)

    def note(self, sentence: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[sentence] = None

    def notes(self) -> list[str]:
        notes = list(self._notes)
        if UNRECORDED in self.ledger.trees and self.ledger.trees[UNRECORDED].tallies:
            notes.append(
                "INFER_BENCHMARK_ITERS measures only the first call, so later ones are left out. Unset it to see them."
            )
        if self.compiled:
            recorded = {op.name for tree in self.ledger.recorded_trees().values() for op in tree.latest}
            if unseen := [name for name in list(self.compiled) if name not in recorded]:
                notes.append(
                    f"Compiled away by torch, so nothing was recorded for: {', '.join(unseen)}. "
                    "Time the compiled model from outside, as in benchmark.timeit(torch.compile(model))."
                )
        return notes

    def add_figures(self, span: Span, figures: Node) -> None:
        """Add to a span's path, now or once the span is folded."""
        self._late_figures.append((span, figures))

    def abandon(self, call: Call) -> None:
        """End a call that is between two of its spans."""
        call.finished = True
        self._abandoned.append(call)

    def fold(self, *running: Span, absorb: bool = False) -> None:
        """Fold all that has ended, and the given outermost spans as far as they have come."""
        with self.lock:
            if self._folding:
                return
            try:
                self._folding = True
                if self.follower is not None:
                    self.follower.before_fold()
                ledger, ended = self.ledger, self.ended[:]
                del self.ended[: len(ended)]
                ledger.fold([*ended, *running])
                while self._abandoned:
                    ledger.open_calls.close_if_complete(self._abandoned.pop())
                self._add_late_figures()
                absorb = absorb or ledger.unabsorbed >= _ABSORB_AFTER_SPANS
                if self.follower is not None:
                    self.follower.after_fold(absorb)
                if absorb:
                    ledger.absorb()
            except Exception as error:
                warn_of_fault("record some calls", error)
                self.note(f"Some calls were lost to a {type(error).__name__} inside pipeinstr. Please report it.")
            finally:
                self._folding = False

    @contextmanager
    def caught_up(self) -> Iterator[tuple[int, int]]:
        """Fold all that a report should hold, and keep the ledger still.

        Gives how many running calls that counts, and how many it leaves out.
        """
        with self.lock:
            self.fold()
            running = [root for root in self.running[:] if root.phase != UNRECORDED]
            counted = [root for root in running if self._counts_already(root)]
            self.fold(*counted, absorb=True)
            was_folding, self._folding = self._folding, True
            try:
                yield len(counted), len(running) - len(counted)
            finally:
                self._folding = was_folding

    def reset(self) -> None:
        self.watcher.after_reset()
        with self.lock:
            running = self.running[:]
            self.fold(*running)
            for root in running:
                if root.phase in (MEASURED, TRACED):
                    root.phase = INTERRUPTED
            self.discard_ledger()
            self.schedule.allow_repeats_again()

    def discard_ledger(self) -> None:
        """Forget what is folded. The lock must be held."""
        for call in self.ledger.open_calls:
            call.forget_figures()
        self.ledger = Ledger(self.clock, self._epoch_ns, self.sampler)
        self.peak_concurrency = len(self.running)
        self._notes.clear()

    def snapshot(self) -> Shard:
        with self.caught_up() as (counted, left_out):
            return Shard(
                self.sampler.shard_id,
                time.time_ns(),
                peak_concurrency=self.peak_concurrency,
                running_counted=counted,
                running_left_out=left_out,
                notes=self.notes(),
                targets=dict(self.targets),
                probes=self.probes,
                trees=self.ledger.to_trees(),
            )

    def latest_calls(self) -> dict[Operation, list[int]]:
        with self.caught_up():
            trees = self.ledger.trees
            tree = trees[MEASURED] if trees[MEASURED].tallies else trees[INTERRUPTED]
            latest = {op: deque(durations, durations.maxlen) for op, durations in tree.latest.items()}
            for call in self.ledger.open_calls:
                if call.is_stream and call.home is not None and call.home.tree is tree and call.home is not tree.sink:
                    latest[call.home.op].append(call.elapsed)
            return {op: list(durations) for op, durations in latest.items() if durations}

    def start_afresh_in_child(self) -> None:
        """After a fork, the calls that are running or recorded are the parent's to report."""
        self.lock = RLock()
        self.follower = None
        self._folding = False
        self.fold(*self.running)
        for root in self.running:
            for span in (root, *root.log):
                span.end = span.start
                call_of(span).finished = True
        self.running.clear()
        self.discard_ledger()
        self.compiled.clear()
        self._start_shard()
        self.watcher.after_fork()

    def _add_late_figures(self) -> None:
        for _ in range(len(self._late_figures)):
            span, figures = late = self._late_figures.popleft()
            if hasattr(span, "tally"):
                span.tally.recent().add_figures(figures)
            else:
                self._late_figures.append(late)

    def _start_shard(self) -> None:
        self.probes = Probes()
        self._late_figures: deque[tuple[Span, Node]] = deque()
        self.schedule = Schedule(self.config.warmup, self.config.iters)
        self.sampler = Sampler(os.urandom(6).hex())
        self.ledger = Ledger(self.clock, self._epoch_ns, self.sampler)
        self.follower = None
        self.peak_concurrency = 0
        # Re-entrant, with a flag, because a finalizer or signal handler may run timed code during a fold.
        self.lock = RLock()
        self._folding = False
        self._abandoned: list[Call] = []
        self._notes: dict[str, None] = {}

    def _counts_already(self, outermost: Span) -> bool:
        """Whether a running call goes into a report. Half a call skews the averages, so most do not."""
        tally = self.ledger.trees[outermost.phase or MEASURED].top.children.get(outermost.op)
        return (
            tally is None
            or (outermost.call is not None and outermost.call.last_folded is outermost)
            or self.clock() - outermost.start >= _LONG_CALL_NS
        )


share(Recorder=Recorder)


def find_recorder(token: str) -> Recorder:
    """The recorder that was pickled, or its counterpart in this process."""
    recorder = recorders.get(token)
    if recorder is None:  # nothing here could report it
        recorder = Recorder(Config())
        recorder.paused = True
    return recorder
