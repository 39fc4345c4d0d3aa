"""How much of an entry point's time its device was busy, and what it waited for in the rest."""

from __future__ import annotations

from typing import NamedTuple

from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import EntryKind, Pipeline
from pipeinstr.analysis.processes import wall_ns
from pipeinstr.model.device_rows import DEVICE_WAIT
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Role
from pipeinstr.model.run import Run
from pipeinstr.model.tree import Node, descend

_SLIGHT = 0.1


class DeviceUse(NamedTuple):
    """Shares of End-to-End. Events do not show whether the device has work while the host is inside a model's call."""

    least_busy: float  # the work that went on after the host had moved on
    most_busy: float  # with all the time of the model's calls
    host_steps: dict[Node, float]  # the rest, by row
    is_shared: bool  # other calls may be keeping the device busy in the rest


def device_use(pipeline: Pipeline, run: Run) -> DeviceUse | None:
    """None unless events were recorded around its steps, and the device has passed nearly all."""
    nodes, stages = list(descend(pipeline.roots)), pipeline.staging.stages
    if not pipeline.end_to_end_ns or not any(shard.probes.device_timing == "events" for shard in run.shards):
        return None
    if sum(shard.probes.unresolved for shard in run.shards) > _SLIGHT * sum(node.device_calls for node in nodes):
        return None
    # A job's work that outlasts it is not taken from the loop's own steps, so the shares are not the device's.
    if any(node.launched_ns for node in descend(list(pipeline.in_jobs))) and is_side_by_side(pipeline.roots):
        return None
    models = {node for node in nodes if stages.get(node) == INFERENCE and node.role is not Role.REMOTE}
    if not any(node.launched_ns or (node.device_calls and node in models) for node in nodes):
        return None
    least = most = waited = 0.0
    host_steps = {}
    for node in nodes:
        share = pipeline.elapsed.own[node]
        is_wait = node.role is Role.QUEUE and node.name == DEVICE_WAIT
        busy = share if is_wait else share * min(node.launched_ns / (node.own_ns or 1), 1)
        least += busy
        waited += share if is_wait else 0
        if node in models or is_wait:
            most += share
        else:
            most += busy
            host_steps[node] = share - busy
    return DeviceUse(least, most, host_steps, waited > _SLIGHT or _iterations_overlap(pipeline))


def _iterations_overlap(pipeline: Pipeline) -> bool:
    if pipeline.is_request or pipeline.peak_concurrency > 1:
        return True
    # A model's call returns at once, so jobs can overlap although their timed calls never do.
    jobs = [part for _, part in pipeline.parts if part.kind is EntryKind.JOB]
    return any(part.end_to_end_ns > (1 + _SLIGHT) * wall_ns(part) for part in jobs)
