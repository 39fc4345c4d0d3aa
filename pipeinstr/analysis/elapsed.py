"""Shares of elapsed time. Calls that ran side by side split the time that they had in common, so shares sum to 100%."""

from __future__ import annotations

from collections import defaultdict
from itertools import islice, pairwise

from pipeinstr.analysis.pipelines import Pipeline, staged_ns
from pipeinstr.analysis.timelines import Bar, bars_of
from pipeinstr.model.labels import STAGES
from pipeinstr.model.tree import Node, descend

_ITERATIONS = 30


class Elapsed:
    """Each call path's part of an entry point's End-to-End: `own` without what it calls, and `whole` with it."""

    def __init__(self, pipeline: Pipeline) -> None:
        nodes, total = list(descend(pipeline.roots)), pipeline.end_to_end_ns or 1
        spans: dict[Node, int] = {}
        for node in reversed(nodes):
            spans[node] = max(staged_ns(node) + sum(spans[child] for child in node.children) - node.overlap_ns, 0)
        seen = _overlaps_seen(pipeline) if any(node.overlap_ns for node in nodes) else {}
        scales = dict.fromkeys(pipeline.roots, 1.0)
        for node in nodes:
            left = {child: float(spans[child]) for child in node.children}
            # The kept iterations say which children overlapped. What they do not explain is taken from all alike.
            rest = _take(left, node.overlap_ns, {child: seen.get(child, 0) * spans[child] for child in left})
            _take(left, rest, dict(left))
            scales |= {child: scales[node] * time / (spans[child] or 1) for child, time in left.items()}
        self.own = {node: scales[node] * staged_ns(node) / total for node in nodes}
        self.whole = {node: scales[node] * spans[node] / total for node in nodes}
        by_stage = dict.fromkeys((*STAGES, "other"), 0.0)
        for node in nodes:
            by_stage[pipeline.staging.stages.get(node) or "other"] += scales[node] * staged_ns(node)
        self.stages = {stage: time / total for stage, time in by_stage.items()}
        self.queue = sum(scales[node] * staged_ns(node) for node in pipeline.queues) / total  # a part of "other"


def _take(times: dict[Node, float], amount: float, weights: dict[Node, float]) -> float:
    """Take `amount` off `times` in proportion to `weights`, and return what could not be taken."""
    rate = amount / (sum(weights.values()) or 1)
    for node, weight in weights.items():
        taken = min(rate * weight, times[node])
        times[node], amount = times[node] - taken, amount - taken
    return max(amount, 0)


def _overlaps_seen(pipeline: Pipeline) -> dict[Node, float]:
    """For each path, the part of its time that goes to its siblings when each moment is split evenly."""
    lost: dict[Node, float] = defaultdict(float)
    taken: dict[Node, float] = defaultdict(float)
    for root in dict.fromkeys((*pipeline.roots, *pipeline.steps)):
        families: dict[tuple[int, Node], list[Bar]] = defaultdict(list)
        kept = islice((iteration for iteration in root.sample or () if iteration.events), _ITERATIONS)
        for bar in bars_of(root, kept) if root.sample else ():
            if len(bar.path) > 1 and bar.path[-2].overlap_ns:
                families[id(bar.iteration), bar.path[-2]].append(bar)
        for bars in families.values():
            lost_by = _lost_by_moment(bars)
            for bar in bars:
                lost[bar.path[-1]] += lost_by[bar.end_ns] - lost_by[bar.start_ns]
                taken[bar.path[-1]] += bar.end_ns - bar.start_ns
    return {node: lost[node] / time for node, time in taken.items() if time}


def _lost_by_moment(bars: list[Bar]) -> dict[int, float]:
    """What a call that ran from the very start would have lost by each start and end."""
    changes = sorted(change for bar in bars for change in ((bar.start_ns, 1), (bar.end_ns, -1)))
    lost, running = {changes[0][0]: 0.0}, 0
    for (moment, change), (following, _) in pairwise(changes):
        running += change
        lost[following] = lost[moment] + (following - moment) * (1 - 1 / max(running, 1))
    return lost
