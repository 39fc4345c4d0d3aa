"""A pipeline's figures process by process, and its throughput over them all."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace
from functools import cached_property

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.entries.stages import Staging
from pipeinstr.model.run import MEASURED, Run, Shard
from pipeinstr.model.tree import Node, descend

_ALIKE = 1.25  # two amounts of work are alike up to this ratio
_RARE = 0.1  # or if they differ by less than this in an iteration


@dataclass(frozen=True)
class ProcessPart:
    """One process's part of a pipeline."""

    name: str
    shard: Shard
    pipeline: Pipeline

    @property
    def mean_ns(self) -> float:
        return self.pipeline.end_to_end_ns / self.pipeline.iters

    @cached_property
    def work(self) -> dict[tuple[int, str], float]:
        """What it did in an iteration: the calls, inputs, yields and errors of each timed path."""
        pipeline = self.pipeline
        timed = [node for node in descend(pipeline.roots) if node not in pipeline.sampled]
        return {
            (node.id, kind): amount / pipeline.iters
            for node in timed
            for kind in ("calls", "items", "yields", "errors")
            if (amount := getattr(node, kind)) and not (pipeline.is_loop and node is pipeline.entry)
        }

    @cached_property
    def outermost(self) -> list[Node]:
        """All the process's outermost operations, of any pipeline."""
        return self.shard.tree(MEASURED).children

    @cached_property
    def period_ns(self) -> tuple[int, int]:
        return _period_ns(self.pipeline)


def parts_by_process(pipeline: Pipeline, run: Run) -> list[ProcessPart]:
    stage_of = {node.id: stage for node, stage in pipeline.staging.stages.items()}
    wanted = {root.id for root in pipeline.roots}
    several_hosts = len({shard.process.host for shard in run.shards}) > 1
    if pipeline.is_loop:
        parts = sorted(pipeline.parts, key=lambda part: _order(part[0]))
        return [ProcessPart(process_name(shard, several_hosts), shard, part) for shard, part in parts]
    shares = []
    for shard in sorted(pipeline.shards or run.shards, key=_order):
        roots = [root for root in shard.tree(MEASURED).children if root.id in wanted]
        if roots:
            staging = Staging({node: stage_of.get(node.id) for node in descend(roots)}, [])
            entry = roots[0] if pipeline.entry else None
            pacers = (node.calls for node in descend(roots) if node.id == pipeline.pacer.id)
            iters = (entry.iters if entry else next(pacers, 0)) or 1
            part = replace(
                pipeline, entry=entry, steps=entry.children if entry else roots, staging=staging, iters=iters
            )
            shares.append(ProcessPart(process_name(shard, several_hosts), shard, part))
    return shares


def _order(shard: Shard) -> tuple[int, str, int]:
    return shard.process.rank or 0, shard.process.name, shard.process.pid


def process_name(shard: Shard, with_host: bool = False) -> str:
    process = shard.process
    if shard.processes > 1:
        return f"{shard.processes:,} earlier processes"
    name = f"{process.name} {process.pid}" if process.is_worker else process.name
    return f"{name} on {process.host}" if with_host else name


def ratio_to_others(share: ProcessPart, shares: list[ProcessPart]) -> float | None:
    """Its time per iteration over the median of its peers'."""
    typical = statistics.median([peer.mean_ns for peer in peers_of(share, shares)] or [0])
    return share.mean_ns / typical if typical else None


def peers_of(share: ProcessPart, shares: list[ProcessPart]) -> list[ProcessPart]:
    """The processes that did the same work beside it. A server's master, which warmed up before it forked, has none."""
    return [other for other in shares if other is not share and _ran_beside(share, other) and _did_alike(share, other)]


def _ran_beside(one: ProcessPart, other: ProcessPart) -> bool:
    """A worker that came later may have met another load. Ranks belong together, and their hosts' clocks may differ."""
    if one.shard.process.rank is not None and other.shard.process.rank is not None:
        return True
    (start, end), (other_start, other_end) = one.period_ns, other.period_ns
    return start <= other_end and other_start <= end


def _did_alike(one: ProcessPart, other: ProcessPart) -> bool:
    for key in one.work.keys() | other.work.keys():
        less, more = sorted((one.work.get(key, 0), other.work.get(key, 0)))
        if more > _ALIKE * less and more - less >= _RARE:
            return False
    return True


def wall_ns(pipeline: Pipeline) -> int:
    """From the start of the first iteration to the end of the last."""
    start, end = _period_ns(pipeline)
    return end - start


def _period_ns(pipeline: Pipeline) -> tuple[int, int]:
    timed = [root for root in pipeline.roots if root.ended_ns]
    return min((root.started_ns for root in timed), default=0), max((root.ended_ns for root in timed), default=0)


def throughput(pipeline: Pipeline) -> float | None:
    """Instances a second of wall time."""
    wall = wall_ns(pipeline)
    return pipeline.instances * 1e9 / wall if wall > 0 else None
