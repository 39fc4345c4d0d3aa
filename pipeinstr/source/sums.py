"""Reads a sampler's sums. sampling/tally.py gives their format."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from pipeinstr.model.frames import Frame, Frames
from pipeinstr.model.stacks import earliest


@dataclass(slots=True)
class Weight:
    samples: int = 0
    time_ns: int = 0
    waiting_ns: int = 0
    known_ns: int = 0  # the part of the time for which it is known whether the thread waited
    beside_ns: int = 0  # the part of the waiting in which native threads were at work
    rank: int | None = None  # stacks are numbered in the order in which they were first seen

    def add(self, other: Weight) -> None:
        self.samples += other.samples
        self.time_ns += other.time_ns
        self.waiting_ns += other.waiting_ns
        self.known_ns += other.known_ns
        self.rank = earliest(self.rank, other.rank)

    @property
    def waiting(self) -> float | None:
        return self.waiting_ns / self.known_ns if self.known_ns else None


class Sum(NamedTuple):
    frames: Frames
    is_awaiting: bool  # a coroutine that was not running
    weight: Weight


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

    sums: dict[int, list[Sum]] = defaultdict(list)
    for at in range(0, len(numbers), 8):
        bucket, stack, is_awaiting, samples, time, waiting, known, beside = numbers[at : at + 8]
        sums[bucket].append(
            Sum(stack_of(stack), bool(is_awaiting), Weight(samples, time, waiting, known, beside, stack or None))
        )
    return dict(sums)
