"""Makes an entry point of a loop, from its part in each process."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from pipeinstr.analysis.entries.loop_time import measured_pieces, model_calls_of, pass_time
from pipeinstr.analysis.entries.loops import Layout, Loop
from pipeinstr.analysis.entries.passes import LoopId, LoopKind
from pipeinstr.analysis.entries.pieces import StackTime, last_of_yours, time_of
from pipeinstr.analysis.entries.pipelines import EntryKind, Pipeline
from pipeinstr.analysis.entries.row_nodes import add_rows, place_timed_steps
from pipeinstr.analysis.entries.sampled_rows import SampledRow, rows_beside
from pipeinstr.analysis.entries.stages import Staging, assign_stages
from pipeinstr.model.device_rows import with_device_work
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import INFERENCE, POOL_WAIT, PREPROCESSING
from pipeinstr.model.roles import Form
from pipeinstr.model.run import Run
from pipeinstr.model.stacks import TASK, Stack
from pipeinstr.model.tree import Node, descend, merge_trees, portable

_KINDS = {LoopKind.FUNCTION: EntryKind.JOB, LoopKind.ONE_CALL: EntryKind.ONE_CALL}
_SLIGHTLY_IDLE = 0.05


def loop_entry(parts: list[tuple[Loop, Layout]], run: Run) -> Pipeline:
    pipeline = _entry_of(parts, run)
    for part in parts:
        pipeline.parts.append((part[0].shard, pipeline if len(parts) == 1 else _entry_of([part], run)))
    return pipeline


def merged(nodes: Iterable[Node]) -> list[Node]:
    """One copy of each operation, in the order in which they first come."""
    by_operation: dict[tuple[object, ...], list[Node]] = {}
    for node in nodes:
        by_operation.setdefault(portable(*node.operation), []).append(Node(children=[node]))
    return [merge_trees(tops).children[0] for tops in by_operation.values()]


def _entry_of(parts: list[tuple[Loop, Layout]], run: Run) -> Pipeline:
    loops, names = [loop for loop, _ in parts], frozenset(run.inference_operations)
    all_steps = [step for loop in loops for step in loop.steps]
    untimed_models = list(dict.fromkeys(call for loop in loops for call in loop.untimed_models))
    steps = with_device_work(merged(step.node for step in all_steps))
    staging = assign_stages(steps, names, has_a_model=bool(untimed_models))
    calls_by_part = [model_calls_of(loop, names) for loop in loops]
    calls = [call for its_calls in calls_by_part for call in its_calls]
    times = [pass_time(*part, its_calls or calls) for part, its_calls in zip(parts, calls_by_part, strict=True)]
    pieces = [piece for time in times for piece in time.pieces]
    for_a_thread = [piece for time in times for piece in time.for_a_thread]

    where, iters = loops[0].id, max(round(sum(loop.passes for loop in loops)), 1)
    entry = Node(_name_of(where), f"{where.file}:{where.line}", calls=iters, iters=iters, children=steps[:])
    entry.self_ns = round(time_of(pieces + for_a_thread))
    entry.hidden_ns = round(sum(piece.hidden_ns for piece in pieces))
    entry.overlap_ns = round(sum(time.overlap_ns for time in times))
    entry.total_ns = sum(step.total_ns for step in steps) + entry.self_ns - entry.overlap_ns
    _set_period(entry, parts, calls)
    models = [root for root in steps if INFERENCE in map(staging.stages.get, descend([root]))]
    pacer = (models or steps or [entry])[0]
    entry.iterations = _pass_times(loops, pacer, entry.total_ns)

    kind = _KINDS.get(where.kind, EntryKind.LOOP)
    pipeline = Pipeline(kind, entry, entry.children, staging, pacer, iters, _instances(steps, staging, iters, run))
    pipeline.are_passes_counted = all(loop.passes for loop in loops)
    pipeline.idle_ns = round(sum(loop.idle_ns for loop in loops))
    pipeline.call_sites = {(loop.shard.id, step.number) for loop in loops for step in loop.steps}
    pipeline.sites = {step.node.id: step.site for step in all_steps}
    if untimed_models:
        stacks = {step.node.id: step.stack for step in reversed(all_steps)}
        place_timed_steps(staging, [(node, stacks[node.id]) for node in steps if node.id in stacks], calls[0])
    if calls:
        rows = rows_beside(pieces, calls, untimed_models=untimed_models, passes=iters)
    else:
        rows = _rows_without_a_model(pieces, [step.stack for step in all_steps], staging, run.auto)
    add_rows(pipeline, entry, rows + _wait_for_a_thread(for_a_thread))
    in_jobs = {step.node.id for step in all_steps if step.is_in_job}
    pipeline.in_jobs = {node for node in steps if node.id in in_jobs}
    pipeline.in_jobs |= {node for node, row in pipeline.sampled.items() if any(p.is_in_job for p in row.pieces)}
    if not steps:
        pipeline.pacer = next((node for node in pipeline.sampled if node.label == INFERENCE), entry)
    pipeline.pieces = [StackTime(step.stack, step.node.total_ns, 0, None) for step in all_steps]
    pipeline.pieces += [piece for piece in pieces if pipeline.sampled and piece.stack and not piece.is_ours]
    return pipeline


def _name_of(loop: LoopId) -> str:
    if loop.kind in _KINDS and loop.name:
        return loop.name.rpartition("<locals>.")[2]
    return f"Loop at {portable('', loop.file, None)[1]}:{loop.line}"


def _set_period(entry: Node, parts: list[tuple[Loop, Layout]], model_calls: list[Stack]) -> None:
    """Only timed calls are known by the clock. The loop began before the first, and ended after the last."""
    timed = [step for step in entry.children if step.ended_ns]
    if not timed:
        return
    entry.started_ns = min(step.started_ns for step in timed)
    entry.ended_ns = max(step.ended_ns for step in timed)
    if entry.started_ns:
        entry.ended_ns += max(_edges_ns(loop, layout, model_calls) for loop, layout in parts if loop.steps)
    own_ns = max(loop.own_ns // max(loop.starts, 1) for loop, _ in parts)
    entry.ended_ns = max(entry.ended_ns - own_ns, entry.started_ns)


def _edges_ns(loop: Loop, layout: Layout, model_calls: list[Stack]) -> int:
    """How much longer a loop ran than from the start of its first timed call to the end of its last."""
    edges = [gap for gap in loop.between if gap.is_edge]
    pieces, starts = list(measured_pieces(loop, edges, model_calls)), loop.starts or 1
    time = time_of(pieces) / starts
    if loop.where != TASK:
        return round(time)
    # While a task waits, others make their calls, unless the event loop has nothing to run.
    running = sum(piece.busy_ns for piece in pieces if piece.waiting is not None) / starts
    around = _in_event_loop(layout)
    idle = sum(piece.time_ns - piece.busy_ns for piece in around)
    calls = max(step.node.ended_ns for step in loop.steps) - min(step.node.started_ns for step in loop.steps)
    return round(min(time, running + idle, max(time_of(around) - calls, 0)))


def _in_event_loop(layout: Layout) -> list[StackTime]:
    """The time that threads spent in an event loop. While it runs a task, the thread's own piece has no stack."""
    found = []
    for where, pieces in layout.outside.items():
        for piece in pieces if where != TASK else ():
            if not piece.stack or any("/asyncio/" in place.file.replace("\\", "/") for place in piece.stack):
                found.append(piece)
    return found


def _pass_times(loops: list[Loop], pacer: Node, total_ns: int) -> Histogram:
    """The times between the calls of a step that runs once in each pass, unless there is idle time between them."""
    times = Histogram()
    if loops[0].id.kind in _KINDS or sum(loop.idle_ns for loop in loops) > _SLIGHTLY_IDLE * total_ns:
        return times
    for loop in loops:
        once = [step for step in loop.steps if step.node.calls == loop.passes]
        once = [step for step in once if not (step.node.is_stream or step.is_in_job)]
        for step in sorted(once, key=lambda step: step.node.id != pacer.id)[:1]:
            times.merge(step.site.intervals)
    return times


def _instances(steps: list[Node], staging: Staging, iters: int, run: Run) -> float:
    # What `auto` reads off a model's input says less than what the user or a library's entry point was given.
    for step in steps:
        is_read_off = step.form is Form.HOOK and (step.label == INFERENCE or not step.children)
        if step.items and not is_read_off:
            return step.items
    inputs = (node.items for node in descend(steps) if node.items and staging.stages[node] == INFERENCE)
    return iters * (run.batch_size or 0) or max(next(inputs, 0), iters)  # a model may be run in only some passes


def _rows_without_a_model(
    pieces: list[StackTime], calls: Collection[Stack], staging: Staging, is_auto: bool
) -> list[SampledRow]:
    """`auto` claims no stage. With decorators, all that has no label is preprocessing, as in PaddleX."""
    rows = rows_beside(pieces, list(calls), is_placed=False)
    if not is_auto:
        return [row if row.is_queue else replace(row, stage=PREPROCESSING) for row in rows]
    staging.leave_unplaced()
    return rows


def _wait_for_a_thread(pieces: list[StackTime]) -> list[SampledRow]:
    place = last_of_yours(max(pieces, key=lambda piece: piece.time_ns).stack) if pieces else None
    if place is None:
        return []
    return [SampledRow(POOL_WAIT, place, None, is_queue=True, pieces=[p._replace(stack=(place,)) for p in pieces])]
