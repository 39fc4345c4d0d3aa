"""Which of the loops around a model is the entry point, and what stands in for one where none is written."""

from __future__ import annotations

from itertools import takewhile

from pipeinstr.analysis.entries.passes import LoopId, LoopKind, call_at, function_of
from pipeinstr.analysis.entries.pieces import your_depths
from pipeinstr.analysis.entries.process_time import ProcessTime, Step
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import HEAD, Stack


def entry_loop(process: ProcessTime, steps: list[Step]) -> LoopId:
    """The innermost loop that holds all the calls, and whose passes are the program's."""
    stacks = []
    for step in steps:  # only the loop's own thread shows its passes, so a job counts where it is handed over
        stacks.append((step.site if step.site.handed_from is None else process.sites[step.site.handed_from]).stack)
    first, *rest = map(process.loops_around_call, stacks)
    common = [loop for loop in first if all(loop in others for others in rest)]
    if common[0].kind is LoopKind.FUNCTION and any(step.site.is_job for step in steps):
        return common[0]
    yours = [loop for loop in common if not loop.is_a_librarys]
    with_passes = [loop for loop in yours if not _is_part_of_a_pass(process, loop, steps)]
    callbacks = [loop for loop in common if loop.kind is LoopKind.CALLBACK]
    return (with_passes or callbacks or yours[:1] or common)[-1]


def loops_in_step_with(process: ProcessTime, loop: LoopId, call: Stack) -> set[LoopId]:
    """It, and the loops that take its items one by one: a loop over a generator goes round with the loop in that."""
    around = process.loops_around_call(call)
    outer = around[: around.index(loop)] if loop in around else []
    return {loop, *takewhile(lambda found: is_at_head(call, found), reversed(outer))}


def stand_in_for_a_loop(call: Stack, is_main_thread: bool) -> LoopId:
    """For an untimed model: a thread's or a worker's function, a call that calls back, or the model's call itself."""
    depths = your_depths(call)
    if not is_main_thread and call[depths[0]].function != "<module>":
        return function_of(call[depths[0]])
    for depth in reversed(depths[:-1]):
        place = call[depth]
        is_command = place.function == "<module>" and "." not in place.text  # as click's `main()`, which runs once
        if place.repeats or not (call[depth + 1].is_yours or is_command):
            return call_at(place, LoopKind.CALLBACK)
    return call_at(call[-1], LoopKind.ONE_CALL)


def is_at_head(stack: Stack, loop: LoopId) -> bool:
    """The innermost frame decides, since before Python 3.12 a comprehension is in two."""
    for place in reversed(stack):
        for line, column, part in place.loops:
            if (place.file, line, column) == (loop.file, loop.line, loop.column):
                return part == HEAD
    return False


def _is_part_of_a_pass(process: ProcessTime, loop: LoopId, steps: list[Step]) -> bool:
    """As a loop over the steps themselves is, and one that reads the chunks of one reply."""
    at_head = [step for step in steps if is_at_head(step.site.stack, loop)]
    if loop in process.flow.over_steps or any(step.node.role is Role.REMOTE for step in at_head):
        return True
    if len(at_head) < len(steps) or loop in process.flow.call_for_each_item or loop in process.flow.with_calls_in_body:
        return False
    return not any(step.node.is_stream and is_at_head(step.site.stack[-1:], loop) for step in at_head)
