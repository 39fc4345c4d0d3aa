"""How busy a service's scarcest resource was, and so how many requests a second it could take.

A resource that is busy for a part of the time at one rate is full at that rate over that part. This holds only if
nothing else fills first, so most of this file is about when to say nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from pipeinstr.analysis.entries.account import Account
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.first_pass import one_off_ns
from pipeinstr.analysis.locks import hold_of, largest_work, locks_of, pool_wait_ns
from pipeinstr.analysis.requests import arrival_of, holder_of
from pipeinstr.model.histogram import bucket_of
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Run
from pipeinstr.model.tree import Node, walk

_ENOUGH_REQUESTS, _LONG_ENOUGH_NS = 50, 1_000_000_000
_LEAST_NS = 4_000_000  # for each request. Below this, the server's own work, which is not measured, counts too much
_BUSY_ENOUGH = 0.2  # below this, a scarcer resource may have kept nobody waiting yet, and so be unseen
_SLIGHT = 0.1
_LEEWAY = 1.2
_MOSTLY_FULL = 0.8  # of the batches


class ResourceKind(Enum):
    EVENT_LOOP = auto()
    POOL = auto()  # the server's threads; or its process, if that serves one request at a time
    LOCK = auto()
    BATCHER = auto()


class Resource(NamedTuple):
    """Something that requests take turns at."""

    kind: ResourceKind
    held_ns: float  # in all processes
    holder: str  # the step that holds it most, with its place. Empty if that is not known
    size: int = 1  # how many can hold it at once in a process
    name: str = ""  # of a lock
    explained_wait_ns: float = 0  # the queue time that is a wait for it


class Headroom(NamedTuple):
    resource: Resource
    busy: float
    requests_a_second: float  # at which it would be full


def headroom_of(account: Account) -> Headroom | None:
    """For all routes together, in the mix in which they were asked for. None where it cannot be told."""
    routes = [p for p in account.pipelines if p.is_request and not p.is_repeat]
    requests, periods = sum(route.iters for route in routes), _periods(routes, account.run)
    if requests < _ENOUGH_REQUESTS or not periods:
        return None
    period_ns = max(end for _, end in periods) - min(start for start, _ in periods)
    serving_ns = sum(end - start for start, end in periods)
    resources = [*_event_loop(routes, account.run), *_pool(routes), *_locks(routes, account.run)]
    resources += _batchers(routes, account.pipelines)
    if period_ns < _LONG_ENOUGH_NS or not resources:
        return None
    scarcest = max(resources, key=lambda resource: resource.held_ns / resource.size)
    busy = scarcest.held_ns / scarcest.size / serving_ns
    if not 0 < busy <= 1 + _SLIGHT:  # then it is several, as when each of two objects has a `self.lock`
        return None
    if not _is_measured_well(scarcest, routes, requests) or _may_hide_a_scarcer(scarcest, busy, resources, routes):
        return None
    if min(_compute_share(account, serving_ns, period_ns), 1) > _LEEWAY * busy:
        return None
    busy = min(busy, 1)
    return Headroom(scarcest, busy, requests * 1e9 / period_ns / busy)


def _periods(routes: list[Pipeline], run: Run) -> list[tuple[int, int]]:
    """From each process's first request to its last. Empty if some are known only as a sum."""
    ids, periods = {route.pacer.id for route in routes}, []
    for shard in run.shards:
        roots = [root for root in shard.tree(MEASURED).children if root.id in ids and root.ended_ns]
        if roots and shard.processes > 1:
            return []
        if roots:
            periods.append((min(root.started_ns for root in roots), max(root.ended_ns for root in roots)))
    return periods


def _event_loop(routes: list[Pipeline], run: Run) -> Iterator[Resource]:
    if held_ns := sum(route.pacer.loop_held_ns for route in routes):
        holder = holder_of(max(routes, key=lambda route: route.pacer.loop_held_ns), run, only_long=False)
        yield Resource(ResourceKind.EVENT_LOOP, held_ns, holder.named if holder else "")


def _pool(routes: list[Pipeline]) -> Iterator[Resource]:
    def needed_ns(route: Pipeline) -> int:
        """A thread that waits in another queue is held only because that one is full."""
        return max(route.pacer.pool_held_ns - (route.queue_ns - pool_wait_ns(route)), 0)

    if size := max(route.pacer.pool_size for route in routes):
        work = largest_work(max(routes, key=needed_ns))
        yield Resource(ResourceKind.POOL, sum(map(needed_ns, routes)), work.name_and_place if work else "", size)


def _locks(routes: list[Pipeline], run: Run) -> Iterator[Resource]:
    """A semaphore is left out, since how many it admits is not known."""
    waits = [lock for route in routes for lock in locks_of(route) if lock.admits_one]
    for name in dict.fromkeys(lock.name for lock in waits):
        if holds := [hold for route in routes if (hold := hold_of(name, route, run))]:
            step = max(holds, key=lambda hold: hold.step_ns).step
            wait_ns = sum(lock.wait_ns for lock in waits if lock.name == name)
            yield Resource(ResourceKind.LOCK, sum(hold.time_ns for hold in holds), step, 1, name, wait_ns)


def _batchers(routes: list[Pipeline], pipelines: list[Pipeline]) -> Iterator[Resource]:
    """Batches grow with the load, so a batcher's limit shows only once they stay at one size while requests queue."""
    for batch in (pipeline for pipeline in pipelines if pipeline.is_batch):
        sizes, served = batch.pacer.sizes, [route for route in routes if batch.pacer.location in route.batches]
        wait_ns = sum(node.own_ns for route in served for node in route.queues if node not in route.sampled)
        wait_ns -= sum(map(pool_wait_ns, served))
        has_backlog = (
            bool(served) and wait_ns / sum(route.iters for route in served) >= batch.end_to_end_ns / batch.iters
        )
        if has_backlog and sizes and sizes.buckets.get(bucket_of(sizes.high), 0) >= _MOSTLY_FULL * sizes.count:
            work = largest_work(batch)
            holder, size = work.name_and_place if work else "", batch.peak_concurrency or 1
            yield Resource(ResourceKind.BATCHER, batch.end_to_end_ns, holder, size, explained_wait_ns=wait_ns)


def _is_measured_well(resource: Resource, routes: list[Pipeline], requests: int) -> bool:
    cold_ns = sum(ns for route in routes for node, ns in one_off_ns(route).items() if node.role is not Role.QUEUE)
    return resource.held_ns / resource.size >= _LEAST_NS * requests and cold_ns <= _SLIGHT * resource.held_ns


def _may_hide_a_scarcer(scarcest: Resource, busy: float, resources: list[Resource], routes: list[Pipeline]) -> bool:
    """Whether something whose limit is not known may be the scarcest in truth."""
    if _LEEWAY * busy >= 1:  # the service has taken nearly that rate already
        return False
    work_ns = sum(route.end_to_end_ns - route.queue_ns for route in routes)
    # Only the server's pool is measured. A wait for a thread in another route is for an executor of the program's.
    unexplained_ns = sum(route.queue_ns - (pool_wait_ns(route) if route.pacer.pool_size else 0) for route in routes)
    unexplained_ns -= round(sum(resource.explained_wait_ns for resource in resources))
    if unexplained_ns > _SLIGHT * work_ns or any(arrival_of(route).is_stalled for route in routes):
        return True
    has_batcher = any(resource.kind is ResourceKind.BATCHER for resource in resources)
    if not has_batcher and any(route.batches for route in routes):
        return True
    is_most_of_the_work = scarcest.size == 1 and 2 * scarcest.held_ns >= work_ns
    return busy < _BUSY_ENOUGH and not is_most_of_the_work


def _compute_share(account: Account, serving_ns: int, period_ns: int) -> float:
    """How busy the processors were at most: a process may have one GIL, and all share the cores or the device."""
    entries = [p for p in account.pipelines if p.is_batch or (p.is_request and not p.is_repeat)]
    computing_ns = sum(map(_computing_ns, entries))
    processes = [shard.process for shard in account.run.shards if shard.trees]
    cores = sum({process.host: process.cores for process in processes}.values())
    threads = max((count for process in processes for count in process.threads.values()), default=1)
    at_once = 1 if any(process.devices for process in processes) else max(cores / max(threads, 1), 1)
    return max(computing_ns / serving_ns, computing_ns / period_ns / at_once)


def _computing_ns(pipeline: Pipeline) -> float:
    """All time that is not known to be a wait. A batch counts once, in its own entry point."""
    paths = walk(pipeline.roots)
    return sum(_busy_ns(path[-1], pipeline) for path in paths if all(n.role is not Role.BATCH for n in path[1:]))


def _busy_ns(node: Node, pipeline: Pipeline) -> float:
    if node.role.is_wait or node.role is Role.REMOTE:
        return 0
    row = pipeline.sampled.get(node)
    pieces = pipeline.inside.get(node) if row is None else row.pieces
    return sum(piece.busy_ns for piece in pieces) if pieces else node.own_ns
