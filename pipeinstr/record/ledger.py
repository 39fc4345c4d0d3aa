"""Folds spans into call trees. One thread at a time: the recorder holds the lock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from pipeinstr.model.histogram import Histogram
from pipeinstr.model.tree import Node
from pipeinstr.record.schedule import UNRECORDED
from pipeinstr.record.span import (
    CONTINUATION,
    CREATION,
    FIRST_RESUME,
    MORE_TO_COME,
    PAUSED,
    YIELDED,
    Call,
    Iteration,
    Span,
    call_of,
)
from pipeinstr.record.tally import Tally, Tree

_NEVER = 1 << 200
_ABSORB_AFTER_SPANS = 4096


class Ledger:
    def __init__(self, clock: Callable[[], int]) -> None:
        self.trees: defaultdict[str, Tree] = defaultdict(Tree)
        self.open_calls: dict[Call, None] = {}  # partly folded, and not yet counted
        self.spans_recorded = 0
        self._clock = clock
        self._unabsorbed = 0

    def fold(self, iteration: Iteration) -> None:
        """Add an iteration's spans to the tree. Those still running are added up to now, and go on from there."""
        batch = iteration.spans[:]
        running: list[Span] = []
        now = _NEVER
        for span in batch:
            start = span.start
            end = span.end
            is_running = False
            if end is None or end > now:
                if now == _NEVER:
                    now = self._clock()
                end = now
                is_running = True
                running.append(span)
                call_of(span)
            elif end < start:  # its thread read the clock just before an earlier fold moved the start
                end = start
            span.mark = start
            span.limit = end

            parent = span.parent
            if parent is None:
                tally = span.tally = self.trees[iteration.phase].outermost(span)
            else:
                tally = parent.tally.children.get(span.op) or parent.tally.tree.new_child(parent, span)
                span.tally = parent.last_child = tally
                if start >= parent.mark and end <= parent.limit:
                    parent.mark = end
                else:
                    _correct_for_stray(span, parent, end)

            if span.call is None:
                span.last_child = None
                tally.durations.append(end - start)
                tally.latest.append(end - start)
            else:
                self._fold_part(span, span.call, end - start, is_running, batch)

        for span in running:
            span.start = now
        iteration.spans[: len(batch)] = running
        if iteration.phase != UNRECORDED:
            self.spans_recorded += len(batch) - len(running)
        self._unabsorbed += len(batch)
        if self._unabsorbed >= _ABSORB_AFTER_SPANS:
            self._unabsorbed = 0
            for tree in self.trees.values():
                tree.absorb_durations()

    def count_if_complete(self, call: Call) -> None:
        if call.finished and call.spans_folded == call.spans_begun:
            self._count(call)
            call.latest = None

    def to_trees(self) -> dict[str, Node]:
        """Each phase's tree, with unfinished calls counted as if they had just ended."""
        nodes: dict[Tally, Node] = {}
        for tree in self.trees.values():
            nodes.update(tree.to_nodes())
        for call in self.open_calls:
            if call.home in nodes:
                _add_call(nodes[call.home], call)
            if call.outermost in nodes:
                _add_last_iteration(nodes[call.outermost], call)
        return {phase: nodes[tree.top] for phase, tree in self.trees.items() if phase != UNRECORDED}

    def _fold_part(self, span: Span, call: Call, took: int, is_running: bool, batch: list[Span]) -> None:
        tally, role = span.tally, span.role
        if call.home is not None and call.home.tree is not tally.tree:
            self._count(call)
        if call.home is None or role & FIRST_RESUME:
            call.home = tally
        self.open_calls[call] = None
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
        if not role & MORE_TO_COME:
            call.finished = True
        self.count_if_complete(call)

    def _count(self, call: Call) -> None:
        if call.home is not None:
            _add_call(call.home.figures, call)
            call.home.latest.append(call.elapsed)
        if call.outermost is not None:
            _add_last_iteration(call.outermost.figures, call)
        self.open_calls.pop(call, None)
        call.forget_figures()


def _correct_for_stray(span: Span, parent: Span, end: int) -> None:
    """Account for a span that overlaps a sibling or outlives a caller."""
    took = end - span.start
    uncovered_from = max(span.start, parent.mark)
    span.limit = min(end, parent.limit)
    in_time = max(span.limit - span.start, 0)
    parent_end = end if parent.end is None else max(parent.end, parent.limit)
    parent.tally.uncovered_ns += took - max(min(end, parent_end) - uncovered_from, 0)
    parent.tally.figures.overlap_ns += in_time - max(span.limit - uncovered_from, 0)
    span.tally.clipped_ns += took - in_time
    parent.mark = max(parent.mark, end)


def _track_iterations(span: Span, call: Call, took: int, is_running: bool, batch: list[Span]) -> None:
    """A generator's first resume opens an iteration, as does a later one that runs an operation and yields."""
    role = span.role
    is_later = call.iteration_ns is not None and not call.awaits_first_resume
    goes_on = is_running or bool(role & PAUSED)
    call.outermost = span.tally
    call.resume_ns += took
    if not call.resume_ran_operation and any(not _is_continuation(child) for child in batch[1:]):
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
