"""Calls that do not simply nest: generators, blocks that straddle a yield, calls that end elsewhere."""

from __future__ import annotations

import sys
from threading import get_ident
from typing import TYPE_CHECKING, Any

from pipeinstr.model.run import INTERRUPTED, MEASURED, TRACED
from pipeinstr.record.hot import Site, enter, heir_of, leave
from pipeinstr.record.native import share
from pipeinstr.record.span import CONTINUATION, CREATION, PAUSED, YIELDED, Call, Operation, Span, call_of

if TYPE_CHECKING:
    from pipeinstr.record.recorder import Recorder

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_NO_ARGUMENTS: _Arguments = ((), {})


def current_span(recorder: Recorder) -> Span | None:
    """The span that a call made here would be a child of."""
    span = recorder.current.get()
    return span if span is None or span.end is None else heir_of(span)


def leave_anywhere(recorder: Recorder, span: Span, failed: bool) -> None:
    """End a coroutine or block, which may be closed out of order or from another thread or task."""
    if failed:
        call_of(span).failed = True
    current = recorder.current.get()
    is_current = current is span or (current is not None and span.call is not None and current.call is span.call)
    if not is_current:
        call_of(span).left_out_of_order = True
    leave(recorder, span, is_current)


def note_if_outlived(site: Site, outer: Span | None) -> None:
    """A recursive call counts as part of the outer one, which does not hold for a task that goes on after it."""
    if outer is not None and outer.op is site.op and outer.end is not None and heir_of(outer) is None:
        site.recorder.note(
            f"{site.op.name} started itself as a task that outlived it, and the time after its end is left out. "
            "Start the task under another name."
        )


class Stream:
    """Times a generator as one call, with a span for each resume."""

    __slots__ = ("_arguments", "_consumer_spans", "_open_blocks", "call", "is_resuming", "site")

    def __init__(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], creation: Span | None) -> None:
        self.site = site
        self.call = Call() if creation is None else call_of(creation)
        self.is_resuming = False
        self._arguments = _NO_ARGUMENTS if site.prepare is None and site.route is None else (args, kwargs)
        self._open_blocks: list[Span] = []
        self._consumer_spans: list[Span] = []
        if creation is not None:
            (self.call.latest or creation).role |= CREATION
            if creation.parent is None:
                self.call.phase = MEASURED if creation.phase in (INTERRUPTED, TRACED) else creation.phase
            self._settle_on(creation.op)

    def resume(self) -> Span | None:
        """Start the clock. None means that this resume is not timed, and `suspend` is not to be called."""
        recorder, call = self.site.recorder, self.call
        if recorder.paused or call.finished:
            return None
        parent = current_span(recorder)
        self.is_resuming = True
        consumer = _consumer_fed_from(parent)
        self.is_resuming = False
        if consumer is not None:
            call.feeds = consumer.op
            self._consumer_spans = _pause(recorder, parent, consumer.parent)
        if call.is_being_fed is not None:
            call.owner = _thread_or_task()
        span = _enter_next(self.site, self._arguments, call, 0)
        if span is None:
            self._carry_on_consumer()
            return None
        if self._arguments is not _NO_ARGUMENTS:
            self._settle_on(span.op)
        if self._open_blocks:
            blocks, self._open_blocks = self._open_blocks, []
            _carry_on(recorder, blocks)
        return span

    def suspend(self, span: Span, yielded: bool, failed: bool = False) -> None:
        """Stop the clock, at a yield or at the generator's end."""
        recorder, call = self.site.recorder, self.call
        if span.end is not None:
            span = call.latest or span
        current = recorder.current.get()
        is_here = current is span or _is_inside(current, span)
        if is_here and current is not span:
            self._open_blocks = _pause(recorder, current, span)
        if yielded:
            span.role |= YIELDED
        else:
            call.failed = failed
        leave(recorder, span, is_here)
        if not yielded:
            call.finished = True
            # Only now, so that feeders which this closes are closed as its siblings.
            call.is_being_fed = call.owner = None
        if self._consumer_spans and is_here:
            self._carry_on_consumer()

    def _carry_on_consumer(self) -> None:
        waiting, self._consumer_spans = self._consumer_spans, []
        _carry_on(self.site.recorder, waiting)

    def _settle_on(self, op: Operation) -> None:
        """The arguments are looked at once a call, and must not be kept alive."""
        self._arguments = _NO_ARGUMENTS
        self.site = Site(self.site.recorder, op)

    def __del__(self) -> None:
        self.call.is_being_fed = None
        if self.call.spans_begun and not self.call.finished:
            self.site.recorder.abandon(self.call)


share(Stream=Stream, no_arguments=_NO_ARGUMENTS)


def _consumer_fed_from(parent: Span | None) -> Span | None:
    """The outermost running generator that was given the one about to resume as an argument."""
    consumer = None
    span = parent
    while span is not None and span.end is None:
        call = span.call
        # From another thread or task, the consumer is not waiting for it and cannot be paused.
        if call and call.is_being_fed and call.is_being_fed(span is parent) and call.owner == _thread_or_task():
            consumer = span
        span = span.parent
    return consumer


def _thread_or_task() -> object:
    asyncio = sys.modules.get("asyncio.tasks")
    try:
        return (asyncio and asyncio.current_task()) or get_ident()
    except RuntimeError:
        return get_ident()


def _is_inside(span: Span | None, ancestor: Span) -> bool:
    while span is not None and span is not ancestor:
        span = span.parent
    return span is ancestor


def _pause(recorder: Recorder, innermost: Span | None, stop: Span | None) -> list[Span]:
    """Stop the clocks from `innermost` up to, but not including, `stop`. Returns them outermost first."""
    paused = []
    span = innermost
    while span is not None and span is not stop:
        if span.end is None:
            call_of(span)
            span.role |= PAUSED
            leave(recorder, span)
            paused.append(span)
        span = span.parent
    return paused[::-1]


def _carry_on(recorder: Recorder, paused: list[Span]) -> None:
    for span in paused:
        call = call_of(span)
        if not call.finished:
            _enter_next(Site(recorder, span.op), _NO_ARGUMENTS, call, CONTINUATION)


def _enter_next(site: Site, arguments: _Arguments, call: Call, role: int) -> Span | None:
    span = enter(site, *arguments, call, role)
    if span is not None:
        call.spans_begun += 1
        call.latest = span
    return span
