"""A pipeline's figures process by process, and its throughput over them all."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace

from pipeinstr.analysis.pipelines import Pipeline
from pipeinstr.analysis.stages import Staging
from pipeinstr.model.run import MEASURED, Run, Shard
from pipeinstr.model.tree import descend


@dataclass(frozen=True)
class Share:
    """One process's part of a pipeline."""

    name: str
    shard: Shard
    pipeline: Pipeline

    @property
    def mean_ns(self) -> float:
        return self.pipeline.end_to_end_ns / self.pipeline.iters


def shares_of(pipeline: Pipeline, run: Run) -> list[Share]:
    stage_of = {node.id: stage for node, stage in pipeline.staging.stages.items()}
    wanted = {root.id for root in pipeline.roots}
    several_hosts = len({shard.process.host for shard in run.shards}) > 1
    if pipeline.is_loop:
        parts = sorted(pipeline.parts, key=lambda part: _order(part[0]))
        return [Share(process_name(shard, several_hosts), shard, part) for shard, part in parts]
    shares = []
    for shard in sorted(run.shards, key=_order):
        roots = [root for root in shard.tree(MEASURED).children if root.id in wanted]
        if roots:
            staging = Staging({node: stage_of.get(node.id) for node in descend(roots)}, [])
            entry = roots[0] if pipeline.entry else None
            pacers = (node.calls for node in descend(roots) if node.id == pipeline.pacer.id)
            iters = (entry.iters if entry else next(pacers, 0)) or 1
            part = replace(
                pipeline, entry=entry, steps=entry.children if entry else roots, staging=staging, iters=iters
            )
            shares.append(Share(process_name(shard, several_hosts), shard, part))
    return shares


def _order(shard: Shard) -> tuple[int, str, int]:
    return shard.process.rank or 0, shard.process.name, shard.process.pid


def process_name(shard: Shard, with_host: bool = False) -> str:
    process = shard.process
    if shard.processes > 1:
        return f"{shard.processes:,} earlier processes"
    name = f"{process.name} {process.pid}" if process.name.endswith("worker") else process.name
    return f"{name} on {process.host}" if with_host else name


def ratio_to_others(share: Share, shares: list[Share]) -> float | None:
    """Its time per iteration over the median of the other processes'."""
    typical = statistics.median([other.mean_ns for other in shares if other is not share] or [0])
    return share.mean_ns / typical if typical else None


def wall_ns(pipeline: Pipeline) -> int:
    """From the start of the first iteration to the end of the last."""
    timed = [root for root in pipeline.roots if root.ended_ns]
    return max((root.ended_ns for root in timed), default=0) - min((root.started_ns for root in timed), default=0)


def throughput(pipeline: Pipeline) -> float | None:
    """Instances a second of wall time."""
    wall = wall_ns(pipeline)
    return pipeline.instances * 1e9 / wall if wall > 0 else None
