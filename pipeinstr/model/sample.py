"""Whole iterations: a bounded uniform sample, the slowest few, and cold first calls."""

from __future__ import annotations

from array import array
from bisect import bisect, insort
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
MAX_EVENTS = 400  # of an iteration's calls, the longest are kept
_THINNED_SIZE = 5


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
    left_out: int = 0  # the calls that the timeline lacks, none of them longer than any that it has

    def own_ns(self) -> dict[int, int]:
        return dict(zip(self.own[::2], self.own[1::2], strict=True))

    def timeline(self) -> list[Event]:
        return [Event(*self.events[at : at + EVENT_FIELDS]) for at in range(0, len(self.events), EVENT_FIELDS)]


_by_key = attrgetter("key")


def _slowest_first(iteration: Iteration) -> int:
    return -iteration.duration_ns


def _without_timeline(iteration: Iteration) -> Iteration:
    return iteration._replace(events=array("q"), left_out=0)


@dataclass(slots=True)
class Sample:
    uniform: list[Iteration] = field(default_factory=list)  # by key; only the first few have timelines
    slowest: list[Iteration] = field(default_factory=list)  # slowest first, without cold ones
    cold: list[Iteration] = field(default_factory=list)  # slowest first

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

    @property
    def timeline_bar(self) -> int:
        """An iteration with a key below this is kept with its timeline."""
        return self.uniform[TIMELINES_KEPT - 1].key if len(self.uniform) >= TIMELINES_KEPT else 1 << KEY_BITS

    def copy(self) -> Sample:
        return Sample(self.uniform[:], self.slowest[:], self.cold[:])

    def thin(self) -> int:
        """Keep a few iterations only, the slowest among them, without timelines. Returns the lowest key dropped."""
        dropped = self.uniform[_THINNED_SIZE].key if len(self.uniform) > _THINNED_SIZE else 1 << KEY_BITS
        self.uniform = list(map(_without_timeline, self.uniform[:_THINNED_SIZE]))
        self.slowest, self.cold = (list(map(_without_timeline, kept[:1])) for kept in (self.slowest, self.cold))
        return dropped

    def add(self, iteration: Iteration, key_limit: int = 1 << KEY_BITS) -> None:
        uniform = self.uniform
        if iteration.key < key_limit and iteration.key < self.key_bar:
            at = bisect(uniform, iteration.key, key=_by_key)
            uniform.insert(at, iteration)
            del uniform[SAMPLE_SIZE:]
            at = max(at, TIMELINES_KEPT)  # the one that has just fallen behind the few, if any
            if at < len(uniform) and uniform[at].events:
                uniform[at] = _without_timeline(uniform[at])
        if iteration.cold:
            insort(self.cold, iteration, key=_slowest_first)
            del self.cold[COLD_KEPT:]
        elif iteration.duration_ns > self.slow_bar:
            insort(self.slowest, iteration, key=_slowest_first)
            del self.slowest[SLOWEST_KEPT:]

    def merge(self, other: Sample) -> None:
        self.uniform = sorted(self.uniform + other.uniform, key=_by_key)[:SAMPLE_SIZE]
        self.slowest = sorted(self.slowest + other.slowest, key=_slowest_first)[:SLOWEST_KEPT]
        self.cold = sorted(self.cold + other.cold, key=_slowest_first)[:COLD_KEPT]
