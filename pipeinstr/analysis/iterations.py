"""What the kept iterations say: percentiles by stage, and the slowest iteration against the median one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import QUEUE_TIME, STAGES
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import descend, path_name, walk

OTHER = "Other"


@dataclass(frozen=True)
class Extremes:
    median: Iteration
    slowest: Iteration
    cold: Iteration | None


def sample_of(pipeline: Pipeline) -> Sample:
    """A loop keeps no iterations of its own, so the calls of its step that holds the model stand in."""
    return (pipeline.entry and pipeline.pacer.sample) or Sample()


def stage_histograms(pipeline: Pipeline) -> dict[str, Histogram]:
    """Each stage's time per iteration, over the uniform sample."""
    stage_of = {node.id: pipeline.staging.stages.get(node) for node in descend(pipeline.roots)}
    histograms = {stage: Histogram() for stage in (*STAGES, None)}
    if pipeline.queue_ns:
        histograms[QUEUE_TIME] = Histogram()
    queues = {node.id for node in pipeline.queues if pipeline.queue_ns}
    for iteration in sample_of(pipeline).uniform:
        times = dict.fromkeys(histograms, 0)
        for node_id, time in iteration.own_ns().items():
            times[stage_of.get(node_id)] += time
            if node_id in queues:
                times[QUEUE_TIME] += time
        for stage, time in times.items():
            histograms[stage].add(time)
    return {(stage or OTHER).capitalize(): histogram for stage, histogram in histograms.items()}


def extremes(pipeline: Pipeline) -> Extremes | None:
    sample = sample_of(pipeline)
    warm = [iteration for iteration in sample.uniform if not iteration.cold]
    if not warm or not sample.slowest:
        return None
    return Extremes(median_of(warm), sample.slowest[0], max(sample.cold, key=lambda it: it.duration_ns, default=None))


def median_of(iterations: Sequence[Iteration]) -> Iteration:
    return sorted(iterations, key=lambda iteration: iteration.duration_ns)[(len(iterations) - 1) // 2]


def own_times(pipeline: Pipeline, iteration: Iteration) -> list[tuple[str, int]]:
    """The iteration's time by Detail row and by wait, then the rest of its Other."""
    own, inside = iteration.own_ns(), set(descend([pipeline.pacer])) - pipeline.sampled.keys()
    shown = (path for path in walk(pipeline.steps) if pipeline.staging.stages[path[-1]] or path[-1].role.is_wait)
    rows = [(path_name(path), own.pop(path[-1].id, 0)) for path in shown if path[-1] in inside]
    return [*rows, (OTHER, sum(own.values()))]
