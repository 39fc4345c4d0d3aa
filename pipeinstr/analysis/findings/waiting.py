"""A loop that waits: for its input, or for the network."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pipeinstr.analysis.findings.case import Case, Finding, short
from pipeinstr.analysis.sampled_rows import Piece, Row, rows_of_thread
from pipeinstr.analysis.verdict import percent
from pipeinstr.model.labels import REMOTE
from pipeinstr.model.tree import descend

_A_FIFTH = 0.2
_MOSTLY = 0.5
_CALLS_IN_TURN = 3
_LOADER = re.compile(r"torch[/\\]utils[/\\]data[/\\]")
_QUEUE = re.compile(r"[/\\](queues?|pool|futures[/\\]_base)\.py$")


def starved(case: Case) -> Iterator[Finding]:
    for row in case.pipeline.sampled.values():
        in_loader = [piece for piece in row.pieces if any(_LOADER.search(place.file) for place in piece.stack)]
        pieces = in_loader or [piece for piece in row.pieces if _is_taking_from_a_queue(piece)]
        share = case.share(sum(piece.time_ns for piece in pieces))
        if share < _A_FIFTH:
            continue
        waits = (Row("", row.place, None, pieces=pieces).waiting or 0) >= _MOSTLY
        cause = _busy_producer(case, bool(in_loader)) if waits or not in_loader else _loader_without_workers(pieces)
        if cause:
            what = "its DataLoader" if in_loader else "a queue"
            text = f"The loop waits for {what} at {short(row.place.location)}: {case.size(share)}. {cause}"
            yield Finding("starved", text, share, row.place.location)


def remote_wait(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    calls = [(root, node) for root in case.outermost for node in descend([root]) if node.form == REMOTE]
    count, share = sum(node.calls for _, node in calls), case.share(sum(node.total_ns for _, node in calls))
    is_concurrent = "Overlap" in pipeline.summary_ns or any(shard.peak_concurrency > 1 for shard in case.run.shards)
    if count >= _CALLS_IN_TURN and share >= _A_FIFTH and not is_concurrent and len(pipeline.parts) <= 1:
        root, largest = max(calls, key=lambda pair: pair[1].total_ns)
        text = (
            f"{count:,} network calls are made one after another{case.where(root)}, mostly {largest.name}: "
            f"{case.size(share)}. Make them side by side, with a thread pool or asyncio.gather, or send more in each."
        )
        yield Finding("remote-wait", text, share, case.location(root))


def _is_taking_from_a_queue(piece: Piece) -> bool:
    last_yours = next((place for place in reversed(piece.stack) if place.is_yours), None)
    is_get = last_yours is not None and last_yours.text.endswith(".get") and (piece.waiting or 0) >= _MOSTLY
    in_queue = (p for p in piece.stack if _QUEUE.search(p.file) and p.function.endswith(("get", "next", "result")))
    return is_get or any(in_queue)


def _busy_producer(case: Case, is_loader: bool) -> str:
    """Nothing if the producers are idle themselves, as in a service that waits for requests."""
    costs = [cost for cost in case.background if not is_loader or cost.where == "workers"]
    busiest = max(costs, key=lambda cost: cost.ms * (1 - (cost.waiting or 0)), default=None)
    if busiest is None:
        return "Give it more workers, or make loading cheaper." if is_loader else ""
    if sum(cost.share * (1 - (cost.waiting or 0)) for cost in costs if cost.where == busiest.where) < _MOSTLY:
        return ""
    who = "Its workers spend" if busiest.where == "workers" else f"The {busiest.where} spends"
    inside = f", {busiest.inside}" if busiest.inside else ""
    more = "raise num_workers" if is_loader else "add producers"
    remedy = f"Make that cheaper, or {more} if there are cores to spare."
    return f"{who} {percent(busiest.share)} in {busiest.name}{inside}. {remedy}"


def _loader_without_workers(pieces: list[Piece]) -> str:
    below = [piece._replace(stack=piece.stack[1:]) for piece in pieces]
    rows = rows_of_thread(below)
    if not rows:
        return "It has no workers: set num_workers."
    share, inside = rows[0].time_ns / sum(row.time_ns for row in rows), rows[0].inside and f", {rows[0].inside}"
    return (
        f"It has no workers, and spends {percent(share)} in {rows[0].name}{inside}. "
        "Make that cheaper, or set num_workers so that it runs beside the model."
    )
