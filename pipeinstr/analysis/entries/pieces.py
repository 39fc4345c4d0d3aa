"""The account's unit: the part of a measured time that one stack stands for.

All of a process's time is in such pieces or in timed calls. Loops, steps and stages are labels on them, so a rule that
does not fit a program costs it a label, and never time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeinstr.model.stacks import ENOUGH_SAMPLES, OWN, PeriodTime, Place, Stack, StackSamples


class StackTime(NamedTuple):
    stack: Stack
    time_ns: float
    samples: int
    waiting: float | None
    handed_from: int | None = None  # as for the samples
    follows: bool | None = None
    rank: int | None = None
    over_time: Sequence[PeriodTime] = ()  # as sampled, however `time_ns` is scaled
    hidden_ns: float = 0  # left out of time_ns, since a device was running earlier work
    # Labels, which only a loop's pieces get:
    is_around: bool = False  # it is in a loop around the entry point
    is_first: bool = False  # it may be in the first pass
    is_in_job: bool = False  # it ran on a pool's thread, which the loop waited for
    after_site: int | None = None  # that of the latest call in its pass, or NONE before the first. None if unknown
    side: str | None = None  # the stage that this gives it
    is_seen_first: bool | None = None  # before the model's first call

    @property
    def is_ours(self) -> bool:
        return bool(self.stack) and self.stack[-1].function == OWN

    @property
    def busy_ns(self) -> float:
        return self.time_ns * (1 - (self.waiting or 0))


def scaled(seen: Iterable[StackSamples], total_ns: float) -> list[StackTime]:
    """Samples say only how a measured time splits."""
    seen = list(seen)
    scale = total_ns / (sum(one.time_ns for one in seen) or 1)
    pieces = []
    for one in seen:
        as_sampled = one.samples, one.waiting, one.handed_from, one.follows, one.rank, one.over_time
        pieces.append(StackTime(one.stack, one.time_ns * scale, *as_sampled))
    return pieces


def time_of(pieces: Iterable[StackTime]) -> float:
    return sum(piece.time_ns for piece in pieces)


def has_enough_samples(pieces: Iterable[StackTime]) -> bool:
    return sum(piece.samples for piece in pieces) >= ENOUGH_SAMPLES


def waiting_part(pieces: Iterable[StackTime]) -> float | None:
    known = [piece for piece in pieces if piece.waiting is not None]
    total = time_of(known)
    if not total:
        return None
    return min(sum(piece.time_ns * (piece.waiting or 0) for piece in known) / total, 1)


def your_depths(stack: Stack) -> list[int]:
    return [depth for depth, place in enumerate(stack) if place.is_yours]


def your_places(stack: Stack) -> Stack:
    return tuple([place for place in stack if place.is_yours])


def last_of_yours(stack: Stack) -> Place | None:
    return next((place for place in reversed(stack) if place.is_yours), None)


def last_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def short_name(place: Place) -> str:
    """Its function's qualified name, without the functions that it is defined in."""
    return place.function.rpartition("<locals>.")[2]
