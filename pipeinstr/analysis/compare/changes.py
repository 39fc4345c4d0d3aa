"""Where one entry point's time has changed between two sets of launches, and what else differs between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pipeinstr.analysis.compare.matching import Match
from pipeinstr.analysis.compare.ratios import Ratio
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, EntryKind, Pipeline
from pipeinstr.analysis.entries.sampled_rows import marked_as_sampled
from pipeinstr.analysis.wording import listed
from pipeinstr.model.run import Process, Run
from pipeinstr.model.tree import Node, descend, walk

RatioOf = Callable[[Sequence[float], Sequence[float]], Ratio]
_SMALLEST_SAMPLED = 0.01  # of End-to-End
_STAGES = ("Preprocessing", "Inference", "Postprocessing", "Other", "Overlap")
_CONDITIONS: dict[str, Callable[[Process], Sequence[str]]] = {
    "machine": lambda p: [f"host {p.host}", p.cpu, f"{p.cores} cores", *p.devices],
    "versions": lambda p: [f"{p.recorder} recorder", *(f"{name} {version}" for name, version in p.versions.items())],
    "thread counts": lambda p: [f"{name}={count}" for name, count in p.threads.items()],
}


@dataclass(frozen=True)
class Change:
    """Times are ms, averaged over launches: per instance for an entry point, and per launch for a whole script."""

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
    end_to_end: Change
    stages: list[Change]  # largest contribution first, as are the operations
    operations: list[Change]
    added: list[str]
    removed: list[str]

    @property
    def largest_rise(self) -> tuple[str, float]:
        """Where, and by how much."""
        rises = net_rises(self.operations, self.added, self.removed)
        overlap = sum(stage.contribution for stage in self.stages if stage.name == "Overlap")
        rest = self.end_to_end.contribution + overlap - sum(change.contribution for change in self.operations)
        rises |= {f"{self.pipeline} itself": rest, "calls that no longer overlap": -overlap}
        return max(rises.items(), key=lambda rise: rise[1])


def net_rises(changes: list[Change], added: list[str], removed: list[str]) -> dict[str, float]:
    """An operation that only moved to another path is set off against its old row."""
    rises = {change.name: change.contribution for change in changes}
    for old in removed:
        namesakes = [new for new in added if new.rpartition(" > ")[2] == old.rpartition(" > ")[2]]
        for new in namesakes[:1]:
            rises[new] += rises[old]
    return rises


def compare_entry(found: Match, ratio_of: RatioOf) -> Comparison:
    base, new = found.base, found.new
    summaries = [[_per_instance(p, p.summary_ns) for p in side] for side in (base, new)]
    details = [[_per_instance(p, _detail_ns(p)) for p in side] for side in (base, new)]
    # Samples hit so small a row only by chance, so it would seem to come and go.
    least = _SMALLEST_SAMPLED * min(launch[END_TO_END] for side in summaries for launch in side)
    times = (row for side in details for launch in side for row in launch.items())
    sampled = {path for p in (*base, *new) for path, node in _named_paths(p) if node in p.sampled}
    kept = {path for path, ms in times if ms >= least or path not in sampled}
    before, after = ({path: None for launch in side for path in launch if path in kept} for side in details)
    stages = [stage for stage in _STAGES if any(stage in launch for side in summaries for launch in side)]
    return Comparison(
        found.name,
        (len(base), len(new)),
        change_of(END_TO_END, summaries, ratio_of),
        largest_first([change_of(stage, summaries, ratio_of) for stage in stages]),
        largest_first([change_of(path, details, ratio_of) for path in before | after]),
        [path for path in after if path not in before],
        [path for path in before if path not in after],
    )


def _named_paths(pipeline: Pipeline) -> Iterator[tuple[str, Node]]:
    """Without lines, so that moving code does no harm."""
    for path in walk(pipeline.steps):
        names = [node.name for node in path]
        if (row := pipeline.sampled.get(path[-1])) is not None:
            names[-1] = marked_as_sampled(replace(row, name=row.name_without_line).title)
        yield " > ".join(names), path[-1]


def _detail_ns(pipeline: Pipeline) -> dict[str, int]:
    times: dict[str, int] = {}
    for path, node in _named_paths(pipeline):
        times[path] = times.get(path, 0) + node.own_ns
    return times


def _per_instance(pipeline: Pipeline, times: dict[str, int]) -> dict[str, float]:
    return {name: time / pipeline.instances / NS_PER_MS for name, time in times.items()}


def change_of(name: str, sides: list[list[dict[str, float]]], ratio_of: RatioOf) -> Change:
    base, new = ([launch.get(name, 0.0) for launch in side] for side in sides)
    return Change(name, math.fsum(base) / len(base), math.fsum(new) / len(new), ratio_of(base, new))


def largest_first(changes: list[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: -abs(change.contribution))


def differences(base_runs: Sequence[Run], new_runs: Sequence[Run], main: Match | None) -> Iterator[str]:
    def describe(runs: Sequence[Run], pipelines: list[Pipeline]) -> dict[str, set[str]]:
        processes = [shard.process for run in runs for shard in run.shards if shard.trees]
        facts = {what: {fact for p in processes for fact in read(p)} for what, read in _CONDITIONS.items()}
        return facts | {
            "batch size": {f"{p.batch_size:.4g}" for p in pipelines},
            "instances": {f"{p.instances:g}" for p in pipelines},
            "calls that raised": {str(sum(node.errors for node in descend(p.roots))) for p in pipelines},
            "entry point": {"a loop" if p.kind is EntryKind.LOOP else p.name for p in pipelines},
        }

    before, after = describe(base_runs, main.base if main else []), describe(new_runs, main.new if main else [])
    for what in before:
        if before[what] != after[what]:
            was, now = (
                listed(sorted(one[what] - other[what])) or "none" for one, other in ((before, after), (after, before))
            )
            yield f"Warning: the sides differ in {what} (base: {was}; new: {now}). Match them to judge the code alone."
