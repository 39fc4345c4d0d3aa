"""Compares two sets of launches. One launch is one sample: its iterations share its luck, and are not independent."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from pipeinstr.analysis.notes import listed
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.pipelines import END_TO_END, NS_PER_MS, Pipeline, staged_ns
from pipeinstr.analysis.ratios import Ratio, ratio_of_means
from pipeinstr.model.run import Process, Run
from pipeinstr.model.tree import descend, path_name, walk

_SMALLEST_SAMPLED = 0.01  # of End-to-End
_STAGES = ("Preprocessing", "Inference", "Postprocessing", "Other", "Overlap")
_CONDITIONS: dict[str, Callable[[Process], Sequence[str]]] = {
    "machine": lambda p: [f"host {p.host}", p.cpu, f"{p.cores} cores", *p.devices],
    "versions": lambda p: [f"{p.recorder} recorder", *(f"{name} {version}" for name, version in p.versions.items())],
    "thread counts": lambda p: [f"{name}={count}" for name, count in p.threads.items()],
}


class Verdict(Enum):
    SAME_OR_FASTER = "same or faster"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Change:
    """Times are ms per instance, averaged over launches."""

    name: str
    base: float
    new: float
    ratio: Ratio

    @property
    def contribution(self) -> float:
        return self.new - self.base


@dataclass(frozen=True)
class Comparison:
    pipeline: str
    launches: tuple[int, int]
    threshold: float  # a fraction
    end_to_end: Change
    stages: list[Change]  # largest contribution first, as are the operations
    operations: list[Change]
    added: list[str]
    removed: list[str]
    warnings: list[str]

    @property
    def verdict(self) -> Verdict:
        return verdict_on(self.end_to_end.ratio, self.threshold)

    @property
    def largest_rise(self) -> tuple[str, float]:
        """Where, and by how much. An operation that only moved to another path is set off against its old row."""
        rises = {change.name: change.contribution for change in self.operations}
        for old in self.removed:
            namesakes = [new for new in self.added if new.rpartition(" > ")[2] == old.rpartition(" > ")[2]]
            for new in namesakes[:1]:
                rises[new] += rises[old]
        overlap = sum(stage.contribution for stage in self.stages if stage.name == "Overlap")
        rest = self.end_to_end.contribution + overlap - sum(change.contribution for change in self.operations)
        rises |= {f"{self.pipeline} itself": rest, "calls that no longer overlap": -overlap}
        return max(rises.items(), key=lambda rise: rise[1])


def verdict_on(ratio: Ratio, threshold: float) -> Verdict:
    if ratio.estimate is None or ratio.low is None or ratio.high is None:
        return Verdict.INCONCLUSIVE
    if ratio.low > 1 and ratio.estimate > 1 + threshold:
        return Verdict.SLOWER
    return Verdict.SAME_OR_FASTER if ratio.high <= 1 + threshold else Verdict.INCONCLUSIVE


def compare(base_runs: Sequence[Run], new_runs: Sequence[Run], threshold: float) -> Comparison:
    """Every run must have recorded something."""
    if not all(any(shard.whole_run for shard in run.shards) for run in (*base_runs, *new_runs)):
        # One side knows only its timed calls, and would look faster for it.
        base_runs, new_runs = ([_timed_calls_of(run) for run in runs] for runs in (base_runs, new_runs))
    found = [[Overview(run).pipelines for run in runs] for runs in (base_runs, new_runs)]
    name = found[0][0][0].name
    base, new = ([next((p for p in launch if p.name == name), launch[0]) for launch in side] for side in found)
    summaries = [[_per_instance(p, p.summary_ns) for p in side] for side in (base, new)]
    details = [[_per_instance(p, _detail_ns(p)) for p in side] for side in (base, new)]
    # Samples hit so small a row only by chance, so it would seem to come and go.
    least = _SMALLEST_SAMPLED * min(launch[END_TO_END] for side in summaries for launch in side)
    times = (row for side in details for launch in side for row in launch.items())
    kept = {path for path, ms in times if ms >= least or not path.endswith(" (sampled)")}
    before, after = ({path: None for launch in side for path in launch if path in kept} for side in details)
    stages = [stage for stage in _STAGES if any(stage in launch for side in summaries for launch in side)]
    warnings = list(_differences(base_runs, new_runs, base, new))
    if others := [p.name for side in found for launch in side for p in launch if p not in (*base, *new)]:
        warnings.append(f"Only {name} is compared, and not {listed(others)}. Give each a program of its own.")
    return Comparison(
        name,
        (len(base), len(new)),
        threshold,
        _change(END_TO_END, summaries),
        _largest_first([_change(stage, summaries) for stage in stages]),
        _largest_first([_change(path, details) for path in before | after]),
        [path for path in after if path not in before],
        [path for path in before if path not in after],
        warnings,
    )


def _timed_calls_of(run: Run) -> Run:
    return replace(run, shards=[replace(shard, whole_run=None) for shard in run.shards])


def _detail_ns(pipeline: Pipeline) -> dict[str, int]:
    """By call path alone, so that moving code does no harm."""
    times: dict[str, int] = {}
    for nodes in walk(pipeline.steps):
        path, node = path_name(nodes), nodes[-1]
        times[path] = times.get(path, 0) + staged_ns(node)
    return times


def _per_instance(pipeline: Pipeline, times: dict[str, int]) -> dict[str, float]:
    return {name: time / pipeline.instances / NS_PER_MS for name, time in times.items()}


def _change(name: str, sides: list[list[dict[str, float]]]) -> Change:
    base, new = ([launch.get(name, 0.0) for launch in side] for side in sides)
    return Change(name, math.fsum(base) / len(base), math.fsum(new) / len(new), ratio_of_means(base, new))


def _largest_first(changes: list[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: -abs(change.contribution))


def _differences(
    base_runs: Sequence[Run], new_runs: Sequence[Run], base: list[Pipeline], new: list[Pipeline]
) -> Iterator[str]:
    def describe(runs: Sequence[Run], pipelines: list[Pipeline]) -> dict[str, set[str]]:
        processes = [shard.process for run in runs for shard in run.shards if shard.trees]
        facts = {what: {fact for p in processes for fact in read(p)} for what, read in _CONDITIONS.items()}
        return facts | {
            "batch size": {f"{p.batch_size:.4g}" for p in pipelines},
            "instances": {f"{p.instances:g}" for p in pipelines},
            "calls that raised": {str(sum(node.errors for node in descend(p.roots))) for p in pipelines},
            "entry point": {p.name.rpartition(":")[0] or p.name for p in pipelines},
        }

    before, after = describe(base_runs, base), describe(new_runs, new)
    for what in before:
        if before[what] != after[what]:
            was, now = (
                listed(sorted(one[what] - other[what])) or "none" for one, other in ((before, after), (after, before))
            )
            yield f"Warning: the sides differ in {what} (base: {was}; new: {now}). Match them to judge the code alone."
