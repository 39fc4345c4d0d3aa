"""One recorder: the state that the hot path works on, and snapshots of it."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

from pipeinstr.config import Config
from pipeinstr.model.run import INTERRUPTED, MEASURED, Shard
from pipeinstr.model.tree import Node, descend
from pipeinstr.record.hot import FOLD_AFTER
from pipeinstr.record.ledger import Ledger
from pipeinstr.record.schedule import UNRECORDED, Schedule
from pipeinstr.record.span import Call, Operation, Span
from pipeinstr.stderr import warn_of_fault

GLOBAL_TOKEN = "global"
_MAX_NOTES = 50
# A running call counts once it is this old, so that a long one is not invisible.
_LONG_CALL_NS = 2_000_000_000

_recorders: WeakValueDictionary[str, Recorder] = WeakValueDictionary()


class Recorder:
    def __init__(self, config: Config, clock: Callable[[], int] | None = None, token: str | None = None) -> None:
        self.config = config
        self.clock = clock or time.perf_counter_ns
        self.paused = False
        self.current: ContextVar[Span | None] = ContextVar("pipeinstr.span", default=None)
        self.schedule = Schedule(config.warmup, config.iters)
        self.usual_phase = None if config.warmup or config.iters else MEASURED
        self.running: list[Span] = []  # outermost spans
        self.ended: list[Span] = []
        self.fold_after = FOLD_AFTER
        self.compiled: dict[str, None] = {}  # names of operations that torch traced
        self.counter_lock = RLock()

        self.token = token or os.urandom(8).hex()
        _recorders[self.token] = self
        self._ledger = Ledger(self.clock)
        self._abandoned: list[Call] = []
        self._notes: dict[str, None] = {}
        # Re-entrant, with a flag, because a finalizer or signal handler may run timed code during a fold.
        self._lock = RLock()
        self._folding = False

    def __reduce__(self) -> tuple[Any, ...]:
        return find_recorder, (self.token,)

    def note(self, sentence: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[sentence] = None

    def abandon(self, call: Call) -> None:
        """End a call that is between two of its spans."""
        call.finished = True
        self._abandoned.append(call)

    def fold(self, *running: Span) -> None:
        """Fold all that has ended, and the given outermost spans as far as they have come."""
        with self._lock:
            if self._folding:
                return
            try:
                self._folding = True
                ended = self.ended[:]
                del self.ended[: len(ended)]
                self._ledger.fold([*ended, *running])
                while self._abandoned:
                    self._ledger.open_calls.count_if_complete(self._abandoned.pop())
            except Exception as error:
                warn_of_fault("record some calls", error)
                self.note(f"Some calls were lost to a {type(error).__name__} inside pipeinstr. Please report it.")
            finally:
                self._folding = False

    def reset(self) -> None:
        with self._lock:
            running = self.running[:]
            self.fold(*running)
            for call in self._ledger.open_calls:
                call.forget_figures()
            for root in running:
                if root.phase == MEASURED:
                    root.phase = INTERRUPTED
            self._ledger = Ledger(self.clock)
            self._notes.clear()

    def revision(self) -> int:
        """A number that is 0 after a reset, and grows whenever something is recorded."""
        with self._lock:
            self._catch_up()
            return self._ledger.calls_recorded()

    def snapshot(self) -> Shard:
        with self._lock:
            counted, left_out = self._catch_up()
            trees = self._copy_trees()
            notes = list(self._notes)
        recorded = {node.name for node in descend(trees.values())}
        unseen = [name for name in list(self.compiled) if name not in recorded]
        if unseen:
            notes.append(
                f"Compiled away by torch, so nothing was recorded for: {', '.join(unseen)}. "
                "Time the compiled model from outside, as in benchmark.timeit(torch.compile(model))."
            )
        return Shard(trees, notes, counted, left_out)

    def latest_calls(self) -> dict[Operation, list[int]]:
        with self._lock:
            self._catch_up()
            tree = self._ledger.trees[MEASURED]
            if not tree.tallies:
                tree = self._ledger.trees[INTERRUPTED]
            latest = {op: deque(durations, durations.maxlen) for op, durations in list(tree.latest.items())}
            for call in self._ledger.open_calls:
                if call.is_stream and call.home is not None and call.home.tree is tree and call.home is not tree.sink:
                    latest[call.home.op].append(call.elapsed)
            return {op: list(durations) for op, durations in latest.items() if durations}

    def _catch_up(self) -> tuple[int, int]:
        """Fold all that a report should hold. Returns how many running calls that counts, and leaves out."""
        self.fold()
        running = [root for root in self.running[:] if root.phase != UNRECORDED]
        counted = [root for root in running if self._counts_already(root)]
        self.fold(*counted)
        return len(counted), len(running) - len(counted)

    def _copy_trees(self) -> dict[str, Node]:
        was_folding, self._folding = self._folding, True
        try:
            return self._ledger.to_trees()
        finally:
            self._folding = was_folding

    def _counts_already(self, outermost: Span) -> bool:
        """Whether a running call goes into a report. Half a call skews the averages, so most do not."""
        tally = self._ledger.trees[outermost.phase or MEASURED].top.children.get(outermost.op)
        return (
            tally is None
            or (outermost.call is not None and outermost.call.last_folded is outermost)
            or self.clock() - outermost.start >= _LONG_CALL_NS
        )


def find_recorder(token: str) -> Recorder:
    """The recorder that was pickled, or its counterpart in this process."""
    if token == GLOBAL_TOKEN:
        __import__("pipeinstr")  # switches the global one on, if the environment says so
    recorder = _recorders.get(token)
    if recorder is None:  # nothing here could report it
        recorder = Recorder(Config(), token=os.urandom(8).hex())
        recorder.paused = True
    return recorder
