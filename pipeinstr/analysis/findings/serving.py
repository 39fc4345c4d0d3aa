"""A service that keeps its requests waiting: behind a blocked event loop, or for a free worker or thread."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.findings.case import Case, Finding
from pipeinstr.analysis.requests import arrival_of, blocking_of
from pipeinstr.analysis.wording import counted, duration, percent
from pipeinstr.model.labels import POOL_FULL, POOL_WAIT

_A_FIFTH = 0.2


def loop_blocked(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if pipeline.entry is not None and (blocking := blocking_of(pipeline, case.run)):
        times, time_ns, holder = blocking
        is_yours = holder is None or holder.is_yours
        who = pipeline.name if holder is None else f"{holder.named} in {pipeline.name}"
        inside = f", {holder.inside}" if holder and holder.inside else ""
        remedy = (
            "Make the handler a plain def, or await the step with asyncio.to_thread"
            if is_yours
            else "If that is a large request or reply, make it smaller, or send it as bytes"
        )
        text = (
            f"{who} holds the event loop for {duration(time_ns / times)} at a time{inside}, and other requests waited "
            f"{counted(times, 'time')}. {remedy}."
        )
        location = (holder and holder.location) or pipeline.entry.location
        yield Finding("loop-blocked", text, case.share(time_ns), location)


def saturated(case: Case) -> Iterator[Finding]:
    pipeline, arrival = case.pipeline, arrival_of(case.pipeline)
    if pipeline.entry is None or not pipeline.is_request:
        return
    own_ns = pipeline.end_to_end_ns / pipeline.iters
    pool_share = case.pipeline.elapsed.of(node for node in pipeline.queues if node.name == POOL_WAIT)
    if arrival.is_saturated:
        text = (
            f"The server was full: {percent(arrival.part_that_waited)} of the requests to {pipeline.name} waited "
            f"before the application got them. Clients saw at least {duration(own_ns + arrival.wait_ns)} on average, "
            f"not the {duration(own_ns)} shown. Unless middleware around the application takes that time, add "
            "workers if there are cores to spare, or send fewer at once."
        )
        yield Finding("saturated", text, case.share(arrival.wait_ns * pipeline.iters), pipeline.entry.location)
    elif pool_share >= _A_FIFTH and pipeline.entry.counters.get(POOL_FULL, 0) >= _A_FIFTH * pipeline.iters:
        text = (
            f"The thread pool was full, and requests to {pipeline.name} wait for a thread: {case.size(pool_share)}. "
            "If the handlers mostly wait, raise total_tokens of anyio's default thread limiter. If not, add workers."
        )
        yield Finding("saturated", text, pool_share, pipeline.entry.location)
