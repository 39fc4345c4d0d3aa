"""The hot path: what every timed call runs. All sums are left to the ledger, which works in batches.

Where the compiled recorder is in use, it takes the usual cases of `enter` and `leave`, and leaves the rest to these.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from threading import get_ident
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.native import native, share
from pipeinstr.record.span import MORE_TO_COME, Call, Operation, Span, call_of

if TYPE_CHECKING:
    from pipeinstr.record.recorder import Recorder

# Large enough to spread a fold's fixed cost, small enough for waiting spans not to wake the garbage collector.
FOLD_AFTER = 64 if native is None else 256
# An outermost call with this many spans is folded while it runs, to keep memory flat.
LONG_CALL_SPANS = 512 if native is None else 2048
_LATE_SHARE = 64

Prepare = Callable[[Span, tuple[Any, ...], dict[str, Any]], None]
Route = Callable[[Span | None, tuple[Any, ...], dict[str, Any]], "Site | None"]


class Site:
    """A place where an operation is timed.

    `prepare` sees each call's arguments before the clock starts. `route` picks another site for the call, or none.
    """

    __slots__ = ("op", "prepare", "recorder", "route")

    def __init__(
        self, recorder: Recorder, op: Operation, prepare: Prepare | None = None, route: Route | None = None
    ) -> None:
        self.recorder = recorder
        self.op = op
        self.prepare = prepare
        self.route = route


_is_jit_tracing: Callable[[], bool] | None = None
_compiler_flags: dict[str, Any] = {}


def skip_torch_tracing(is_jit_tracing: Callable[[], bool], compiler_flags: dict[str, Any]) -> None:
    """torch.jit.trace and torch.export run the code on stand-in tensors, and such calls are no samples."""
    global _is_jit_tracing, _compiler_flags
    _is_jit_tracing, _compiler_flags = is_jit_tracing, compiler_flags
    share(compiler_flags=compiler_flags, is_jit_tracing=is_jit_tracing)


def enter(
    site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], call: Call | None = None, role: int = 0
) -> Span | None:
    """Begin a call, or the next span of `call`. None means that recording is paused, or that this is recursion."""
    recorder = site.recorder
    if recorder.paused:
        return None
    if _is_jit_tracing is not None and (_is_jit_tracing() or _compiler_flags.get("_is_exporting_flag")):
        if site.route is None:
            recorder.compiled[site.op.name] = None
        return None
    parent = recorder.current.get()
    if parent is not None and parent.end is not None:
        parent = heir_of(parent)
    if site.route is not None:
        routed = site.route(parent, args, kwargs)
        if routed is None:
            return None
        site = routed
    op = site.op
    if parent is not None and parent.op is op:
        return None
    span = Span()
    span.op = op
    span.parent = parent
    span.end = None
    span.call = call
    span.role = role
    span.thread = get_ident()
    if site.prepare is not None:
        site.prepare(span, args, kwargs)
    if parent is None:
        span.root = None
        span.log = []
        span.phase = recorder.usual_phase or recorder.schedule.phase_of(span)
        log = recorder.running
    else:
        root = span.root = parent.root or parent
        log = root.log
        if len(log) >= LONG_CALL_SPANS and len(log) >= 2 * call_of(root).spans_carried:
            recorder.fold(root)
    if recorder.watching:
        recorder.watcher.enter(span)
    recorder.current.set(span)
    span.start = recorder.clock()
    log.append(span)
    if parent is None and len(log) > recorder.peak_concurrency:
        recorder.peak_concurrency = len(log)
    return span


def leave(recorder: Recorder, span: Span, restore: bool = True, now: int | None = None) -> None:
    """End a call. `restore` is False where the current span is not this call's to change."""
    if span.end is not None:
        _leave_after_pause(recorder, span, restore)
        return
    if now is None:
        now = recorder.clock()
    if now >= recorder.watch_at or span.op.label is INFERENCE:
        now = recorder.watcher.leave(span, now)
    span.end = now
    if restore:
        recorder.current.set(span.parent)
    root = span.root
    if root is None:
        recorder.ended.append(span)
        recorder.running.remove(span)
        if len(recorder.ended) >= recorder.fold_after or len(span.log) >= FOLD_AFTER:
            recorder.fold()
    elif root.end is not None:
        _leave_late(recorder, root)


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


def _leave_late(recorder: Recorder, root: Span) -> None:
    """A fold goes over all that still runs, so with many such calls it waits for a share of them to end."""
    call = call_of(root)
    call.late_ends += 1
    if call.late_ends * _LATE_SHARE >= len(root.log):
        call.late_ends = 0
        recorder.ended.append(root)
        recorder.fold()


def is_real_clock(clock: object) -> bool:
    return clock is time.perf_counter_ns and isinstance(clock, BuiltinFunctionType)


if native is not None:
    share(Site=Site, Operation=Operation, enter=enter, leave=leave, inference=INFERENCE)
    share(real_clock=time.perf_counter_ns if is_real_clock(time.perf_counter_ns) else None)
    enter, leave = native.enter, native.leave
    enter.__module__ = leave.__module__ = __name__  # a pickled wrapper then finds the other process's own recorder
