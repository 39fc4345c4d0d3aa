"""Gives a call that waits for shared work its share: a child for the queue, and a mirror of each call of the batch.

Both are passive spans, which the batcher begins and finishes from its own thread, at its own calls' times. So they obey
every rule that other spans do, and a request's figures add up whenever it ends. There are no locks: whoever ends a span
marks it first, whoever begins one looks for such marks afterwards, and finishing one twice does no harm.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from pipeinstr.record.core import Span
from pipeinstr.record.paths import OVERFLOW, Timed

RETURNED, RAISED = 0, 1  # as the core numbers them. Higher numbers are for a call that will go on
_ENDING = object()  # a mirror's memo


class Listener:
    """What the core tells of a span that is mirrored, or that waits."""

    __slots__ = ("is_ending", "mirrors", "wait")

    def __init__(self) -> None:
        self.mirrors: dict[Span, Span] = {}  # by their parents
        self.wait: Wait | None = None
        self.is_ending = False

    def child_starts(self, child: Span, now: int) -> None:
        for mirror in list(self.mirrors.values()):
            _mirror(child, mirror, now)

    def stops(self, span: Span, how: int, now: int) -> None:
        wait, self.wait, self.is_ending = self.wait, None, how <= RAISED
        if wait is not None:
            wait.leave(span, how, now)
        for mirror in list(self.mirrors.values()):
            mirror.is_stream = span.is_stream
            if self.is_ending:
                _end(mirror, how, now)
            else:
                mirror.finish(how, now)
        if self.is_ending:
            self.mirrors.clear()


class Wait:
    """One call's tickets. It is in the queue while any of them is unused and none is in a batch."""

    def __init__(self, span: Span, queue_site: Any) -> None:
        self._span: Span | None = span
        self._queue_site = queue_site
        self._heir: Wait | None = None  # its caller's, once the call has returned
        self._queue: Span | None = None
        self._overlap_before = 0
        self._unused = 0
        self._batches: list[Span] = []

    @staticmethod
    def of(span: Span, queue_site: Any) -> Wait:
        listener = _listener_of(span)
        wait = listener.wait = listener.wait or Wait(span, queue_site)
        return wait

    @property
    def latest(self) -> Wait:
        wait = self
        while wait._heir is not None:
            wait = wait._heir
        return wait

    def add_tickets(self, count: int, now: int) -> None:
        self._unused += count
        if self._unused <= 0:
            self._end_queue(now)
        self._queue_if_waiting(now)

    def join(self, batch: Span, used: int, now: int) -> None:
        self._unused -= used
        if (span := self._span) is not None and batch not in self._batches:
            self._batches.append(batch)
            self._end_queue(now)
            _mirror(batch, span, now)
            if self._span is None:  # another thread came between
                _end_mirror_of(batch, span, now)

    def after_batch(self, batch: Span, now: int) -> None:
        if batch in self._batches:
            self._batches = [other for other in self._batches if other is not batch]
            self._queue_if_waiting(now)

    def leave(self, span: Span, how: int, now: int) -> None:
        """The call stops. A helper that returns leaves the waiting to its caller; one that raises gives up."""
        self._span, batches, self._batches = None, self._batches, []
        heir = span.parent if how != RAISED and span.parent is not None and span.parent.is_running else None
        if heir is None and (queue := self._queue) is not None:
            # No batch came, so the ticket is no proof of waiting while the call ran other steps.
            since = queue.settled_until or 0
            busy = max(min(span.overlap - self._overlap_before, now - since), 0)
            span.overlap -= busy
            queue.own -= busy
            queue.settled_until = since + busy
            if how != RAISED:
                span.site.recorder.note(
                    "Some requests returned before their ticket came to a batch, so their queue time runs to their "
                    "end. Unless they gave up waiting, pass every ticket to benchmark.batch."
                )
        self._end_queue(now)
        # A call that returns after the batch's steps has its result. One that returns sooner was only overtaken.
        awaited = [batch for batch in batches if batch.last_child is None or batch.running_children()]
        for batch in batches:
            _end_mirror_of(batch, span, now)
        if heir is not None:
            wait = self._heir = Wait.of(heir, self._queue_site)
            for batch in awaited:
                wait.join(batch, 0, now)
            wait.add_tickets(self._unused, now)

    def _queue_if_waiting(self, now: int) -> None:
        span, site = self._span, self._queue_site
        if span is None or self._queue is not None or self._batches or self._unused <= 0:
            return
        queue = self._queue = site.new_span()
        _begin(queue, span, site, now)
        self._overlap_before = span.overlap
        if self._queue is not queue or self._span is None:  # another thread came between
            queue.finish(RETURNED, now)

    def _end_queue(self, now: int) -> None:
        queue, self._queue = self._queue, None
        if queue is not None:
            queue.finish(RETURNED, now)


def begin_outermost(site: Any, start: int) -> Span | None:
    """A passive span for a request that another process took in at `start`. End it with `finish`."""
    recorder, span = site.recorder, site.new_span()
    if recorder.paused:
        return None
    top = recorder.find_top(span)
    path = top.children.get(site.key) or recorder.new_path(top, span)
    return span if path is not None and span.begin(None, path, start) else None


def _listener_of(span: Span) -> Listener:
    listener: Listener = span.listener or Listener()
    span.listener = listener
    return listener


def _mirror(span: Span, parent: Span, now: int) -> None:
    """Repeat a running call under `parent` from now on, with all that runs inside it."""
    if not span.is_running:
        return
    listener, path = _listener_of(span), span.path
    mirrors = listener.mirrors
    mirror = mirrors.get(parent) or span.site.new_span()
    if _begin(mirror, parent, path, now):
        if parent not in mirrors and span.is_stream:  # it may outlive any number of batches
            for ended in [known for known in list(mirrors) if known.has_ended]:
                mirrors.pop(ended).finish(RETURNED, now)
        mirrors[parent] = mirror
        if listener.is_ending or not span.is_running or parent.memo is _ENDING:  # another thread came between
            _end(mirror, RETURNED, now)
        for child in span.running_children():
            _mirror(child, mirror, now)


def _begin(span: Span, parent: Span, like: Timed, now: int) -> bool:
    under = parent.path
    path = under.by_operation.get(like.op)
    if path is None:
        if under.op is OVERFLOW or not parent.is_running:
            return False
        path = span.site.recorder.new_child(under, like, SimpleNamespace(parent=parent, feeds=None))
    return span.begin(parent, path, now)


def _end_mirror_of(batch: Span, parent: Span, now: int) -> None:
    if (mirror := _listener_of(batch).mirrors.pop(parent, None)) is not None:
        _end(mirror, RETURNED, now)


def _end(mirror: Span, how: int, now: int) -> None:
    """What still runs inside it is cut short."""
    spans = [mirror]
    for span in spans:
        span.memo = _ENDING
        spans += span.running_children()
    for span in reversed(spans):
        span.finish(how if span is mirror else RETURNED, now)
