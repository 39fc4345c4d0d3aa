"""Figures per call path, and per operation."""

from __future__ import annotations

from typing import Any

from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.tree import Node, descend, path_name, walk


def path_records(roots: list[Node], stages: dict[Node, str | None]) -> list[dict[str, Any]]:
    return [path_record(path_name(path), path[-1], stages.get(path[-1])) for path in walk(roots)]


def path_record(path: str, node: Node, stage: str | None) -> dict[str, Any]:
    durations = node.durations
    return {
        "path": path,
        "stage": stage,
        "calls": node.calls,
        "errors": node.errors,
        "items": node.items,
        "counters": dict(node.counters),
        "total_ms": node.total_ns / NS_PER_MS,
        "self_ms": node.self_ns / NS_PER_MS,
        "mean_ms": mean_ms(node),
        "min_ms": percentile_ms(durations, 0),
        "p50_ms": percentile_ms(durations, 50),
        "p90_ms": percentile_ms(durations, 90),
        "p99_ms": percentile_ms(durations, 99),
        "max_ms": percentile_ms(durations, 100),
        "yields": node.yields if node.is_stream else None,
        "first_item_p50_ms": percentile_ms(node.first_item, 50),
        "item_gap_p50_ms": percentile_ms(node.item_gap, 50),
        "device_ms": node.device_ns / NS_PER_MS if node.device_calls else None,
        "peak_bytes": node.peak_bytes,
    }


def by_operation(roots: list[Node]) -> list[Node]:
    """Each operation's figures summed over its call paths, longest mean first."""
    merged: dict[tuple[str, str], Node] = {}
    for node in descend(roots):
        merged.setdefault((node.name, node.location), Node(node.name, node.location)).add_figures(node)
    return sorted(merged.values(), key=lambda node: -(mean_ms(node) or 0))


def mean_ms(node: Node) -> float | None:
    durations = node.durations
    if durations.count:
        return durations.total / (durations.count * NS_PER_MS)
    return node.total_ns / (node.calls * NS_PER_MS) if node.calls else None  # its process was killed during the call


def percentile_ms(histogram: Histogram, percent: int) -> float | None:
    value = histogram.percentile(percent)
    return None if value is None else value / NS_PER_MS
