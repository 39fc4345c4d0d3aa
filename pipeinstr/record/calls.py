"""Adds up the spans of calls that have more to them than a duration."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.model.tree import Node
from pipeinstr.record.drafts import Draft, Sampler
from pipeinstr.record.span import CONTINUATION, CREATION, MORE_TO_COME, PAUSED, YIELDED, Call, Span
from pipeinstr.record.tally import Tally


class OpenCalls:
    """The calls that are partly folded. Each is counted at once, but its duration is known only at its end."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._calls: dict[Call, None] = {}

    def __iter__(self) -> Iterator[Call]:
        return iter(list(self._calls))

    def fold(self, span: Span, call: Call, took: int, is_running: bool) -> None:
        tally, role, previous = span.tally, span.role, call.last_folded
        if previous is not None and previous.tally.tree is not tally.tree:
            self._close(call)
            previous = None
        self._calls[call] = None
        span.last_child = None if previous is None else previous.last_child
        call.last_folded = span
        tally.recent().total_ns += took
        call.elapsed += took
        if not role & CREATION:
            figures = _home_figures(call, tally)
            call.since_yield += took
            if role & YIELDED and not is_running:
                _add_item(figures, call, call.since_yield)
                call.since_yield = 0
        is_steady = role == YIELDED and not is_running and call.home is tally
        call.steady_at, call.catch_up = (tally, self._catch_up) if is_steady else (None, None)
        if not is_running:
            call.spans_folded += 1
            if not role & MORE_TO_COME:
                call.finished = True

    def close_if_complete(self, call: Call) -> None:
        if call.finished and call.spans_folded == call.spans_begun:
            self._close(call)
            call.latest = None

    def begin_outermost(self, span: Span, call: Call, is_running: bool, inside: list[Span]) -> Draft:
        """The draft for the resume, or the whole call, that `span` is part of."""
        if not call.resume_ran_operation and any(not child.role & CONTINUATION for child in inside):
            call.resume_ran_operation = True
            if _may_open_iteration(call) and (is_running or span.role & (PAUSED | YIELDED)):
                span.last_child = span.tally.founder = None  # sibling order starts afresh
        if call.outermost is None:
            call.outermost = span.tally
            span.tally.recent().iters += 1
        call.resume = call.resume or self._sampler.new_draft(span.start)
        return call.resume

    def end_outermost(self, span: Span, call: Call, resume: Draft) -> None:
        """A generator's first resume opens an iteration, as does a later one that runs an operation and yields."""
        if span.role & PAUSED:
            return
        if call.iteration is None:
            call.iteration = resume
        elif _may_open_iteration(call) and call.resume_ran_operation and span.role & YIELDED:
            self._close_iteration(span.tally, call.iteration)
            span.tally.recent().iters += 1
            call.iteration = resume
        else:
            if call.has_yielded and call.resume_ran_operation and call.is_stream:
                span.tally.tree.move_after_yield(span.tally, resume.inside)
            call.iteration.extend(resume)
        call.awaits_first_resume = bool(span.role & CREATION)
        call.resume = None
        call.resume_ran_operation = False

    def close_provisionally(self, copies: dict[Tally, Node]) -> None:
        """Add to copies of the figures as if every open call had just ended."""
        for call in self._calls:
            home = call.home or (call.last_folded and call.last_folded.tally)
            if home in copies:
                copies[home].calls += call.home is None
                copies[home].durations.add(call.elapsed)
            if call.outermost in copies:
                node, draft = copies[call.outermost], _last_iteration(call)
                node.iterations.add(draft.took)
                if node.sample is not None:
                    node.sample.add(self._sampler.finish(call.outermost, draft))

    def _catch_up(self, call: Call) -> None:
        if call.home is not None:
            _home_figures(call, call.home)
        self.close_if_complete(call)

    def _close(self, call: Call) -> None:
        if call.last_folded is not None:
            figures = _home_figures(call, call.last_folded.tally)
            figures.errors += call.failed
            figures.durations.add(call.elapsed)
            (call.home or call.last_folded.tally).latest.append(call.elapsed)
        if call.outermost is not None:
            self._close_iteration(call.outermost, _last_iteration(call))
        self._calls.pop(call, None)
        call.forget_figures()

    def _close_iteration(self, root: Tally, draft: Draft) -> None:
        root.recent().iterations.add(draft.took)
        self._sampler.offer(root, draft)


def _home_figures(call: Call, tally: Tally) -> Node:
    """The figures of the path where `call` is counted, brought up to date. If there is none yet, it is `tally`."""
    figures = (call.home or tally).recent()
    if call.home is None:
        call.home = tally
        figures.calls += 1
    if call.is_stream:
        figures.is_stream = True
    for wait in call.item_waits or ():
        _add_item(figures, call, wait)
    call.item_waits = None
    items = call.items
    figures.items += items - call.items_counted
    call.items_counted = items
    if call.counters:
        figures.add_counters(call.counters)
        call.counters = None
    return figures


def _add_item(figures: Node, call: Call, wait: int) -> None:
    (figures.item_gap if call.has_yielded else figures.first_item).add(wait)
    figures.yields += 1
    figures.is_stream = call.has_yielded = True


def _may_open_iteration(call: Call) -> bool:
    return call.iteration is not None and not call.awaits_first_resume


def _last_iteration(call: Call) -> Draft:
    parts = [draft for draft in (call.iteration, call.resume) if draft is not None]
    if len(parts) == 1:
        return parts[0]
    whole = Draft(parts[0].key, parts[0].start)
    for part in parts:
        whole.extend(part)
    return whole
