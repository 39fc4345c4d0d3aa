"""What the verdict says of a service whose requests wait: in a queue, or for a full server or event loop."""

from __future__ import annotations

from pipeinstr.analysis.batches import busy_share
from pipeinstr.analysis.costs import OTHER, Cost
from pipeinstr.analysis.entries.account import Account, busy_ns
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.entries.sampled_rows import FRAMEWORK
from pipeinstr.analysis.requests import Holder, arrival_of, blocking_of, holder_of
from pipeinstr.analysis.wording import duration, percent
from pipeinstr.model.device_rows import DEVICE_WAIT
from pipeinstr.model.labels import INFERENCE, POOL_WAIT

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
