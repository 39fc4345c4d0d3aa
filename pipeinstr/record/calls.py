"""Adds up the spans of calls that have more to them than a duration, and counts each call once it is complete."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.model.histogram import Histogram
from pipeinstr.model.tree import Node
from pipeinstr.record.schedule import UNRECORDED
from pipeinstr.record.span import CONTINUATION, CREATION, FIRST_RESUME, MORE_TO_COME, PAUSED, YIELDED, Call, Span
from pipeinstr.record.tally import Tally


class OpenCalls:
    """The calls that are partly folded, and not yet counted."""

    def __init__(self) -> None:
        self.spans_folded = 0
        self._calls: dict[Call, None] = {}

    def __iter__(self) -> Iterator[Call]:
        return iter(list(self._calls))

    def fold(self, span: Span, call: Call, took: int, is_running: bool, batch: list[Span]) -> None:
        tally, role = span.tally, span.role
        if call.home is not None and call.home.tree is not tally.tree:
            self._count(call)
        if call.home is None or role & FIRST_RESUME:
            call.home = tally
        self._calls[call] = None
        span.last_child = None if call.last_folded is None else call.last_folded.last_child
        call.last_folded = span

        tally.figures.total_ns += took
        call.elapsed += took
        if not role & CREATION:
            call.since_yield += took
        if span.parent is None:
            _track_iterations(span, call, took, is_running, batch)
        if is_running:
            return
        if role & YIELDED:
            _add_yield(call)
        call.spans_folded += 1
        self.spans_folded += call.phase != UNRECORDED and call.is_stream
        if not role & MORE_TO_COME:
            call.finished = True
        self.count_if_complete(call)

    def count_if_complete(self, call: Call) -> None:
        if call.finished and call.spans_folded == call.spans_begun:
            self._count(call)
            call.latest = None

    def count_provisionally(self, copies: dict[Tally, Node]) -> None:
        for call in self._calls:
            if call.home in copies:
                _add_call(copies[call.home], call)
            if call.outermost in copies:
                _add_last_iteration(copies[call.outermost], call)

    def _count(self, call: Call) -> None:
        if call.home is not None:
            _add_call(call.home.figures, call)
            call.home.latest.append(call.elapsed)
        if call.outermost is not None:
            _add_last_iteration(call.outermost.figures, call)
        self._calls.pop(call, None)
        call.forget_figures()


def _track_iterations(span: Span, call: Call, took: int, is_running: bool, batch: list[Span]) -> None:
    """A generator's first resume opens an iteration, as does a later one that runs an operation and yields."""
    role = span.role
    is_later = call.iteration_ns is not None and not call.awaits_first_resume
    goes_on = is_running or bool(role & PAUSED)
    call.outermost = span.tally
    call.resume_ns += took
    if not call.resume_ran_operation and any(not _is_continuation(child) for child in batch):
        call.resume_ran_operation = True
        if is_later and (goes_on or role & YIELDED):
            span.last_child = span.tally.founder = None
    if goes_on:
        return
    if is_later and call.resume_ran_operation and role & YIELDED:
        span.tally.figures.iterations.add(call.iteration_ns or 0)
        call.iteration_ns = 0
    call.iteration_ns = (call.iteration_ns or 0) + call.resume_ns
    call.awaits_first_resume = bool(role & CREATION)
    call.resume_ns = 0
    call.resume_ran_operation = False


def _is_continuation(span: Span) -> bool:
    return span.call is not None and bool(span.role & CONTINUATION)


def _add_yield(call: Call) -> None:
    if call.has_yielded:
        call.item_gaps = call.item_gaps or Histogram()
        call.item_gaps.add(call.since_yield)
    else:
        call.first_item = call.since_yield
    call.has_yielded = True
    call.yields += 1
    call.since_yield = 0


def _add_call(node: Node, call: Call) -> None:
    node.calls += 1
    node.errors += call.failed
    node.items += call.items
    node.durations.add(call.elapsed)
    if call.counters:
        node.add_counters(dict(call.counters))
    if call.is_stream:
        node.streams += 1
        node.yields += call.yields
        if call.first_item is not None:
            node.first_item.add(call.first_item)
        if call.item_gaps is not None:
            node.item_gap.merge(call.item_gaps)


def _add_last_iteration(node: Node, call: Call) -> None:
    node.iterations.add((call.iteration_ns or 0) + call.resume_ns)
