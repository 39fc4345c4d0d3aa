"""A flat list of where the time goes, largest first: for an entry point, the rest of the program, or the background."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pipeinstr.analysis.entries.account import WORKERS, Account, Background, Runner
from pipeinstr.analysis.entries.parts import MOST, Part, PartKind, parts_of, phrase_for
from pipeinstr.analysis.entries.pieces import scaled
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.entries.sampled_rows import SampledRow, rows_beside, rows_of_thread
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.stacks import ENOUGH_SAMPLES, CallSite
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node, descend, path_name, portable, walk

OTHER = "Other"
_MAX_NAME = 60


@dataclass(frozen=True)
class Cost:
    name: str
    location: str
    stage: str | None
    ms: float
    share: float
    sampled: bool = False
    waiting: float | None = None
    operation: str = ""  # its name without its callers
    defined_at: str = ""  # of a timed operation
    owner: str = ""  # the library's call that it is a step of, since two models may share one `forward`
    inside: str = ""  # as in "nearly all in iou"
    parts: tuple[Part, ...] = ()
    is_loading: bool = False
    runner: Runner | None = None  # for a cost in the background
    rows: int = 1  # that it is the sum of. One line's time before and after the model counts as one
    is_remote: bool = False
    mostly_fails: bool = False
    is_queue: bool = False
    hidden_ms: float = 0  # host time that is no part of `ms`, since a device was running earlier work

    @property
    def busy_ms(self) -> float:
        return self.ms * (1 - (self.waiting or 0))

    @property
    def is_in_workers(self) -> bool:
        return self.runner is not None and self.runner.kind == WORKERS

    @property
    def name_and_place(self) -> str:
        place = portable("", self.location, None)[1]
        # A library's `forward` or `preprocess` says little without its caller.
        with_callers = self.rows == 1 and not self.sampled and len(self.name) <= _MAX_NAME
        name = self.name if with_callers else self.operation
        if self.rows > 1 and self.owner:
            name = f"{self.owner} > {name}"
        return name if place == UNKNOWN_LOCATION else f"{name} ({place})"

    @property
    def your_part(self) -> str | None:
        """The line where most of a model's time goes to the user's own Python, if there is one."""
        part = self.parts[0] if self.parts else None
        if part is None or part.share <= MOST or part.kind is not PartKind.YOURS or not part.is_in_loop:
            return None
        return portable("", part.location, None)[1]

    def as_dict(self) -> dict[str, Any]:
        record = {key: getattr(self, key) for key in ("name", "location", "stage", "ms", "share", "sampled", "waiting")}
        record["inside"] = [part.as_dict() for part in self.parts]
        if self.hidden_ms:
            record["hidden_ms"] = self.hidden_ms
        if self.runner is not None:
            record["where"] = self.runner.name
        return record


def costs_of(pipeline: Pipeline, less_ns: Mapping[Node, float] | None = None) -> list[Cost]:
    """Own times per iteration, with Other among them. Shares are of elapsed time. `less_ns` is left out of both."""
    paths = list(walk(pipeline.steps))
    if pipeline.entry is not None:
        paths.append((pipeline.entry,))
    less_ns, shares = less_ns or {}, pipeline.elapsed.own
    if less_ns:
        shares = {node: share * (1 - less_ns.get(node, 0) / (node.own_ns or 1)) for node, share in shares.items()}
        left = sum(shares.values()) or 1
        shares = {node: share / left for node, share in shares.items()}
    costs = []
    for path in paths:
        node = path[-1]
        ms, stage = (node.own_ns - less_ns.get(node, 0)) / pipeline.iters / NS_PER_MS, pipeline.staging.stages.get(node)
        name = OTHER if node is pipeline.entry else path_name(path)
        cost = Cost(name, pipeline.location_of(path), stage, ms, shares[node], is_queue=node.role is Role.QUEUE)
        cost = replace(cost, hidden_ms=node.hidden_ns / pipeline.iters / NS_PER_MS)
        if (row := pipeline.sampled.get(node)) is not None:
            name = " > ".join([*(caller.name for caller in path[:-1]), row.title])
            costs.append(_of_row(replace(cost, name=name), row))
        elif ms or stage or node.hidden_ns:
            costs.append(_of_timed_call(cost, path, pipeline))
    return _largest_first(costs)


def _of_row(cost: Cost, row: SampledRow) -> Cost:
    return replace(cost, sampled=True, waiting=row.waiting, operation=row.name, inside=row.inside, parts=(*row.parts,))


def _of_timed_call(cost: Cost, path: tuple[Node, ...], pipeline: Pipeline) -> Cost:
    node, site = path[-1], pipeline.sites.get(path[0].id)
    if site is not None and len(path) == 1 and not node.children:
        # A library's model or tokenizer waits only for threads of its own, which are computing.
        is_computing = node.form is Form.HOOK and node.role is Role.STEP and site.waiting is not None
        cost = replace(cost, waiting=0.0 if is_computing else site.waiting)
    parts = parts_of(node.name, pipeline.inside.get(node, ()), is_model=cost.stage == INFERENCE)
    # The names inside a library's model say little, unless they are those of its layers.
    is_telling = bool(parts) and (cost.stage != INFERENCE or parts[0].is_layer or parts[0].kind is PartKind.YOURS)
    is_library_step = len(path) > 1 and node.form is path[-2].form is Form.HOOK
    return replace(
        cost,
        operation=node.name if cost.stage or node.role.is_wait or node in pipeline.unplaced else OTHER,
        defined_at=node.location,
        owner=path[-2].name if is_library_step and cost.stage else "",
        inside=phrase_for(parts) if is_telling and node.role is Role.STEP else "",
        parts=tuple(parts),
        is_loading=node.role is Role.LOADING,
        is_remote=node.role is Role.REMOTE,
        mostly_fails=2 * node.errors > node.calls,
    )


def by_operation(costs: list[Cost]) -> list[Cost]:
    """Each operation summed over the places that it is called from, under the details of the largest."""
    groups: dict[tuple[object, ...], list[Cost]] = {}
    for cost in costs:
        key = cost.owner, cost.operation, cost.sampled, "" if cost.operation == OTHER else cost.defined_at
        groups.setdefault(key, []).append(cost)
    sums = []
    for group in groups.values():
        largest = max(group, key=lambda cost: cost.share)
        ms, share = sum(cost.ms for cost in group), sum(cost.share for cost in group)
        sums.append(replace(largest, ms=ms, share=share, rows=len({(cost.name, cost.location) for cost in group})))
    return _largest_first(sums)


def costs_of_rows(rows: list[SampledRow], whole_ns: float | None = None) -> list[Cost]:
    """Times are for the whole run."""
    whole = whole_ns or sum(row.time_ns for row in rows) or 1
    costs = []
    for row in rows:
        cost = Cost(row.name, row.place.location, row.stage, row.time_ns / NS_PER_MS, row.time_ns / whole)
        costs.append(_of_row(cost, row))
    return costs


def costs_of_setup(account: Account) -> list[Cost]:
    """Times are for the whole run. Loading is left out."""
    nodes = [node for node in account.setup if node.role is not Role.LOADING]
    total, costs = sum(node.total_ns for node in nodes) or 1, []
    for node in nodes:
        site = account.sites.get(node.id)
        location = (site is not None and _called_at(site)) or node.location
        time = node.total_ns
        costs.append(Cost(node.name, location, node.label, time / NS_PER_MS, time / total, operation=node.name))
    return _largest_first(costs)


def costs_of_background(background: Background) -> list[Cost]:
    """Times are for the whole run, and shares of that thread's or those workers' time."""
    is_enough = sum(piece.samples for piece in background.pieces) >= ENOUGH_SAMPLES
    rows = rows_of_thread(background.pieces) if is_enough else []
    whole = sum(row.time_ns for row in rows) + sum(step.node.total_ns for step in background.steps) or 1
    timed, own_ns = [], Counter[str]()
    for step in background.steps:
        for node in descend([step.node]):
            time, waiting = node.own_ns, None if step.node.children else step.site.waiting
            if sum(seen.samples for seen in background.inside.get(node.location, ())) >= ENOUGH_SAMPLES:
                own_ns[node.location] += time
            else:
                ms = time / NS_PER_MS
                location = (node.form is Form.HOOK and _called_at(step.site)) or node.location
                timed.append(Cost(node.name, location, node.label, ms, time / whole, False, waiting, node.name))
    for location, time in own_ns.items():
        rows += rows_beside(scaled(background.inside[location], time), ())
    costs = [*costs_of_rows(rows, whole), *by_operation(timed)]
    return [replace(cost, runner=background.runner) for cost in _largest_first(costs)]


def _called_at(site: CallSite) -> str:
    return next((place.location for place in reversed(site.stack) if place.is_yours), "")


def _largest_first(costs: list[Cost]) -> list[Cost]:
    return sorted(costs, key=lambda cost: -cost.share)
