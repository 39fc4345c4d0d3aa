"""What each process of a run adds to the metrics, sorted into entry points and stages as the report sorts it."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from pipeinstr.analysis.entries.account import Account
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.export import names
from pipeinstr.export.names import OTHER, as_text
from pipeinstr.model.histogram import Histogram, bucket_of
from pipeinstr.model.labels import QUEUE_TIME, WAIT_COUNTERS
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Run, Shard
from pipeinstr.model.tree import Node, descend, path_name, walk

# The same in every launch and on every host, so that histograms can be added: six a decade, from 100 µs to 100 s.
BOUNDS_NS = (*(step * 10**power for power in range(4, 10) for step in (10, 15, 20, 30, 50, 70)), 10**11)
_LAST_BUCKETS = [bucket_of(bound) for bound in BOUNDS_NS]
OWN_TIME = "own"  # in place of a metric: one path's self time, before it is given to a stage

Series = tuple[str, ...]  # the metric, then its labels' values, of which the first is the entry point
# A counter's one value; or a histogram's cumulative counts, then its count and its sum. Times are in nanoseconds.
Values = list[float]


@dataclass
class Figures:
    by_shard: dict[str, dict[Series, Values]] = field(default_factory=lambda: defaultdict(dict))
    shares: dict[Series, dict[str, float]] = field(default_factory=dict)  # of each own time, by stage


def figures_of(run: Run) -> Figures:
    """Warm-up, set-up and traced calls are left out, as they are from the report's tables."""
    figures = Figures()
    if run.warming_up:
        return figures
    view = Account(run)
    outside_loops = [(shard, shard.tree(MEASURED).children) for shard in view.rest.shards]
    for pipeline in (pipeline for pipeline in view.pipelines if pipeline.are_passes_counted):
        entry = as_text(pipeline.name)
        for node in descend(pipeline.roots):
            if node not in pipeline.sampled:
                figures.shares[OWN_TIME, entry, str(node.id)] = _stage_shares(pipeline, node)
        if pipeline.is_loop:
            parts = [(shard, _of_loop(part, entry)) for shard, part in pipeline.parts]
        else:
            parts = list(_parts_of(pipeline, entry, outside_loops, run.batch_size or 1))
        for shard, pairs in parts:
            for series, values in pairs:
                add(figures.by_shard[shard.id], series, values)
    return figures


def add(totals: dict[Series, Values], series: Series, values: Values) -> None:
    if series in totals:
        totals[series] = [known + new for known, new in zip(totals[series], values, strict=True)]
    else:
        totals[series] = list(values)


def _parts_of(
    pipeline: Pipeline, entry: str, roots_by_shard: list[tuple[Shard, list[Node]]], batch_size: int
) -> Iterator[tuple[Shard, list[tuple[Series, Values]]]]:
    """A pipeline of timed calls alone, in each process that had a part in it."""
    ids = {root.id for root in pipeline.roots}
    counts_items = next((node for node in (pipeline.pacer, *pipeline.roots) if node.items), None)
    for shard, all_roots in roots_by_shard:
        roots = [root for root in all_roots if root.id in ids]
        if not roots:
            continue
        nodes = defaultdict(Node, {node.id: node for node in descend(roots)})
        pacer = nodes[pipeline.pacer.id]
        if pipeline.entry:
            iters, times = pacer.iters, pacer.iterations or pacer.durations
        else:
            iters, times = pacer.calls, pacer.durations
        items = iters * batch_size if counts_items is None else nodes[counts_items.id].items
        own_times = [((OWN_TIME, entry, str(node.id)), [float(node.own_ns)]) for node in descend(roots)]
        pairs = [*_of_entry(entry, roots, times, items), *_of_paths(entry, roots, pipeline.entry is not None)]
        if pipeline.is_request:
            pairs += _of_route(entry, pacer)
        yield shard, [*pairs, *own_times]


def _of_loop(part: Pipeline, entry: str) -> list[tuple[Series, Values]]:
    """One process's part of a loop."""
    timed_steps = [step for step in part.steps if step.id]
    pairs = [*_of_entry(entry, timed_steps, part.latencies, part.instances), *_of_paths(entry, timed_steps, False)]
    for node in descend(part.roots):
        if node not in part.sampled:
            own_ns = sum(row.own_ns for row in _with_sampled_rows(part, node))
            pairs.append(((OWN_TIME, entry, str(node.id)), [own_ns]))
    return pairs


def _of_entry(entry: str, roots: list[Node], iterations: Histogram, items: float) -> Iterator[tuple[Series, Values]]:
    yield (names.ITERATION_SECONDS, entry), _cumulative(iterations)
    yield (names.ITEMS, entry), [items]
    yield (names.ERRORS, entry), [sum(root.errors for root in roots)]


def _of_route(entry: str, route: Node) -> Iterator[tuple[Series, Values]]:
    # In a LitServe worker, the wait is part of the request. Older runs have no latencies either.
    yield (names.LATENCY_SECONDS, entry), _cumulative(route.latencies or route.iterations)
    for status, count in sorted(route.replies.items()):
        yield (names.REPLIES, entry, as_text(status)), [count]


def _of_paths(entry: str, roots: list[Node], root_is_entry: bool) -> Iterator[tuple[Series, Values]]:
    for path in walk(roots):
        node, name = path[-1], as_text(path_name(path))
        if not node.id:  # a sampled row, which has no calls
            continue
        yield (names.OPERATION_SECONDS, entry, name), _cumulative(node.durations)
        if len(path) > 1 or not root_is_entry:
            yield (names.OPERATION_ERRORS, entry, name), [node.errors]
        if node.first_item:
            yield (names.FIRST_ITEM_SECONDS, entry, name), _cumulative(node.first_item)
        for counter, total in node.counters.items():
            if counter not in WAIT_COUNTERS:
                yield (names.COUNTED, entry, name, as_text(counter)), [total]


def _stage_shares(pipeline: Pipeline, node: Node) -> dict[str, float]:
    """A path's own time belongs to one stage, unless samples have split it."""
    times: dict[str, float] = defaultdict(float)
    for piece in _with_sampled_rows(pipeline, node):
        times[QUEUE_TIME if piece.role is Role.QUEUE else pipeline.staging.stages.get(piece) or OTHER] += piece.own_ns
    total = sum(times.values())
    if not total:
        return dict.fromkeys(times, 1 / len(times))
    return {stage: time / total for stage, time in times.items()}


def _with_sampled_rows(pipeline: Pipeline, node: Node) -> Iterable[Node]:
    return node, *(child for child in node.children if child in pipeline.sampled)


def _cumulative(histogram: Histogram) -> Values:
    """One of our buckets that holds a bound counts as below it. So a call up to 1.6% over a bound may do so too."""
    counts = [0] * (len(BOUNDS_NS) + 1)
    for bucket, count in histogram.buckets.items():
        counts[bisect_left(_LAST_BUCKETS, bucket)] += count
    return [*accumulate(counts), histogram.total]
