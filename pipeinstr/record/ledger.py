"""Folds spans into call trees. One thread at a time: the recorder holds the lock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from pipeinstr.model.tree import Node, settle_self_times
from pipeinstr.record import plain_folds
from pipeinstr.record.calls import OpenCalls
from pipeinstr.record.drafts import Draft, Sampler
from pipeinstr.record.live_tree import OVERFLOW, Tree
from pipeinstr.record.schedule import UNRECORDED
from pipeinstr.record.span import Span, call_of
from pipeinstr.record.tally import NEVER, Tally


class Ledger:
    def __init__(self, clock: Callable[[], int], epoch_ns: int, sampler: Sampler) -> None:
        self.trees: defaultdict[str, Tree] = defaultdict(lambda: Tree(epoch_ns))
        self.open_calls = OpenCalls(sampler)
        self.unabsorbed = 0
        self._clock = clock
        self._sampler = sampler

    def fold(self, roots: list[Span]) -> None:
        """Add outermost spans, and all that began inside them, to the trees.

        A span that is still running is added up to now, and goes on from there.
        """
        at = 0
        while at < len(roots):
            at, children = plain_folds.fold_roots(roots, at, self.trees, self._sampler.new_key, self._fold_rest)
            self.unabsorbed += children
            if at < len(roots):
                self._fold_unusual_root(roots[at])
                at += 1
        self.unabsorbed += len(roots)

    def absorb(self) -> None:
        self.unabsorbed = 0
        for tree in self.trees.values():
            tree.absorb()

    def recorded_trees(self) -> dict[str, Tree]:
        return {phase: tree for phase, tree in self.trees.items() if phase != UNRECORDED and tree.tallies}

    def to_trees(self) -> dict[str, Node]:
        """Each phase's tree, with unfinished calls as if they had just ended."""
        trees = self.recorded_trees()
        nodes: dict[Tally, Node] = {}
        for tree in trees.values():
            nodes.update(tree.to_nodes())
        self.open_calls.close_provisionally(nodes)
        return {phase: settle_self_times(nodes[tree.top]) for phase, tree in trees.items()}

    def _fold_rest(self, root: Span, key: int | None) -> None:
        """Fold what is left inside a plain outermost span. With a key, the iteration is kept."""
        draft = None if key is None else Draft(key, root.start)
        if draft is not None:
            draft.took = root.limit - root.start
            draft.add_events([root], NEVER)
        self._fold_inside(root.log[:], root.log, NEVER, draft)
        if draft is not None:
            self._sampler.offer(root.tally, draft)

    def _fold_unusual_root(self, root: Span) -> None:
        if root.phase is None:  # folded already: this is for the calls that outlived it
            self._fold_rest(root, None)
            return
        root.tally = self.trees[root.phase].outermost(root)
        root.tally.first_start = min(root.tally.first_start, root.start)
        root.mark = root.start
        batch, call = root.log[:], call_of(root)
        end, now = root.end, NEVER
        if end is None:
            end = now = self._clock()
        else:
            root.phase = None
        is_running = now != NEVER
        root.limit = max(end, root.start)
        root.tally.last_end = max(root.tally.last_end, root.limit)
        took = root.limit - root.start
        self.open_calls.fold(root, call, took, is_running)
        draft = self.open_calls.begin_outermost(root, call, is_running, batch)
        draft.took += took
        draft.add_events([root], now)
        self._fold_inside(batch, root.log, now, draft)
        if is_running:
            root.start = root.limit
            call.spans_carried = len(root.log)
        else:
            self.open_calls.end_outermost(root, call, draft)
            self.open_calls.close_if_complete(call)

    def _fold_inside(self, batch: list[Span], log: list[Span], now: int, draft: Draft | None) -> None:
        """Fold `batch`, a copy of `log`, to which other threads may be adding."""
        running: list[Span] = []
        inside = None if draft is None else draft.inside
        at = plain_folds.fold_children(batch, 0, inside)
        while at < len(batch):
            span = batch[at]
            end = span.end
            if end is None and now == NEVER:
                now = self._clock()
            if self._fold_unusual_child(span, now if end is None or end > now else None, draft):
                running.append(span)
            at = plain_folds.fold_children(batch, at + 1, inside)
        if draft is not None:
            draft.add_events(batch, now)
        for span in running:
            span.start = max(span.start, now)
        log[: len(batch)] = running
        self.unabsorbed += len(batch)

    def _fold_unusual_child(self, span: Span, cut: int | None, draft: Draft | None) -> bool:
        """Fold `span` to its end, or up to `cut`. Returns whether there is more of it to come."""
        parent: Span = span.parent  # type: ignore[assignment]
        tally = parent.tally.children.get(span.op) or parent.tally.tree.new_child(parent, span)
        span.tally = parent.last_child = tally
        span.mark = span.start
        # Its thread may have read the clock just before an earlier fold moved the start.
        end = max((span.end or 0) if cut is None else cut, span.start)
        _cover(parent, span, end, draft)
        call = call_of(span)
        self.open_calls.fold(span, call, end - span.start, cut is not None)
        self.open_calls.close_if_complete(call)
        return cut is not None


def _cover(parent: Span, span: Span, end: int, draft: Draft | None) -> None:
    """Take a span's time out of its parent's own, allowing for one that overlaps a sibling or outlives a caller."""
    uncovered_from = max(span.start, parent.mark)
    span.limit = min(end, parent.limit)
    parent.mark = max(parent.mark, end)
    took, in_time = end - span.start, max(span.limit - span.start, 0)
    if draft is not None:
        draft.inside[span.tally] += in_time
    if (uncovered_from == span.start and span.limit == end) or parent.tally.op is OVERFLOW:
        return
    parent_end = end if parent.end is None else max(parent.end, parent.limit)
    uncovered = took - max(min(end, parent_end) - uncovered_from, 0)
    overlap = in_time - max(span.limit - uncovered_from, 0)
    late = took - in_time
    span.tally.recent().late_ns += late
    figures = parent.tally.recent()
    figures.self_ns += uncovered
    figures.overlap_ns += overlap
    figures.late_ns += uncovered - overlap - late
    if draft is not None:
        draft.overlap[parent.tally] += overlap
