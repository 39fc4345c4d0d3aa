"""Decides whether an outermost call is warm-up, measured or unrecorded."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from pipeinstr.model.run import MEASURED, WARMUP
from pipeinstr.model.tree import MAX_PATHS
from pipeinstr.record.core import Variable
from pipeinstr.record.paths import Operation

UNRECORDED = "unrecorded"


class Schedule:
    def __init__(self, warmup: int, iters: int) -> None:
        self.warmup = warmup
        self.iters = iters
        self._call_numbers: dict[object, Iterator[int]] = {}
        self._repeated: dict[Operation, object] = {}
        self._announced = Variable()  # per context, so that a concurrent call is not mistaken for one of the repeats

    def phase_of_next(self, op: Operation, loop: object = None) -> str:
        """Each loop has warm-up calls of its own, so that all its steps warm up in the same passes."""
        if op in self._repeated:
            announced: tuple[Operation, str] | None = self._announced.get()
            self._announced.set(None)
            return announced[1] if announced is not None and announced[0] is op else UNRECORDED
        numbers = self._call_numbers
        key: object = op if loop is None else (op, loop)
        key = key if key in numbers or len(numbers) < MAX_PATHS else None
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
