"""What the verdict says of a service whose requests wait: in a queue, or for a lock, a full server or an event loop."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.batches import busy_share
from pipeinstr.analysis.costs import OTHER, Cost
from pipeinstr.analysis.entries.account import Account, busy_ns
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.entries.sampled_rows import FRAMEWORK
from pipeinstr.analysis.headroom import ResourceKind, headroom_of
from pipeinstr.analysis.locks import contended_lock, hold_of, largest_work, pool_wait_ns
from pipeinstr.analysis.requests import Holder, arrival_of, blocking_of, holder_of
from pipeinstr.analysis.wording import duration, percent
from pipeinstr.model.device_rows import DEVICE_WAIT
from pipeinstr.model.labels import INFERENCE, POOL_WAIT
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import descend

_MUCH_BLOCKED, _MOSTLY_HELD = 0.2, 0.5  # of the time in which a route was being served
_BUSY_BATCHER = 0.7


def of_a_full_server(account: Account, finding: str, largest: Cost) -> tuple[str, str] | None:
    """The finding and the advice to give in place of the usual ones, if requests wait before the application does.

    On a full event loop the largest row is a victim's `await`, so the finding is whichever step holds the loop.
    """
    main, arrival = account.pipelines[0], arrival_of(account.pipelines[0])
    clients = f"clients waited about {duration(arrival.wait_ns)} more than this"
    if blocked := _of_a_blocked_event_loop(account):
        finding, remedy = blocked
        return finding, f"{remedy}: the server was full, and {clients}" if arrival.is_saturated else remedy
    if locked := _of_a_lock(account, largest):
        return locked
    if not (arrival.is_saturated or arrival.is_stalled):
        return None
    holders = [(holder, p) for p in account.pipelines if (holder := holder_of(p, account.run, only_long=False))]
    if arrival.is_saturated and sum(holder.time_ns for holder, _ in holders) >= _MOSTLY_HELD * busy_ns(main.roots):
        holder, route = max(holders, key=lambda pair: pair[0].time_ns)
        finding = f"The event loop is full, mostly with {_step_of(route, holder, main)}"
    elif arrival.is_stalled and largest.stage != INFERENCE and not largest.is_queue:
        return finding, (
            "But requests often found the event loop busy, which makes every await look slow: look for a blocking step "
            "in a task, a batcher or a WebSocket handler, and move it to a thread"
        )
    elif not arrival.is_saturated:
        return None
    return finding, f"The server was full and {clients}, so make that faster or add workers"


def _of_a_blocked_event_loop(account: Account) -> tuple[str, str] | None:
    main = account.pipelines[0]
    blockers = [(blocking, p) for p in account.pipelines if (blocking := blocking_of(p, account.run))]
    if not (main.is_request and blockers):
        return None
    (times, blocked_ns, holder), route = max(blockers, key=lambda pair: pair[0].time_ns)
    if route.is_repeat or not blocked_ns >= _MUCH_BLOCKED * busy_ns(main.roots) > 0:
        return None
    who = route.name if holder is None else _step_of(route, holder, main)
    finding = f"{who} holds the event loop for {duration(blocked_ns / times)} at a time, while other requests wait"
    if holder is None or holder.is_yours:
        return finding, "Move it to a thread"
    return finding, "Send less in each request and reply"


def _of_a_lock(account: Account, largest: Cost) -> tuple[str, str] | None:
    """The largest wait may be for a thread, if the threads are all waiting for the lock."""
    main = account.pipelines[0]
    lock = contended_lock(main)
    if lock is None or not largest.is_queue or largest.operation not in (lock.name, POOL_WAIT):
        return None
    finding = f"Waiting for {lock.named} takes {percent(lock.wait_ns / main.end_to_end_ns)} of it"
    if (pool_share := pool_wait_ns(main) / main.end_to_end_ns) >= _MUCH_BLOCKED:
        finding += f", and for the threads that wait there {percent(pool_share)}"
    if (hold := hold_of(lock.name, main, account.run)) is not None:
        return finding, (
            f"{hold.step} holds it, so make that faster: halving the time that it is held would at least halve the "
            "wait, and more threads would not help"
        )
    work = largest_work(main)
    return finding, f"Hold it for less, or make {work.name_and_place if work else 'the work'} faster"


def on_headroom(account: Account) -> Iterator[str]:
    """A sentence, where the headroom can be told."""
    if not account.pipelines[0].is_request or (headroom := headroom_of(account)) is None:
        return
    resource = headroom.resource
    names = {
        ResourceKind.EVENT_LOOP: "the event loop",
        ResourceKind.POOL: f"the pool of {resource.size:,} threads" if resource.size > 1 else "a worker's one thread",
        ResourceKind.LOCK: resource.name,
        ResourceKind.BATCHER: "the batcher",
    }
    holder = f", mostly with {resource.holder}" if resource.holder else ""
    rate = float(f"{headroom.requests_a_second:.2g}")
    routes = [root for pipeline in account.pipelines if pipeline.is_request for root in pipeline.roots]
    has_remote_calls = any(node.role is Role.REMOTE for node in descend(routes))
    condition = ", if the remote services and its connections to them allow that many" if has_remote_calls else ""
    yield (
        f"Headroom: {names[resource.kind]} was busy {percent(headroom.busy)} of the time{holder}, so the service could "
        f"take about {rate:,g} requests a second{condition}"
    )


def _step_of(route: Pipeline, holder: Holder, main: Pipeline) -> str:
    return holder.named if route is main else f"{holder.named} in {route.name}"


def queue_advice(main: Pipeline, costs: list[Cost], account: Account) -> str:
    """A queue is long because what serves it is full, or because a batcher waits for more requests."""
    work = next((cost for cost in costs if not cost.is_queue and cost.operation != OTHER), None)
    faster = "the work" if work is None or work.operation == FRAMEWORK else work.name_and_place
    if costs[0].operation == DEVICE_WAIT:
        return f"The requests share one device, so run them in batches, add a device, or make {faster} faster"
    if costs[0].sampled and costs[0].operation != POOL_WAIT:
        return f"Only so many can hold it at once, so hold it for less, or make {faster} faster"
    batch = next((p for p in account.pipelines if p.is_batch and p.roots[0].location in main.batches), None)
    if batch is None or not (busy := busy_share(batch, account.run)):
        return f"Serve more at once, or make {faster} faster"
    seen = f"Batches hold {round(batch.batch_size, 1):,} on average and run {percent(busy)} of the time"
    # A batcher cannot have waited for more requests for longer than it was idle.
    idle_ns = batch.end_to_end_ns / batch.iters * (1 - busy) / busy
    if busy >= _BUSY_BATCHER or main.queue_ns / main.iters > 2 * idle_ns:
        return f"{seen}, so requests wait for earlier ones: allow larger batches, add workers, or make {faster} faster"
    return f"{seen}, so shorten the batcher's wait for more requests, or allow larger batches if they come in bursts"
