"""Follows one thread or task through its outermost calls, and sorts its samples into the gaps between them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from pipeinstr.model.stacks import NONE, TASK, CallSite, Gap, Seen, Stack


@dataclass(slots=True)
class Weight:
    samples: int = 0
    time_ns: int = 0
    waiting_ns: int = 0
    known_ns: int = 0  # the part of the time for which it is known whether the thread waited

    def add(self, time_ns: int, waiting: bool | None) -> None:
        self.samples += 1
        self.time_ns += time_ns
        if waiting is not None:
            self.known_ns += time_ns
            self.waiting_ns += waiting * time_ns

    def merge(self, other: Weight) -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def waiting(self) -> float | None:
        return self.waiting_ns / self.known_ns if self.known_ns else None


class Kept:
    """A stack that is hashed by identity, which is many times quicker."""

    __slots__ = ("stack",)

    def __init__(self, stack: Stack) -> None:
        self.stack = stack


class Weights(dict[Kept, Weight]):
    def __missing__(self, stack: Kept) -> Weight:
        weight = self[stack] = Weight()
        return weight

    def take_from(self, other: Weights) -> None:
        for stack, weight in other.items():
            self[stack].merge(weight)

    def as_seen(self) -> list[Seen]:
        return [Seen(kept.stack, weight.samples, weight.time_ns, weight.waiting) for kept, weight in self.items()]


@dataclass(slots=True)
class LiveSite:
    number: int
    record: CallSite
    loop: object  # the outermost loop that it is in, if any
    inside: Weight = field(default_factory=Weight)


@dataclass(slots=True)
class LiveGap:
    count: int = 0
    total_ns: int = 0
    unmeasured_ns: int = 0  # where an end was not known, the samples' own time stands in
    running: Weights = field(default_factory=Weights)
    awaiting: Weights = field(default_factory=Weights)  # where a task was found while it was not running

    def as_gap(self, key: tuple[Any, ...]) -> Gap:
        where, before, after, was_measured, is_measured, survivor, resumes = key
        seen, total = self.running.as_seen(), self.total_ns + self.unmeasured_ns
        if where == TASK:  # whatever time it was not running, it was waiting
            waited = max(total - sum(one.time_ns for one in seen), 0)
            looks = sum(weight.samples for weight in self.awaiting.values())
            seen += [Seen(k.stack, w.samples, waited * w.samples // looks, 1.0) for k, w in self.awaiting.items()]
            seen += [] if looks else [Seen((), 0, waited, 1.0)]
        return Gap(where, [before, after], [was_measured, is_measured], survivor, resumes, self.count, total, seen)


class Timeline:
    """The program's thread notes its calls here. The background thread sorts the samples in, a moment later."""

    def __init__(self, where: str, start_ns: int | None) -> None:
        self.where = where
        self.task: Any = None  # a weak reference
        self.last_site, self.was_measured = NONE, True
        self.last_end = start_ns
        self.last_starts: dict[int, int] = {}  # by site
        self.call: tuple[object, LiveSite | None, int, bool] | None = None  # its span, site, survivor and `resumes`
        self.call_began = 0
        self.ended_at: int | None = None
        self.seen_at = 0
        self.open = LiveGap()  # the samples since the last call that was sorted in
        self.calls: deque[tuple[int, int, LiveGap, bool, LiveSite | None]] = deque()  # ended, and not yet sorted in

    def sort_in(self, until: int) -> LiveSite | bool | None:
        """Close the gaps that ended by `until`. Returns False if that time is in a gap, and else the call's site."""
        while self.calls:
            start, end, gap, has_start, site = self.calls[0]
            if until < start:
                return False
            self._close(gap, has_start)
            if until < end:
                return site
            self.calls.popleft()
        call = self.call
        return call[1] if call is not None and until >= self.call_began else False

    def last_gap(self, now: int | None) -> tuple[tuple[Any, ...], LiveGap]:
        """What has come since the last call. `now` is None where its end is not known."""
        gap, end = LiveGap(1), self.call_began if self.call is not None else now
        gap.running.take_from(self.open.running)
        gap.awaiting.take_from(self.open.awaiting)
        if end is None or self.last_end is None:
            gap.unmeasured_ns = sum(weight.time_ns for weight in gap.running.values())
        else:
            gap.total_ns = max(end - self.last_end, 0)
        return (self.where, self.last_site, NONE, self.was_measured, True, NONE, False), gap

    def _close(self, gap: LiveGap, has_start: bool) -> None:
        if self.open.running or self.open.awaiting:
            closed, self.open = self.open, LiveGap()
            gap.running.take_from(closed.running)
            gap.awaiting.take_from(closed.awaiting)
            if not has_start:
                gap.unmeasured_ns += sum(weight.time_ns for weight in closed.running.values())
