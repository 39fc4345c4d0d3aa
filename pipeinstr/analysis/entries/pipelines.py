"""The stage view: outermost operations grouped into pipelines, each with its time by stage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from pipeinstr.analysis.elapsed import Elapsed
from pipeinstr.analysis.entries.pieces import StackTime, last_of_yours
from pipeinstr.analysis.entries.sampled_rows import SampledRow
from pipeinstr.analysis.entries.stages import Staging, assign_stages, label_of, looks_like_inference
from pipeinstr.model.device_rows import id_of_call_after, is_device_row, with_device_work, with_earlier_work_inside
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import ENTRY_POINT_NAME, INFERENCE, STAGES
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import CallSite, Stack
from pipeinstr.model.tree import Node, descend, path_name, walk

NS_PER_MS = 1_000_000
END_TO_END = "End-to-End"


class EntryKind(Enum):
    """What it is that the program repeats."""

    LOOP = auto()  # a loop in the user's source
    JOB = auto()  # an untimed function of the user's that a pool, a thread or an event loop calls again and again
    ONE_CALL = auto()  # an untimed call into a library, in no loop, that is or holds the model
    CALL = auto()  # a timed function
    REQUEST = auto()
    BATCH = auto()
    STEPS = auto()  # timed steps, called by a loop that was not seen


@dataclass(eq=False)
class Pipeline:
    """An entry point with all below it, or the steps of a bare loop."""

    kind: EntryKind
    entry: Node | None
    steps: list[Node]
    staging: Staging
    pacer: Node  # the operation that sets the number of iterations
    iters: int
    instances: float
    setup: list[Node] = field(default_factory=list)
    sampled: dict[Node, SampledRow] = field(default_factory=dict)  # the nodes below it that stand for sampled rows
    sites: dict[int, CallSite] = field(default_factory=dict)  # of its outermost calls, by id
    pieces: list[StackTime] = field(default_factory=list)  # of a loop: its timed calls and sampled rows, by stack
    inside: dict[Node, list[StackTime]] = field(default_factory=dict)  # the own time of timed calls that are one row
    called_from: dict[Node, Stack] = field(default_factory=dict)  # for inner calls, from their caller's frame on
    in_jobs: set[Node] = field(default_factory=set)  # the steps of a loop that ran on a pool's threads
    are_passes_counted: bool = True  # or else `iters` is 1, and the times are totals
    idle_ns: int = 0  # between a loop's passes
    parts: list[tuple[Shard, Pipeline]] = field(default_factory=list)  # of a loop, in each process
    shards: list[Shard] = field(default_factory=list)  # the run's, without the calls that went to a loop or to set-up
    call_sites: set[tuple[str, int]] = field(default_factory=set)  # its own, each as a shard's id and a number there
    is_repeat: bool = False  # others hold its time too, so a sum over entry points leaves it out: see `ranked`

    @property
    def name(self) -> str:
        return "(loop)" if self.entry is None else self.entry.name

    @property
    def is_loop(self) -> bool:
        """Its entry point was not timed itself, but found from the stacks of its steps."""
        return self.kind in (EntryKind.LOOP, EntryKind.JOB, EntryKind.ONE_CALL)

    @property
    def is_request(self) -> bool:
        return self.kind is EntryKind.REQUEST

    @property
    def roots(self) -> list[Node]:
        return self.steps if self.entry is None else [self.entry]

    @property
    def batch_size(self) -> float:
        size = self.instances / self.iters
        return int(size) if size.is_integer() else size

    @property
    def latencies(self) -> Histogram:
        """Of its iterations. Where those were not measured one by one, the model's calls stand in."""
        return (self.entry.iterations if self.entry else None) or self.pacer.durations

    @cached_property
    def end_to_end_ns(self) -> int:
        return sum(root.total_ns for root in self.roots)

    @cached_property
    def elapsed(self) -> Elapsed:
        return Elapsed(self.roots, self.staging.stages, self.in_jobs)

    @cached_property
    def detail(self) -> list[tuple[str, Node]]:
        """The paths that have a stage, by their name below the entry point, and the steps that could get none."""
        rows = []
        for path in walk(self.steps):
            node = path[-1]
            is_empty_handler = node.role is Role.HANDLER and node.children and not node.self_ns
            if (self.staging.stages[node] and not is_empty_handler) or node in self.unplaced:
                rows.append((path_name(path), node))
        return rows

    @cached_property
    def unplaced(self) -> set[Node]:
        """The steps whose time is Other, since it is not known on which side of a model they are."""
        rows = {node for node, row in self.sampled.items() if row.stage is None and not row.is_queue}
        if self.is_request:  # the framework and the middleware are on both sides
            rows -= set(self.steps)
        retry_waits = {node for node in descend(self.steps) if node.role is Role.RETRY}
        return rows | retry_waits | self.staging.unplaced

    @cached_property
    def queues(self) -> list[Node]:
        return [node for node in descend(self.roots) if node.role is Role.QUEUE]

    @cached_property
    def queue_ns(self) -> int:
        """The part of Other that was spent in queues."""
        return sum(queue.own_ns for queue in self.queues)

    @cached_property
    def delegated_ns(self) -> int:
        """The part of Other that was spent waiting for another process of the launch."""
        return sum(node.own_ns for node in descend(self.roots) if node.role is Role.DELEGATED)

    @property
    def untimed_ns(self) -> int:
        """The part of Other that nothing explains."""
        return self.summary_ns["Other"] - self.queue_ns - self.delegated_ns - sum(n.own_ns for n in self.unplaced)

    @property
    def is_batch(self) -> bool:
        return self.kind is EntryKind.BATCH

    @cached_property
    def batches(self) -> set[str]:
        """The locations of the batches that it waited for."""
        return {node.location for node in descend(self.steps) if node.role is Role.BATCH}

    @property
    def peak_concurrency(self) -> int:
        """In one process. For a loop it is that of its busiest step, and in older runs 0."""
        return max((node.peak_concurrency for node in (*self.roots, *self.steps)), default=0)

    @cached_property
    def summary_ns(self) -> dict[str, int]:
        by_stage: dict[str | None, int] = dict.fromkeys((*STAGES, None), 0)
        overlap = 0
        for node in descend(self.roots):
            by_stage[self.staging.stages.get(node)] += node.own_ns
            overlap += node.overlap_ns
        summary = {stage.capitalize(): by_stage[stage] for stage in STAGES}
        summary |= {"Core": sum(summary.values()), "Other": by_stage[None], END_TO_END: self.end_to_end_ns}
        return summary | {name: time for name, time in (("Overlap", overlap), ("Queue", self.queue_ns)) if time}

    def location_of(self, path: tuple[Node, ...]) -> str:
        """For a library's function, the user's line that leads to it says more than its place in the library."""
        node = path[-1]
        if node in self.sampled or not (node.form is Form.HOOK or is_device_row(node) or "-packages" in node.location):
            return node.location
        for caller in (*reversed(path), *self.roots[:1]):
            site = self.sites.get(caller.id)
            if site is None and is_device_row(caller):
                site = self.sites.get(id_of_call_after(caller))
            place = last_of_yours(self.called_from.get(caller) or (site.stack if site else ()))
            if place is not None:
                return place.location
        return node.location

    def detail_rows(self) -> list[tuple[Any, ...]]:
        return [self._row(name, node.own_ns) for name, node in self.detail]

    def summary_rows(self) -> list[tuple[Any, ...]]:
        return [self._row(name, time) for name, time in self.summary_ns.items()]

    def _row(self, name: str, time_ns: int) -> tuple[Any, ...]:
        per_iter, per_instance = time_ns / (self.iters * NS_PER_MS), time_ns / (self.instances * NS_PER_MS)
        return self.iters, self.batch_size, self.instances, name, per_iter, per_instance


def operation_rows(nodes: Sequence[Node]) -> list[tuple[str, str]]:
    """Name and location of each timed operation in and below `nodes`, once each. A loop or a sampled row has no id."""
    return list(dict.fromkeys((node.name, node.location) for node in descend(nodes) if node.id))


def find_pipelines(roots: list[Node], inference_names: Collection[str], batch_size: int | None) -> list[Pipeline]:
    """The pipelines, with the one that `gather` shows first."""
    candidates = [root for root in roots if root.name != ENTRY_POINT_NAME or label_of(root, inference_names)]
    candidates = [root for root in candidates if root.role not in (Role.REQUEST, Role.BATCH)]
    members = [root for root in candidates if label_of(root, inference_names) or not root.children]
    if not any(
        label_of(root, inference_names) or looks_like_inference(root) or root.role is Role.REMOTE for root in members
    ):
        members = []
    grouped = set(members)
    pipelines = [_from_entry(root, inference_names, batch_size) for root in roots if root not in grouped]
    if members:
        pipelines.append(_from_bare_loop(members, inference_names, batch_size))
    return ranked(pipelines)


def ranked(pipelines: list[Pipeline]) -> list[Pipeline]:
    """The main one first. This also marks the repeats: batches that requests mirror, waits for a worker, clients."""
    mirrored = {location for pipeline in pipelines for location in pipeline.batches}
    clients = _clients(pipelines)
    has_model = any(p.staging.has_inference and not p.delegated_ns and p not in clients for p in pipelines)
    for pipeline in pipelines:
        is_mirrored = pipeline.is_batch and pipeline.roots[0].location in mirrored
        pipeline.is_repeat = is_mirrored or (has_model and pipeline.delegated_ns > 0) or pipeline in clients
    return sorted(pipelines, key=lambda pipeline: (pipeline in clients, precedence(pipeline)))


def _clients(pipelines: list[Pipeline]) -> set[Pipeline]:
    """The load tests of a service in the same launch: they have no model, and send about what it answers."""
    answered = sum(pipeline.iters for pipeline in pipelines if pipeline.is_request)
    others = (pipeline for pipeline in pipelines if not pipeline.is_request and pipeline.name != ENTRY_POINT_NAME)
    return {pipeline for pipeline in others if 0 < _requests_sent(pipeline) <= 2 * answered}


def _requests_sent(pipeline: Pipeline) -> int:
    """By one that has no model but at the other end. A model's SDK, which counts items, is taken to call another's."""
    models = [node for node in descend(pipeline.steps) if node.label == INFERENCE] or pipeline.staging.guessed
    if any(node.label and (node.role is not Role.REMOTE or node.items) for node in models):
        return 0
    return sum(node.calls for node in models if node.role is Role.REMOTE)


def _from_entry(entry: Node, inference_names: Collection[str], batch_size: int | None) -> Pipeline:
    entry, iters = with_earlier_work_inside(entry), entry.iters or 1
    staging = assign_stages(entry.children, inference_names)
    kind = {Role.REQUEST: EntryKind.REQUEST, Role.BATCH: EntryKind.BATCH}.get(entry.role, EntryKind.CALL)
    return Pipeline(kind, entry, entry.children, staging, entry, iters, entry.items or iters * (batch_size or 1))


def _from_bare_loop(members: list[Node], inference_names: Collection[str], batch_size: int | None) -> Pipeline:
    staging = assign_stages(members, inference_names)
    maybe_setup = {node for node in members if node.calls == 1 and not label_of(node, inference_names)} - {
        *staging.guessed
    }
    retry_waits = [node for node in members if node.role is Role.RETRY]
    maybe_setup -= set(retry_waits)
    inference = (node for node in descend(members) if staging.stages[node] == INFERENCE)
    pacer = next(inference, None) or next(node for node in members if node not in maybe_setup)
    retried = min(sum(wait.calls for wait in retry_waits), pacer.errors)  # the tries of one call are one iteration
    iters = pacer.calls - retried or 1
    setup = [node for node in members if node in maybe_setup and iters > 1]
    steps = [node for node in members if node not in maybe_setup or iters == 1]
    items = next((node.items for node in (pacer, *steps) if node.items), 0)
    if any(step.launched_before_ns for step in steps):
        steps = with_device_work(steps)
        staging = assign_stages([*setup, *steps], inference_names)
    return Pipeline(EntryKind.STEPS, None, steps, staging, pacer, iters, items or iters * (batch_size or 1), setup)


def precedence(pipeline: Pipeline) -> tuple[int, bool, int]:
    if pipeline.entry is None:
        rank = 2
    elif pipeline.entry.name == ENTRY_POINT_NAME:
        rank = 0
    else:
        rank = 1 if pipeline.staging.has_inference else 3
    return rank, pipeline.is_repeat and pipeline.is_batch, -pipeline.end_to_end_ns
