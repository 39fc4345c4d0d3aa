"""A run over time: each call path's figures, and an entry point's latency and stages, window by window."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.model.labels import QUEUE_TIME, STAGES
from pipeinstr.model.roles import Role
from pipeinstr.model.run import Run
from pipeinstr.model.tree import Node, descend, path_name, walk
from pipeinstr.model.windows import SECOND_NS, Window, aligned, row_key

OTHER = "other"
# The very latest are kept by the second, to tell when a change began.
_SHORTEST_SHOWN_NS = 10 * SECOND_NS


class Period(NamedTuple):
    """An entry point in one window."""

    start: float  # Unix seconds
    seconds: float
    calls: int
    p50_ms: float | None
    p99_ms: float | None
    stage_ms: dict[str, float]  # summed over the calls, for each stage, then `queue` and the rest of `other`


def window_records(run: Run, roots: list[Node]) -> list[dict[str, Any]]:
    paths = [(path_name(path), path[-1], row_key(path[-1].id)) for path in walk(roots)]
    return [
        {
            "start": window.start_ns / SECOND_NS,
            "seconds": window.length_ns / SECOND_NS,
            "path": name,
            "calls": part.calls,
            "errors": part.errors,
            "total_ms": part.total_ns / NS_PER_MS,
            "p50_ms": percentile_ms(part.durations, 50),
            "p99_ms": percentile_ms(part.durations, 99),
        }
        for window in _shown(run)
        for name, part in [(name, window.figures(node)) for name, node, key in paths if key in window.rows]
    ]


def over_time(pipeline: Pipeline, run: Run) -> Iterator[Period]:
    """Oldest first, without the windows in which it did not run.

    Windows hold timed calls only. So a sampled row's time is Other, a loop lacks the time between its steps, and the
    calls of a loop's model stand in for its passes.
    """
    nodes = timed_nodes(pipeline)
    for window in _shown(run):
        if parts := {node: window.figures(node) for node in nodes if row_key(node.id) in window.rows}:
            stage_ms = dict.fromkeys((*STAGES, QUEUE_TIME, OTHER), 0.0)
            for node, part in parts.items():
                stage = QUEUE_TIME if node.role is Role.QUEUE else pipeline.staging.stages.get(node) or OTHER
                stage_ms[stage] += part.own_ns / NS_PER_MS
            pacer = parts.get(pipeline.pacer) or Node()
            times = pacer.iterations if pipeline.pacer is pipeline.entry else pacer.durations
            p50, p99 = percentile_ms(times, 50), percentile_ms(times, 99)
            yield Period(window.start_ns / SECOND_NS, window.length_ns / SECOND_NS, times.count, p50, p99, stage_ms)


def timed_nodes(pipeline: Pipeline) -> list[Node]:
    """A loop or a sampled row has no id."""
    return [node for node in descend(pipeline.roots) if node.id]


def utc(unix_ns: int, beside_ns: int | None = None) -> str:
    """The date and time, or the time alone if it is on the day of `beside_ns`."""
    day, clock = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(unix_ns // SECOND_NS)).split()
    return clock if beside_ns is not None and utc(beside_ns).startswith(day) else f"{day} {clock}"


def _shown(run: Run) -> list[Window]:
    return aligned((window for shard in run.shards for window in shard.windows), _SHORTEST_SHOWN_NS)
