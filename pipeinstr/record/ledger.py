"""Folds spans into call trees. One thread at a time: the recorder holds the lock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from pipeinstr.model.sample import KEY_BITS
from pipeinstr.model.tree import Node, settle_self_times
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

    def fold(self, roots: Iterable[Span]) -> None:
        """Add outermost spans, and all that began inside them, to the trees.

        A span that is still running is added up to now, and goes on from there.
        """
        trees, random_key = self.trees, self._sampler.random.getrandbits
        for root in roots:
            self.unabsorbed += 1
            phase, end = root.phase, root.end
            if phase is None:  # folded already: this is for the calls that outlived it
                self._fold_inside(root.log[:], root.log, NEVER, None)
                continue
            tree = trees[phase]
            tally = tree.top.children.get(root.op)
            if tally is None or tree.unplaced is not None:
                tally = tree.outermost(root)
            root.tally = tree.last_outermost = tally
            root.mark = start = root.start
            if start < tally.first_start:
                tally.first_start = start
            if end is None or root.call is not None:
                self._fold_unusual_root(root)
                continue
            root.phase = root.last_child = None
            root.limit = end
            if end > tally.last_end:
                tally.last_end = end
            took = end - start
            tally.durations.append(took)
            tally.latest.append(took)
            key = random_key(KEY_BITS)
            if key < tally.key_bar or took > tally.slow_bar:
                self._fold_for_sample(root, key)
            elif root.log:
                self._fold_inside(root.log[:], root.log, NEVER, None)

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

    def _fold_for_sample(self, root: Span, key: int) -> None:
        draft = Draft(key, root.start)
        draft.took = root.limit - root.start
        draft.add_events([root], NEVER)
        self._fold_inside(root.log[:], root.log, NEVER, draft)
        self._sampler.offer(root.tally, draft)

    def _fold_unusual_root(self, root: Span) -> None:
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
        for span in batch:
            start = span.start
            end = span.end
            parent: Span = span.parent  # type: ignore[assignment]
            tally = parent.tally.children.get(span.op) or parent.tally.tree.new_child(parent, span)
            span.tally = parent.last_child = tally
            span.mark = start
            if end is not None and span.call is None and start >= parent.mark and end <= parent.limit:
                span.limit = parent.mark = end
                span.last_child = None
                took = end - start
                tally.durations.append(took)
                tally.latest.append(took)
                if inside is not None:
                    inside[tally] += took
            else:
                if end is None and now == NEVER:
                    now = self._clock()
                if self._fold_unusual_child(span, parent, now if end is None or end > now else None, draft):
                    running.append(span)
        if draft is not None:
            draft.add_events(batch, now)
        for span in running:
            span.start = max(span.start, now)
        log[: len(batch)] = running
        self.unabsorbed += len(batch)

    def _fold_unusual_child(self, span: Span, parent: Span, cut: int | None, draft: Draft | None) -> bool:
        """Fold `span` to its end, or up to `cut`. Returns whether there is more of it to come."""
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
