"""Decides whether an outermost call is warm-up, measured or unrecorded."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import count

from pipeinstr.model.run import MEASURED, WARMUP
from pipeinstr.model.tree import MAX_PATHS
from pipeinstr.record.span import Operation, Span

UNRECORDED = "unrecorded"


class Schedule:
    def __init__(self, warmup: int, iters: int) -> None:
        self.warmup = warmup
        self.iters = iters
        self._call_numbers: dict[Operation | None, Iterator[int]] = {}
        self._repeated: dict[Operation, object] = {}
        # Per context, so that a concurrent call is not mistaken for one of the repeats.
        self._announced: ContextVar[tuple[Operation, str] | None] = ContextVar("pipeinstr.repeat", default=None)

    def phase_of(self, span: Span) -> str:
        """The phase of an outermost span. A generator keeps the one that it began in."""
        call = span.call
        if call is None:
            return self._phase_of_next(span.op)
        call.phase = call.phase or self._phase_of_next(span.op)
        return call.phase

    def _phase_of_next(self, op: Operation) -> str:
        if op in self._repeated:
            announced = self._announced.get()
            self._announced.set(None)
            return announced[1] if announced is not None and announced[0] is op else UNRECORDED
        numbers = self._call_numbers
        key = op if op in numbers or len(numbers) < MAX_PATHS else None
        return WARMUP if next(numbers.setdefault(key, count())) < self.warmup else MEASURED

    def claim_repeats(self, op: Operation) -> bool:
        """True for the one call of `op` that is to be repeated."""
        claim = object()
        return op not in self._call_numbers and self._repeated.setdefault(op, claim) is claim

    def allow_repeats_again(self) -> None:
        self._repeated.clear()

    def was_repeated(self, op: Operation) -> bool:
        return op in self._repeated

    def announce_repeat(self, op: Operation, number: int) -> None:
        self._announced.set((op, WARMUP if number < self.warmup else MEASURED))
