"""The hot path: what every timed call runs. All sums are left to the ledger, which works in batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pipeinstr.record.span import MORE_TO_COME, Iteration, Operation, Span, call_of

if TYPE_CHECKING:
    from pipeinstr.record.recorder import Recorder

# Large enough to spread a fold's fixed cost, small enough for a fold to take well under a millisecond.
FOLD_AFTER_SPANS = 512
# An outermost call with this many spans is folded while it runs, to keep memory flat.
LONG_ITERATION_SPANS = 2048

Prepare = Callable[[Span, tuple[Any, ...], dict[str, Any]], None]


class Site:
    """A place where an operation is timed. `prepare` sees each call's arguments before the clock starts."""

    __slots__ = ("op", "prepare", "recorder")

    def __init__(self, recorder: Recorder, op: Operation, prepare: Prepare | None = None) -> None:
        self.recorder = recorder
        self.op = op
        self.prepare = prepare


def enter(site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span | None:
    """Begin a call. None means that it is not to be timed: recording is paused, or this is recursion."""
    recorder = site.recorder
    if recorder.paused:
        return None
    parent = recorder.current.get()
    if parent is not None and parent.end is not None:
        parent = heir_of(parent)
    op = site.op
    if parent is not None and parent.op is op:
        return None
    span = Span()
    span.op = op
    span.parent = parent
    span.end = span.call = None
    if site.prepare is not None:
        site.prepare(span, args, kwargs)
    begin(recorder, span, parent)
    return span


def begin(recorder: Recorder, span: Span, parent: Span | None) -> None:
    """Make a filled-in span the current one and start its clock."""
    if parent is None:
        iteration = span.iteration = Iteration()
        spans = iteration.spans = []
        iteration.closed = False
        call = span.call
        if call is not None and call.phase is not None:
            iteration.phase = call.phase
        else:
            iteration.phase = recorder.usual_phase or recorder.schedule.phase_of(span.op)
        recorder.running[iteration] = span
    else:
        if recorder.strict and parent.parent is not None:
            raise RuntimeError(
                f"Nested calls detected: {span.op.name} was called inside {parent.op.name}. "
                "Time only one of the two, or unset INFER_BENCHMARK_STRICT."
            )
        iteration = span.iteration = parent.iteration
        spans = iteration.spans
        if len(spans) >= LONG_ITERATION_SPANS:
            recorder.fold(iteration)
    recorder.current.set(span)
    span.start = recorder.clock()
    spans.append(span)


def leave(recorder: Recorder, span: Span, restore: bool = True) -> None:
    """End a call. `restore` is False where the current span is not this call's to change."""
    now = recorder.clock()
    if span.end is not None:
        _leave_after_pause(recorder, span, restore)
        return
    span.end = now
    parent = span.parent
    if restore:
        recorder.current.set(parent)
    iteration = span.iteration
    if parent is None:
        iteration.closed = True
        recorder.ended.append(iteration)
        recorder.running.pop(iteration, None)
    elif iteration.closed:
        recorder.ended.append(iteration)
    else:
        return
    recorder.backlog += len(iteration.spans)
    if recorder.backlog >= recorder.fold_after:
        recorder.fold()


def fail(recorder: Recorder, span: Span) -> None:
    """End a call that raised."""
    call_of(span).failed = True
    leave(recorder, span)


def heir_of(span: Span) -> Span | None:
    """The parent for a call whose context still points to `span`, which has ended."""
    heir: Span | None = span
    while heir is not None and heir.end is not None:
        call = heir.call
        if call is None:
            return None
        if call.left_out_of_order:
            heir = heir.parent
            continue
        latest = call.latest
        if latest is None or call.finished:
            return None
        return latest if latest.end is None or latest.role & MORE_TO_COME else None
    return heir


def _leave_after_pause(recorder: Recorder, span: Span, restore: bool) -> None:
    call = call_of(span)
    if call.latest is not None and call.latest.end is None:
        leave(recorder, call.latest, restore)
    else:
        recorder.abandon(call)
