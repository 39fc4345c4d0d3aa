"""A service that keeps its requests waiting: behind a blocked event loop, or for a lock, a free worker or a thread."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.locks import contended_lock, hold_of, largest_work
from pipeinstr.analysis.requests import arrival_of, blocking_of
from pipeinstr.analysis.wording import counted, duration, percent
from pipeinstr.model.labels import POOL_FULL, POOL_WAIT

LOOP_BLOCKED = FindingKind("loop-blocked")
LOCK = FindingKind("lock", likely_saves=0.5)
SATURATED = FindingKind("saturated", likely_saves=0.5)

_A_FIFTH = 0.2


def loop_blocked(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if pipeline.entry is None or (blocking := blocking_of(pipeline, case.run)) is None:
        return
    times, time_ns, holder = blocking
    who, inside, location = pipeline.name, "", pipeline.entry.location
    remedy = "Make the handler a plain def, or await the step with asyncio.to_thread."
    if holder is not None:
        who, location = f"{holder.named} in {pipeline.name}", holder.location or location
        if holder.inside:
            inside = f", {holder.inside}"
        if not holder.is_yours:
            remedy = "If that is a large request or reply, make it smaller, or send it as bytes."
    seen = (
        f"{who} holds the event loop for {duration(time_ns / times)} at a time{inside}, and other requests waited "
        f"{counted(times, 'time')}."
    )
    share = case.share(time_ns)
    yield Finding(LOOP_BLOCKED, subject=pipeline.name, seen=seen, remedy=remedy, share=share, location=location)


def lock(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if (found := contended_lock(pipeline)) is None:
        return
    share = case.share(found.wait_ns)
    who = "Requests to" if pipeline.is_request else "Calls of"
    seen = f"{who} {pipeline.name} wait for {found.named}: {case.size(share)}"
    if _is_pool_full(case):
        behind = _pool_share(case)
        seen += f", and {percent(behind)} more for the threads that wait there"
        share = min(share + behind, 1)
    if (hold := hold_of(found.name, pipeline, case.run)) is not None:
        seen += f". {hold.step} holds it, for {duration(hold.step_ns / pipeline.iters)} each"
    elif (work := largest_work(pipeline)) is not None:
        seen += f". It is probably held by {work.name_and_place}"
    remedy = (
        "Make that faster, which shortens the wait as much, or hold it for less, or serve from more copies of the "
        "model. More threads would only wait there too."
    )
    yield Finding(LOCK, subject=found.name, seen=f"{seen}.", remedy=remedy, share=share, location=found.location)


def saturated(case: Case) -> Iterator[Finding]:
    pipeline, arrival = case.pipeline, arrival_of(case.pipeline)
    if pipeline.entry is None or not pipeline.is_request:
        return
    own_ns = pipeline.end_to_end_ns / pipeline.iters
    if arrival.is_saturated:
        share = case.share(arrival.wait_ns * pipeline.iters)
        seen = (
            f"The server was full: {percent(arrival.part_that_waited)} of the requests to {pipeline.name} waited "
            f"before the application got them. Clients saw at least {duration(own_ns + arrival.wait_ns)} on average, "
            f"not the {duration(own_ns)} shown."
        )
        remedy = (
            "Unless middleware around the application takes that time, add workers if there are cores to spare, or "
            "send fewer at once."
        )
    elif _is_pool_full(case) and contended_lock(pipeline) is None:
        share = _pool_share(case)
        seen = f"The thread pool was full, and requests to {pipeline.name} wait for a thread: {case.size(share)}."
        remedy = (
            "If the handlers mostly wait, raise total_tokens of anyio's default thread limiter. If not, add workers."
        )
    else:
        return
    location = pipeline.entry.location
    yield Finding(SATURATED, subject=pipeline.name, seen=seen, remedy=remedy, share=share, location=location)


RULES = (loop_blocked, lock, saturated)


def _pool_share(case: Case) -> float:
    return case.pipeline.elapsed.of(node for node in case.pipeline.queues if node.name == POOL_WAIT)


def _is_pool_full(case: Case) -> bool:
    times_full = case.pipeline.pacer.counters.get(POOL_FULL, 0)
    return _pool_share(case) >= _A_FIFTH and times_full >= _A_FIFTH * case.pipeline.iters
