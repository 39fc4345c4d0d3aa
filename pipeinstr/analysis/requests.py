"""What a route's own times leave out: the wait before the application, and who holds the event loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pipeinstr.analysis.entries.pieces import StackTime
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.entries.sampled_rows import rows_beside, rows_of_thread
from pipeinstr.model import labels
from pipeinstr.model.run import Run
from pipeinstr.model.stacks import held_prefix
from pipeinstr.model.tree import Node, descend, portable

_ENOUGH_WAITS, _FEW_REQUESTS = 5, 10
_MANY_WAITED, _LONG_WAIT = 0.2, 0.25  # of the requests, and of their own time
_MOST_WAITED, _NEARLY_ALL_WAITED = 0.7, 0.8
_SHORTEST_WAIT_MS = 5
_OFTEN, _SOME_STALLED = 0.2, 0.1  # of the requests


class Arrival(NamedTuple):
    """Means over a route's requests."""

    wait_ns: float
    part_that_waited: float
    is_saturated: bool
    proxy_wait_ns: float | None
    is_stalled: bool  # they often found the event loop held, and by no request's own task

    @property
    def is_always_full(self) -> bool:
        """The queue never emptied, so its length is set by the number of clients or by how long they went on."""
        return self.is_saturated and self.part_that_waited >= _NEARLY_ALL_WAITED


class Holder(NamedTuple):
    """The step of a route that keeps the event loop to itself."""

    name: str
    location: str
    inside: str  # as in "nearly all in time.sleep"
    time_ns: float  # of all the route's steps
    is_yours: bool = True  # or else the user can only make it smaller, not move it

    @property
    def named(self) -> str:
        return f"{self.name} ({portable('', self.location, None)[1]})" if ":" in self.location else self.name


class Blocking(NamedTuple):
    """How often a route held the event loop for long while other requests waited, and for how long in all."""

    times: int
    time_ns: float
    holder: Holder | None


def arrival_of(pipeline: Pipeline) -> Arrival:
    counters = pipeline.entry.counters if pipeline.entry and pipeline.is_request else {}
    measured, waits, stamps = (counters.get(n, 0) for n in (labels.WAITS_MEASURED, labels.WAITS, labels.PROXY_STAMPS))
    wait_ms, part = counters.get(labels.WAIT_MS, 0) / (measured or 1), waits / (measured or 1)
    own_ms = pipeline.end_to_end_ns / pipeline.iters / NS_PER_MS
    is_long = wait_ms >= max(_SHORTEST_WAIT_MS, _LONG_WAIT * own_ms)
    proxy_ns = counters.get(labels.PROXY_WAIT_MS, 0) * NS_PER_MS / stamps if stamps else None
    # By chance alone, 40% of the requests wait at 40% load. These two bounds are both reached at about 70% load.
    is_beyond_chance = part >= _MOST_WAITED or (part >= _MANY_WAITED and wait_ms >= own_ms)
    is_saturated = is_long and waits >= _ENOUGH_WAITS and is_beyond_chance
    is_stalled = counters.get(labels.LOOP_STALLS, 0) >= max(_ENOUGH_WAITS, _SOME_STALLED * measured)
    return Arrival(wait_ms * NS_PER_MS, part, is_saturated, proxy_ns, is_stalled)


def blocking_of(pipeline: Pipeline, run: Run) -> Blocking | None:
    """Once in many requests is a cold start or a busy machine, and does not count.

    Nor do a few times that were not seen in the user's code: those are each worker's first request, or a collection.
    """
    counters = pipeline.entry.counters if pipeline.entry and pipeline.is_request else {}
    times, time_ns = round(counters.get(labels.LOOP_HOLDS, 0)), counters.get(labels.LOOP_HOLD_MS, 0) * NS_PER_MS
    if not times or (times == 1 and pipeline.iters > _FEW_REQUESTS):
        return None
    holder = holder_of(pipeline, run, only_long=True)
    if not (holder and holder.is_yours) and times < max(_OFTEN * pipeline.iters, 2):
        return None
    return Blocking(times, time_ns, holder)


def holder_of(pipeline: Pipeline, run: Run, only_long: bool) -> Holder | None:
    """None without samples."""
    route = pipeline.entry
    if route is None:
        return None
    by_location: dict[str, list[StackTime]] = {}
    for location, piece in _held(route, run, only_long):
        by_location.setdefault(location, []).append(piece)
    if not by_location:
        return None
    location, pieces = max(by_location.items(), key=lambda pair: sum(piece.time_ns for piece in pair[1]))
    total = sum(piece.time_ns for its in by_location.values() for piece in its)
    # A handler's name says no more than its route's, so the step is a line in it.
    steps = (node for handler in route.children for node in descend(handler.children) if node not in pipeline.sampled)
    if (step := next((node for node in steps if node.location == location), None)) is not None:
        return Holder(step.name, location, "", total)
    rows = rows_beside(pieces, ()) if location else rows_of_thread(pieces)
    row = max(rows, key=lambda row: row.time_ns, default=None)
    if row is None:
        return None
    if row.place.is_yours:
        return Holder(row.name, row.place.location, row.inside, total)
    step = next((node for node in route.children if node.location == location), None)
    return Holder(step.name if step else "the framework", location if step else "", row.inside, total, False)


def _held(route: Node, run: Run, only_long: bool) -> Iterator[tuple[str, StackTime]]:
    prefixes = [held_prefix(route.id, is_long) for is_long in {True, only_long}]
    for whole in (shard.whole_run for shard in run.shards if shard.whole_run):
        for key, samples in whole.inside.items():
            for prefix in filter(key.startswith, prefixes):
                for seen in samples:
                    yield key.removeprefix(prefix), StackTime(seen.stack, seen.time_ns, seen.samples, seen.waiting)
