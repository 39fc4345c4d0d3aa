"""The time of a loop's passes: without warm-up and idle time, and with its jobs in place of the wait for them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cmp_to_key
from typing import NamedTuple

from pipeinstr.analysis.entries.hidden_time import without_hidden
from pipeinstr.analysis.entries.jobs import waits_at, with_jobs_in_waits
from pipeinstr.analysis.entries.loops import GapInLoop, Layout, Loop
from pipeinstr.analysis.entries.order import compare_positions, compared_with_model, stage_beside
from pipeinstr.analysis.entries.passes import LoopKind
from pipeinstr.analysis.entries.pieces import StackTime, time_of, your_places
from pipeinstr.analysis.entries.stages import assign_stages
from pipeinstr.analysis.entries.waits import (
    is_at_rest,
    is_waiting,
    waits_for_a_job,
    waits_for_a_message,
    waits_for_a_producer,
)
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING
from pipeinstr.model.roles import Role
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import MAIN, NONE, THREAD, Stack
from pipeinstr.model.tree import descend

_NEVER_CAME = 0.8
_FEEDING = 0.5  # of a loop's wait, for which a producer must have worked


class PassTime(NamedTuple):
    pieces: list[StackTime]
    for_a_thread: list[StackTime]  # what is left of the waits for a pool's jobs, once those are taken out
    overlap_ns: float  # the time of jobs beyond the wait for them


def model_calls_of(loop: Loop, inference_names: Collection[str]) -> list[Stack]:
    """In their order in a pass."""
    staging = assign_stages([step.node for step in loop.steps], inference_names, has_a_model=bool(loop.untimed_models))
    timed = [step.stack for step in loop.steps if INFERENCE in map(staging.stages.get, descend([step.node]))]
    return sorted([*timed, *loop.untimed_models], key=cmp_to_key(compare_positions))


def take_out_idle_time(loop: Loop, layouts: list[tuple[Shard, Layout]]) -> None:
    """It is the wait at the head of a pass for the next job, unless that is being made all the while."""
    calls = [*(step.stack for step in loop.steps if step.node.role is not Role.LOADING), *loop.untimed_models]
    first_call = min(calls, key=cmp_to_key(compare_positions))
    listings = loop.shard.whole_run.listings if loop.shard.whole_run else []
    from_outside, from_producers = [], []
    for piece in loop.pieces:
        if not is_waiting(piece):
            continue
        is_at_head = stage_beside(piece, first_call) == PREPROCESSING or _is_between_callbacks(loop, piece)
        if waits_for_a_producer(piece):
            from_producers += [piece] if is_at_head else []
        elif waits_for_a_message(piece, first_call, listings) and (is_at_head or piece.stack[-1].branches):
            from_outside.append(piece)
    if from_producers and _work_beside(loop, layouts) < _FEEDING * time_of(from_producers) / max(loop.starts, 1):
        from_outside += from_producers
    idle = set(map(id, from_outside))
    loop.idle_ns = time_of(from_outside)
    for gap in loop.between:
        gap.pieces[:] = [piece for piece in gap.pieces if id(piece) not in idle]


def pass_time(loop: Loop, layout: Layout, model_calls: list[Stack]) -> PassTime:
    pieces = list(measured_pieces(loop, loop.between, model_calls))
    if not loop.hand_overs:
        return PassTime(with_jobs_in_waits(pieces, layout.outside.get(THREAD, [])), [], 0)
    waits: list[StackTime] = []
    rest = [_with_side(piece, loop, model_calls) for piece in loop.in_jobs]
    for piece in pieces:
        is_wait = waits_for_a_job(piece) or any(waits_at(piece, stack) for stack in loop.hand_overs.values())
        (waits if is_wait else rest).append(piece)
    waited_ns = time_of(waits)
    job_ns = time_of(loop.in_jobs) + sum(step.node.total_ns for step in loop.steps if step.is_in_job)
    if job_ns >= waited_ns:
        shown = _behind_jobs_device_work(rest, loop, job_ns - waited_ns)
        return PassTime(shown, [], max(job_ns - waited_ns - (time_of(rest) - time_of(shown)), 0))
    for_a_thread: list[StackTime] = []
    for piece in waits:
        left = piece._replace(time_ns=piece.time_ns * (1 - job_ns / waited_ns))
        (for_a_thread if loop.uses_threads and waits_for_a_job(piece) else rest).append(left)
    return PassTime(rest, for_a_thread, 0)


def _behind_jobs_device_work(pieces: list[StackTime], loop: Loop, overlap_ns: float) -> list[StackTime]:
    """A job may return while a device still runs its work. The loop then waits for that, or works behind it."""
    launchers = [step for step in loop.steps if step.is_in_job and any(n.launched_ns for n in descend([step.node]))]
    if not launchers:
        return pieces
    nodes = list(descend(step.node for step in loop.steps if step.is_in_job))
    hidden_in_jobs_ns = sum(node.hidden_ns for node in nodes) + sum(piece.hidden_ns for piece in loop.in_jobs)
    outlasting_ns = sum(node.launched_ns for node in nodes) - hidden_in_jobs_ns
    call = max((step.stack for step in launchers), key=cmp_to_key(compare_positions))
    later_calls = [step.stack for step in loop.steps if not step.is_in_job and compare_positions(call, step.stack) < 0]

    def may_be_behind(piece: StackTime) -> bool:
        """Not past a timed call, which may itself have been the one to wait."""
        return not piece.is_in_job and all(
            compare_positions(call, piece.stack) <= 0 and compare_positions(piece.stack, later) <= 0
            for later in later_calls
        )

    behind = [piece for piece in pieces if may_be_behind(piece)]
    others = [piece for piece in pieces if not may_be_behind(piece)]
    return others + without_hidden(behind, round(min(outlasting_ns, overlap_ns)), call)


def measured_pieces(loop: Loop, gaps: list[GapInLoop], model_calls: list[Stack]) -> Iterator[StackTime]:
    """What follows the model belongs to the pass before a gap, and what precedes it to the pass after."""
    for gap in gaps:
        for piece in gap.pieces:
            piece = _with_side(piece, loop, model_calls)
            stage = None
            if piece.stack:
                stage = stage_beside(piece, model_calls[0]) if model_calls else PREPROCESSING
            if not all(gap.is_measured) and (stage is None or not gap.is_measured[stage != POSTPROCESSING]):
                continue
            if gap.is_last and model_calls and stage == PREPROCESSING and (piece.waiting or 0) >= _NEVER_CAME:
                continue  # it waited for an input that never came
            if not (gap.is_edge and piece.is_ours):
                yield piece._replace(time_ns=piece.time_ns * loop.scale)


def _with_side(piece: StackTime, loop: Loop, model_calls: list[Stack]) -> StackTime:
    model = next((step for step in loop.steps if model_calls and step.stack is model_calls[0]), None)
    if model is None:
        return piece
    piece = compared_with_model(piece, model.site.rank)
    # One line may hand over the model's job and others, in any order.
    if piece.after_site is None or (piece.is_in_job and piece.after_site == model.site.handed_from):
        return piece
    # On the loop's own thread, a model in a job is called where that job is handed over.
    is_beside_job = model.site.handed_from is not None and not piece.is_in_job
    order: list[int | None] = [NONE, *loop.site_order]
    is_after = order.index(piece.after_site) >= order.index(model.site.handed_from if is_beside_job else model.number)
    return piece._replace(side=POSTPROCESSING if is_after else PREPROCESSING)


def _is_between_callbacks(loop: Loop, piece: StackTime) -> bool:
    """As in `channel.start_consuming()`, which waits for a message and then calls the user's function."""
    return loop.id.kind is LoopKind.CALLBACK and [place.line for place in your_places(piece.stack)][-1:] == [
        loop.id.line
    ]


def _work_beside(loop: Loop, layouts: list[tuple[Shard, Layout]]) -> float:
    """The time for which the launch's other threads, tasks and processes had something to do."""
    work = 0.0
    for shard, layout in layouts:
        is_beside = {where: shard is not loop.shard or not where == loop.where == MAIN for where in layout.outside}
        pieces = [piece for where, outside in layout.outside.items() if is_beside[where] for piece in outside]
        steps = [step for step in layout.other_steps if is_beside.get(step.site.where, True)]
        for other in layout.loops:
            if other.id != loop.id and is_beside.get(other.where, True):
                pieces += other.pieces
                steps += other.steps
        work += time_of(piece for piece in pieces if piece.stack and not is_at_rest(piece))
        work += sum(step.node.total_ns for step in steps if step.node.role is not Role.LOADING)
    return work
