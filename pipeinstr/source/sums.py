"""Reads a sampler's sums. sampling/tally.py gives their format."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeinstr.model.frames import Frame, Frames
from pipeinstr.model.stacks import PeriodTime, earliest


@dataclass(slots=True)
class Weight:
    samples: int = 0
    time_ns: int = 0
    waiting_ns: int = 0
    known_ns: int = 0  # the part of the time for which it is known whether the thread waited
    beside_ns: int = 0  # the part of the waiting in which native threads were at work
    rank: int | None = None  # stacks are numbered in the order in which they were first seen
    over_time: list[PeriodTime] = field(default_factory=list)  # periods.py fills it

    def add(self, other: Weight) -> None:
        self.samples += other.samples
        self.time_ns += other.time_ns
        self.waiting_ns += other.waiting_ns
        self.known_ns += other.known_ns
        self.rank = earliest(self.rank, other.rank)
        self.over_time += other.over_time

    @property
    def waiting(self) -> float | None:
        return self.waiting_ns / self.known_ns if self.known_ns else None


class Sum(NamedTuple):
    frames: Frames
    is_awaiting: bool  # a coroutine that was not running
    weight: Weight
    stack_over_time: Sequence[PeriodTime] = ()  # in all buckets together, oldest first


def read_sums(data: bytes, recording_id: str | None = None) -> dict[int, list[Sum]]:
    """By bucket. There are none if they are another recording's."""
    document = json.loads(data) if data else None
    if document is None or recording_id not in (None, document["id"]):
        return {}
    frames, pairs, numbers = [Frame(*fields) for fields in document["frames"]], document["stacks"], document["sums"]
    stacks: dict[int, Frames] = {0: ()}

    def stack_of(number: int) -> Frames:
        inner, above = [], number
        while above not in stacks:
            inner.append(frames[pairs[2 * above - 1] - 1])
            above = min(pairs[2 * above - 2], above - 1)
        stacks[number] = stacks[above] + tuple(reversed(inner))
        return stacks[number]

    over_time: dict[int, list[PeriodTime]] = defaultdict(list)
    for start_s, length_s, *times in document.get("periods", ()):
        for key, time_ns in zip(times[::2], times[1::2], strict=True):
            over_time[key].append(PeriodTime(start_s, length_s, time_ns))

    sums: dict[int, list[Sum]] = defaultdict(list)
    for at in range(0, len(numbers), 8):
        bucket, stack, is_awaiting, samples, time, waiting, known, beside = numbers[at : at + 8]
        weight = Weight(samples, time, waiting, known, beside, stack or None)
        sums[bucket].append(Sum(stack_of(stack), bool(is_awaiting), weight, over_time[2 * stack + is_awaiting]))
    return dict(sums)
