"""Shares of elapsed time. Calls that ran side by side split the time that they had in common, so shares sum to 100%."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise

from pipeinstr.analysis.timelines import Bar, bars_of
from pipeinstr.model.labels import STAGES
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, descend

_ITERATIONS = 30
_SLIGHT_OVERLAP = 0.005
# A request that is woken from inside its batch overlaps the batch's end, and a job begins before its loop waits for it.
_SLIGHT_OVERLAP_AT_HAND_OVERS = 0.05


class PathShares:
    """Each call path's part of the time of `roots`: `own` without what it calls, and `whole` with it.

    `in_jobs` are the steps of a loop that ran on other threads, and so are the ones that can overlap.
    """

    def __init__(self, roots: Sequence[Node], in_jobs: Iterable[Node] = ()) -> None:
        nodes, total = list(descend(roots)), sum(root.total_ns for root in roots) or 1
        spans: dict[Node, int] = {}
        for node in reversed(nodes):
            spans[node] = max(node.own_ns + sum(spans[child] for child in node.children) - node.overlap_ns, 0)
        seen = _overlaps_seen(nodes) if any(node.overlap_ns for node in nodes) else {}
        seen |= dict.fromkeys(in_jobs, 1.0)
        scales = dict.fromkeys(roots, 1.0)
        for node in nodes:
            left = {child: float(spans[child]) for child in node.children}
            # The kept iterations say which children overlapped. What they do not explain is taken from all alike.
            rest = _take(left, node.overlap_ns, {child: seen.get(child, 0) * spans[child] for child in left})
            _take(left, rest, dict(left))
            scales |= {child: scales[node] * time / (spans[child] or 1) for child, time in left.items()}
        self.whole = {node: scales[node] * spans[node] / total for node in nodes}
        self._own_ns, self._total_ns = {node: scales[node] * node.own_ns for node in nodes}, total
        self.own = {node: time / total for node, time in self._own_ns.items()}

    def of(self, nodes: Iterable[Node]) -> float:
        """The sum of their own shares."""
        return sum(self._own_ns[node] for node in nodes) / self._total_ns


class Elapsed(PathShares):
    """The shares of an entry point's End-to-End, by stage too."""

    def __init__(self, roots: Sequence[Node], stages: Mapping[Node, str | None], in_jobs: Iterable[Node] = ()) -> None:
        super().__init__(roots, in_jobs)
        by_stage: dict[str, list[Node]] = {stage: [] for stage in (*STAGES, "other")}
        for node in self.own:
            by_stage[stages.get(node) or "other"].append(node)
        self.stages = {stage: self.of(nodes) for stage, nodes in by_stage.items()}
        self.queue = self.of(node for node in self.own if node.role is Role.QUEUE)  # a part of "other", as the next is
        self.delegated = self.of(node for node in self.own if node.role is Role.DELEGATED)


def is_side_by_side(roots: Sequence[Node]) -> bool:
    """Whether calls overlap enough for a reader to see that shares and times differ."""
    nodes = list(descend(roots))
    has_hand_overs = any(node.role is Role.BATCH or (node.overlap_ns and not node.id) for node in nodes)
    slight = _SLIGHT_OVERLAP_AT_HAND_OVERS if has_hand_overs else _SLIGHT_OVERLAP
    return sum(node.overlap_ns for node in nodes) > slight * sum(root.total_ns for root in roots)


def _take(times: dict[Node, float], amount: float, weights: dict[Node, float]) -> float:
    """Take `amount` off `times` in proportion to `weights`, and return what could not be taken."""
    rate = amount / (sum(weights.values()) or 1)
    for node, weight in weights.items():
        taken = min(rate * weight, times[node])
        times[node], amount = times[node] - taken, amount - taken
    return max(amount, 0)


def _overlaps_seen(nodes: list[Node]) -> dict[Node, float]:
    """For each path, the part of its time that goes to its siblings when each moment is split evenly."""
    lost: dict[Node, float] = defaultdict(float)
    taken: dict[Node, float] = defaultdict(float)
    for root in (node for node in nodes if node.sample):  # outermost calls, which in a loop are its steps
        families: dict[tuple[int, Node], list[Bar]] = defaultdict(list)
        kept = islice((iteration for iteration in root.sample or () if iteration.events), _ITERATIONS)
        for bar in bars_of(root, kept):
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
