"""Whole iterations: a bounded uniform sample, the slowest few, and cold first calls."""

from __future__ import annotations

from array import array
from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

SAMPLE_SIZE = 1000
TIMELINES_KEPT = 20
SLOWEST_KEPT = 10
COLD_KEPT = 8
KEY_BITS = 48
EVENT_FIELDS = 4
MAX_EVENTS = 400


class Event(NamedTuple):
    node: int
    offset_ns: int  # from the iteration's start
    duration_ns: int
    thread: int


class Iteration(NamedTuple):
    """The sample is the iterations with the lowest random keys, which stays uniform when samples are merged."""

    key: int
    shard: str
    start_ns: int  # Unix time
    duration_ns: int
    cold: bool  # the process's first call
    own: array[int]  # node id, self time, node id, ...
    events: array[int]  # Event after Event; empty unless the timeline is kept

    def own_ns(self) -> dict[int, int]:
        return dict(zip(self.own[::2], self.own[1::2], strict=True))

    def timeline(self) -> list[Event]:
        return [Event(*self.events[at : at + EVENT_FIELDS]) for at in range(0, len(self.events), EVENT_FIELDS)]


_by_key = attrgetter("key")


@dataclass(slots=True)
class Sample:
    uniform: list[Iteration] = field(default_factory=list)  # by key; only the first few have timelines
    slowest: list[Iteration] = field(default_factory=list)  # slowest first, without cold ones
    cold: list[Iteration] = field(default_factory=list)

    def __iter__(self) -> Iterator[Iteration]:
        """Each kept iteration once, with its timeline if any copy has it."""
        return iter({(it.shard, it.key): it for it in (*self.uniform, *self.slowest, *self.cold)}.values())

    @property
    def key_bar(self) -> int:
        """An iteration with a key below this is kept."""
        return self.uniform[-1].key if len(self.uniform) >= SAMPLE_SIZE else 1 << KEY_BITS

    @property
    def slow_bar(self) -> int:
        """An iteration that takes longer than this is kept."""
        return self.slowest[-1].duration_ns if len(self.slowest) >= SLOWEST_KEPT else -1

    def keeps_timeline(self, key: int, duration_ns: int) -> bool:
        few = len(self.uniform) < TIMELINES_KEPT
        return few or key < self.uniform[TIMELINES_KEPT - 1].key or duration_ns > self.slow_bar

    def add(self, iteration: Iteration) -> None:
        if iteration.key < self.key_bar:
            insort(self.uniform, iteration, key=_by_key)
            del self.uniform[SAMPLE_SIZE:]
            for at in range(TIMELINES_KEPT, len(self.uniform)) if iteration.events else ():
                if self.uniform[at].events:
                    self.uniform[at] = self.uniform[at]._replace(events=array("q"))
        if iteration.cold:
            if len(self.cold) < COLD_KEPT:
                self.cold.append(iteration)
        elif iteration.duration_ns > self.slow_bar:
            insort(self.slowest, iteration, key=lambda it: -it.duration_ns)
            del self.slowest[SLOWEST_KEPT:]

    def merge(self, other: Sample) -> None:
        self.uniform = sorted(self.uniform + other.uniform, key=_by_key)[:SAMPLE_SIZE]
        self.slowest = sorted(self.slowest + other.slowest, key=lambda it: -it.duration_ns)[:SLOWEST_KEPT]
        self.cold = (self.cold + other.cold)[:COLD_KEPT]
