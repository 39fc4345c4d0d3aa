"""A loop that waits: for its input, or for the network."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.pieces import StackTime, waiting_part
from pipeinstr.analysis.entries.sampled_rows import rows_of_thread
from pipeinstr.analysis.entries.step_names import IN_LOADER
from pipeinstr.analysis.entries.waits import is_name_of_rest
from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.repeated_setup import restarted_loaders, restarted_pools
from pipeinstr.analysis.findings.retries import retries
from pipeinstr.analysis.wording import percent
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import walk

STARVED = FindingKind("starved", is_about_its_row=True, likely_saves=0.6)
REMOTE_WAIT = FindingKind("remote-wait", likely_saves=0.6)

_A_FIFTH = 0.2
_MOSTLY = 0.5
_MUCH_SLEEP = 0.02
_CALLS_IN_TURN = 3
_FETCHER = re.compile(r"torch[/\\]utils[/\\]data[/\\]_utils[/\\]fetch\.py$")
_QUEUE = re.compile(r"[/\\](queues?|pool|futures[/\\]_base)\.py$")


class _Cause(NamedTuple):
    """Why the input is late."""

    seen: str
    remedy: str


def starved(case: Case) -> Iterator[Finding]:
    restarted = {sample.node for samples in restarted_loaders(case) for sample in samples}
    for node, row in case.pipeline.sampled.items():
        if node in restarted:  # more workers would only take longer to start
            continue
        in_loader = [piece for piece in row.pieces if any(IN_LOADER.search(place.file) for place in piece.stack)]
        pieces = in_loader or [piece for piece in row.pieces if _is_taking_from_a_queue(piece)]
        share = case.share(sum(piece.time_ns for piece in pieces))
        if share < _A_FIFTH:
            continue
        if not in_loader and restarted_pools(case):
            continue
        waiting = waiting_part(pieces)
        if any(_FETCHER.search(place.file) for piece in pieces for place in piece.stack):
            cause: _Cause | None = _loader_without_workers(pieces)
        elif in_loader and waiting is not None and share * waiting < _A_FIFTH:
            continue  # it starts workers, or takes over their batches, or shares a core with them
        else:
            cause = _busy_producer(case, bool(in_loader))
            if not cause and (in_loader or any(map(_is_in_a_queue, pieces))):
                cause = _blocked_producer(case, bool(in_loader))
        if cause:
            what = "its DataLoader" if in_loader else "a queue"
            location = row.place.location
            seen = f"The loop waits for {what} at {short(location)}: {case.size(share)}. {cause.seen}".rstrip()
            yield Finding(STARVED, subject=row.name, seen=seen, remedy=cause.remedy, share=share, location=location)


def remote_wait(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if pipeline.is_repeat and not pipeline.is_batch:  # it tests a service of this launch, at a pace of its choosing
        return
    if any((finding.share or 0) >= _MUCH_SLEEP for finding in retries(case)):  # more at once would fail more often
        return
    paths = [path for path in walk(case.outermost) if path[-1].role is Role.REMOTE]
    calls = [path[-1] for path in paths]
    count, share = sum(call.calls for call in calls), case.share_of(calls)
    if sum(call.errors for call in calls) >= _MOSTLY * count:
        return
    is_concurrent = "Overlap" in pipeline.summary_ns or any(shard.peak_concurrency > 1 for shard in case.run.shards)
    # A service that makes one call for each request has no two that it could make together.
    are_in_turn = count >= _CALLS_IN_TURN and (case.is_written_loop or count >= 2 * pipeline.iters)
    if are_in_turn and share >= _A_FIFTH and not is_concurrent and len(pipeline.parts) <= 1:
        largest = max(paths, key=lambda path: path[-1].total_ns)
        location, where = case.line_of_call(largest)
        seen = (
            f"{count:,} network calls are made one after another{where}, mostly {largest[-1].name}: {case.size(share)}."
        )
        remedy = (
            "Unless each needs the last one's reply, make them side by side, with a thread pool or asyncio.gather, or "
            "send more in each."
        )
        yield Finding(REMOTE_WAIT, subject=largest[0].name, seen=seen, remedy=remedy, share=share, location=location)


RULES = (starved, remote_wait)


def _is_taking_from_a_queue(piece: StackTime) -> bool:
    last_yours = next((place for place in reversed(piece.stack) if place.is_yours), None)
    is_get = last_yours is not None and last_yours.text.endswith(".get") and (piece.waiting or 0) >= _MOSTLY
    return is_get or _is_in_a_queue(piece)


def _is_in_a_queue(piece: StackTime) -> bool:
    return any(_QUEUE.search(p.file) and p.function.endswith(("get", "next", "result")) for p in piece.stack)


def _busy_producer(case: Case, is_loader: bool) -> _Cause | None:
    """Nothing if the producers are idle themselves, as in a service that waits for requests."""
    costs = [cost for cost in case.background if not is_loader or cost.is_in_workers]
    busiest = max(costs, key=lambda cost: cost.busy_ms, default=None)
    if busiest is None:
        return _Cause("", "Give it more workers, or make loading cheaper.") if is_loader else None
    if sum(cost.share * (1 - (cost.waiting or 0)) for cost in costs if cost.runner == busiest.runner) < _MOSTLY:
        return None
    more = "raise num_workers" if is_loader else "add producers"
    return _Cause(f"{_spends(busiest)}.", f"Make that cheaper, or {more} if there are cores to spare.")


def _blocked_producer(case: Case, is_loader: bool) -> _Cause | None:
    """One that waits for a disk or a network. Nothing if it may be waiting for requests instead."""
    costs = [cost for cost in case.background if not is_loader or cost.is_in_workers]
    longest = max(costs, key=lambda cost: cost.ms, default=None)
    if longest is None or not (is_loader or (longest.share >= _MOSTLY and not _is_idle(longest))):
        return None
    more = "raise num_workers" if is_loader else "add producers"
    remedy = f"If the inputs are there to be fetched, {more} so that the waits overlap."
    return _Cause(f"{_spends(longest)}, waiting.", remedy)


def _is_idle(cost: Cost) -> bool:
    return cost.sampled and is_name_of_rest(cost.name)


def _spends(cost: Cost) -> str:
    assert cost.runner is not None
    who = "Its workers spend" if cost.is_in_workers else f"The {cost.runner.name} spends"
    sentence = f"{who} {percent(cost.share)} in {cost.name}"
    if ":" in cost.location and not IN_LOADER.search(cost.location):
        sentence += f" ({short(cost.location)})"
    return f"{sentence}, {cost.inside}" if cost.inside else sentence


def _loader_without_workers(pieces: list[StackTime]) -> _Cause:
    rows = rows_of_thread([piece._replace(stack=piece.stack[1:]) for piece in pieces])
    if not rows:
        return _Cause("It has no workers.", "Set num_workers.")
    largest = rows[0]
    share = largest.time_ns / sum(row.time_ns for row in rows)
    inside = f", {largest.inside}" if largest.inside else ""
    seen = f"It has no workers, and spends {percent(share)} in {largest.name}{inside}."
    return _Cause(seen, "Make that cheaper, or set num_workers so that it runs beside the model.")
