"""The kept iterations as calls in time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeinstr.model.sample import Iteration
from pipeinstr.model.tree import Node, walk


class Bar(NamedTuple):
    path: tuple[Node, ...]
    iteration: Iteration
    thread: int
    start_ns: int  # Unix time
    end_ns: int

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    def holds(self, other: Bar) -> bool:
        is_caller = self.iteration is other.iteration and other.path[: len(self.path)] == self.path != other.path
        return is_caller and self.start_ns <= other.start_ns and other.end_ns <= self.end_ns


def bars_of(root: Node, iterations: Iterable[Iteration]) -> list[Bar]:
    paths = {path[-1].id: path for path in walk([root])}
    return [
        Bar(paths[event.node], iteration, event.thread, start, start + event.duration_ns)
        for iteration in iterations
        for event in iteration.timeline()
        if event.node in paths
        for start in [iteration.start_ns + event.offset_ns]
    ]


def largest_paths(bars: Sequence[Bar], most: int) -> set[tuple[Node, ...]]:
    """The paths of one iteration with the most own time, and their callers, which may take them past `most`."""
    own_by_id = bars[0].iteration.own_ns()
    own_ns = Counter({bar.path: own_by_id.get(bar.path[-1].id, 0) for bar in bars})
    paths: set[tuple[Node, ...]] = set()
    for path, _ in own_ns.most_common():
        if len(paths) >= most:
            break
        paths.update(path[:length] for length in range(1, len(path) + 1))
    return paths


def lanes_of(bars: Iterable[Bar]) -> list[list[Bar]]:
    """Split one thread's bars so that in each lane, two either nest as caller and callee or do not overlap."""
    lanes: list[list[Bar]] = []
    stacks: list[list[Bar]] = []
    for bar in sorted(bars, key=lambda bar: (bar.start_ns, len(bar.path))):
        for stack in stacks:
            while stack and stack[-1].end_ns <= bar.start_ns and not stack[-1].holds(bar):
                stack.pop()
        nested = (at for at, stack in enumerate(stacks) if stack and stack[-1].holds(bar))
        lane = next(nested, next((at for at, stack in enumerate(stacks) if not stack), len(stacks)))
        if lane == len(lanes):
            lanes.append([])
            stacks.append([])
        lanes[lane].append(bar)
        stacks[lane].append(bar)
    return lanes
