"""A script's whole work and its start-up, on the two sides. The work is all but imports, loading and warm-up."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from pipeinstr.analysis.compare.changes import Change, RatioOf, change_of, largest_first, net_rises
from pipeinstr.analysis.compare.matching import Launch, Match
from pipeinstr.analysis.costs import OTHER, Cost, costs_of
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.entries.sampled_rows import marked_as_sampled
from pipeinstr.model.roles import Role
from pipeinstr.model.run import TRACED, WARMUP

WHOLE_WORK, START_UP, NO_ROW = "Whole work", "Start-up", "time that has no row"
LEAST_CHANGE_MS = 10  # samples tell imports from work, and cannot do that more finely
_LINE = re.compile(r" line \d+$")


def tells_imports_from_work(launch: Launch) -> bool:
    """Only samples find the imports. A trace's start and export would pass for work."""
    shards = launch.run.shards
    is_sampled = any(shard.whole_run and shard.whole_run.sampler for shard in shards)
    return is_sampled and not any(key.phase == TRACED for shard in shards for key in shard.trees)


def is_measured(launch: Launch) -> bool:
    return bool(launch.whole) or (tells_imports_from_work(launch) and _work_ms(launch) > 0)


def is_service(launch: Launch) -> bool:
    """How long it runs is up to its clients."""
    return any(pipeline.is_request for pipeline in launch.whole.values())


def start_up_ms(launch: Launch) -> float:
    wall = launch.overview.wall
    return (wall.imports + wall.loading + _warm_up_ns(launch)) / NS_PER_MS


@dataclass
class WholeWork:
    """Times are ms for a launch.

    More instances at the same speed are a longer input, and no slowdown. So where the new side has more, the base's
    time is scaled up to as many. Where it has fewer, nothing is scaled down, since set-up does not shrink with the
    input. Both give the new side the benefit of the doubt.
    """

    base_launches: Sequence[Launch]
    new_launches: Sequence[Launch]
    matches: list[Match]

    @cached_property
    def base(self) -> list[float]:
        return [self._scaled_ms(launch) for launch in self.base_launches]

    @cached_property
    def new(self) -> list[float]:
        return [_work_ms(launch) for launch in self.new_launches]

    @property
    def scaled_by(self) -> float:
        return sum(self.base) / (sum(map(_work_ms, self.base_launches)) or 1)

    @property
    def has_same_instances(self) -> bool:
        return all(_growth(found) == 1 for found in self.matches)

    def rows(self, ratio_of: RatioOf) -> list[Change]:
        """Largest contribution first. They add up to the whole work."""
        sides = self._rows
        names = dict.fromkeys(name for side in sides for launch in side for name in launch)
        return largest_first([change_of(name, sides, ratio_of) for name in names])

    def largest_rise(self, ratio_of: RatioOf) -> tuple[str, float]:
        rows = self.rows(ratio_of)
        added, removed = [row.name for row in rows if not row.base], [row.name for row in rows if not row.new]
        return max(net_rises(rows, added, removed).items(), key=lambda rise: rise[1])

    @cached_property
    def _rows(self) -> list[list[dict[str, float]]]:
        return [
            [_rows_of(launch, self._scales, self._scale_of_rest) for launch in self.base_launches],
            [_rows_of(launch, {}, 1) for launch in self.new_launches],
        ]

    @cached_property
    def _scales(self) -> dict[Pipeline, float]:
        return {pipeline: max(_growth(found), 1) for found in self.matches for pipeline in found.base}

    @cached_property
    def _scale_of_rest(self) -> float:
        """Reading the inputs and writing the results may grow with the main entry point's instances."""
        return max([1, *(_growth(found) for found in self.matches if found.is_main)])

    def _scaled_ms(self, launch: Launch) -> float:
        entries = {pipeline: ms for pipeline, ms in _elapsed_ms(launch).items() if pipeline in self._scales}
        rest = _work_ms(launch) - sum(entries.values())
        return rest * self._scale_of_rest + sum(ms * self._scales[pipeline] for pipeline, ms in entries.items())


def _growth(found: Match) -> float:
    return fmean(pipeline.instances for pipeline in found.new) / fmean(pipeline.instances for pipeline in found.base)


def _work_ms(launch: Launch) -> float:
    wall = launch.overview.wall
    return (wall.work + wall.other - _warm_up_ns(launch)) / NS_PER_MS


def _warm_up_ns(launch: Launch) -> int:
    """The user asked to leave these calls out, as when the first one compiles the model."""
    in_each_process = (sum(root.total_ns for root in shard.tree(WARMUP).children) for shard in launch.run.shards)
    return min(max(in_each_process, default=0), launch.overview.wall.other)


def _elapsed_ms(launch: Launch) -> dict[Pipeline, float]:
    """Each entry point's part of the run. Calls that ran side by side add up to more than the time that passed."""
    pipelines = [pipeline for pipeline in launch.overview.pipelines if not pipeline.is_repeat]
    elapsed = min(launch.overview.wall.work / (sum(pipeline.end_to_end_ns for pipeline in pipelines) or 1), 1)
    return {pipeline: pipeline.end_to_end_ns * elapsed / NS_PER_MS for pipeline in pipelines}


def _rows_of(launch: Launch, scales: dict[Pipeline, float], scale_of_rest: float) -> dict[str, float]:
    """By name alone, so that a step which moves into or out of an entry point stays one row."""
    rows: dict[str, float] = defaultdict(float)
    unnamed = _work_ms(launch)
    for pipeline, elapsed in _elapsed_ms(launch).items():
        for cost in costs_of(pipeline):
            rows[_name_of(cost, pipeline)] += cost.share * elapsed * scales.get(pipeline, scale_of_rest)
            unnamed -= cost.share * elapsed
    for name, ms in _outside_entry_points(launch):
        rows[name] += ms * scale_of_rest
        unnamed -= ms
    rows[NO_ROW] += unnamed * scale_of_rest
    return rows


def _outside_entry_points(launch: Launch) -> Iterator[tuple[str, float]]:
    overview = launch.overview
    for node in (*overview.setup, *(node for pipeline in overview.pipelines for node in pipeline.setup)):
        if node.role is not Role.LOADING:
            yield node.name, node.total_ns / NS_PER_MS
    for cost in overview.program:
        yield _name_of(cost), cost.ms


def _name_of(cost: Cost, pipeline: Pipeline | None = None) -> str:
    """Without a line, so that moving code does no harm."""
    if cost.sampled:
        return marked_as_sampled(_LINE.sub("", cost.name))
    if cost.name == OTHER and pipeline is not None:
        return NO_ROW if pipeline.is_loop else f"{pipeline.name} itself"
    return cost.name
