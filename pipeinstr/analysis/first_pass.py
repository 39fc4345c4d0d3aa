"""What only an entry point's first pass does, such as warming a model up. The verdict is about the passes after it."""

from __future__ import annotations

from pipeinstr.analysis.entries.pieces import time_of
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.model.tree import Node, descend

_FEWEST_PASSES = 4
_STANDS_OUT, _PAST_THE_SLOWEST = 3, 1.5
_WORTH_SAYING = 0.1  # of End-to-End


def one_off_ns(pipeline: Pipeline) -> dict[Node, float]:
    """By row, the part of its own time that later passes do not have. Nothing if all of that is little."""
    if pipeline.iters < _FEWEST_PASSES * max(len(pipeline.parts), 1):
        return {}
    found: dict[Node, float] = {}
    for root in pipeline.steps if pipeline.is_loop else pipeline.roots:
        if root in pipeline.sampled:
            found[root] = _of_sampled_row(pipeline, root)
        elif root.calls == 1 and root is not pipeline.pacer and root.started_ns <= pipeline.pacer.started_ns:
            found |= {node: node.own_ns for node in descend([root])}
        else:
            found |= _of_cold_calls(pipeline, root)
    found = {node: time for node, time in found.items() if time > 0}
    return found if sum(found.values()) >= _WORTH_SAYING * pipeline.end_to_end_ns else {}


def count_of_first_passes(pipeline: Pipeline) -> int:
    """Each process has one."""
    return len(pipeline.parts) or max(len(root.sample.cold) if root.sample else 1 for root in pipeline.roots)


def _of_sampled_row(pipeline: Pipeline, node: Node) -> float:
    """The gaps that are kept apart reach from the loop's start into its second pass."""
    if pipeline.sampled[node].is_around:  # it comes again with each round of the outer loop
        return 0
    first_ns = time_of(piece for piece in pipeline.sampled[node].pieces if piece.is_first)
    processes = len(pipeline.parts) or 1
    usual_ns = processes * (node.own_ns - first_ns) / (pipeline.iters - 2 * processes)
    return min(first_ns - 2 * usual_ns, node.own_ns) if first_ns > 2 * _STANDS_OUT * usual_ns else 0


def _of_cold_calls(pipeline: Pipeline, root: Node) -> dict[Node, float]:
    sample = root.sample
    if sample is None or not (sample.cold and sample.slowest) or root.iters <= len(sample.cold):
        return {}
    # Past the slowest of the rest too, or it is only a large input or a busy machine.
    cold = [one for one in sample.cold if one.duration_ns >= _PAST_THE_SLOWEST * sample.slowest[0].duration_ns]
    cold_ns = sum(one.duration_ns for one in cold)
    later = root.iters - len(cold)
    if not cold or cold_ns / len(cold) < _STANDS_OUT * (root.total_ns - cold_ns) / later:
        return {}
    own_times = [one.own_ns() for one in cold]
    found: dict[Node, float] = {}
    for node in descend([root]):
        if node in pipeline.sampled:
            continue
        # Its sampled rows were taken out of its own time, and share the excess with it.
        rows = [node, *(child for child in node.children if child in pipeline.sampled)]
        own_ns, first_ns = sum(row.own_ns for row in rows), sum(times.get(node.id, 0) for times in own_times)
        excess = min(first_ns - len(cold) * (own_ns - first_ns) / later, own_ns)
        found |= {row: excess * row.own_ns / own_ns for row in rows if own_ns}
    return found
