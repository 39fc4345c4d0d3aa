"""Folds spans into call trees. One thread at a time: the recorder holds the lock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from pipeinstr.model.tree import Node
from pipeinstr.record.calls import OpenCalls
from pipeinstr.record.schedule import UNRECORDED
from pipeinstr.record.span import Span, call_of
from pipeinstr.record.tally import Tally, Tree

_NEVER = 1 << 200
_ABSORB_AFTER_SPANS = 4096


class Ledger:
    def __init__(self, clock: Callable[[], int]) -> None:
        self.trees: defaultdict[str, Tree] = defaultdict(Tree)
        self.open_calls = OpenCalls()
        self._clock = clock
        self._unabsorbed = 0

    def fold(self, roots: Iterable[Span]) -> None:
        """Add outermost spans, and all that began inside them, to the trees.

        A span that is still running is added up to now, and goes on from there.
        """
        trees = self.trees
        for root in roots:
            phase, end = root.phase, root.end
            if phase is None:  # folded already: this is for the calls that outlived it
                self._fold_inside(root.log[:], root.log, _NEVER)
            elif end is None or root.call is not None:
                self._fold_unusual_root(root, trees[phase])
            else:
                root.phase = None
                tree = trees[phase]
                tally = tree.top.children.get(root.op)
                if tally is None or tree.unplaced is not None:
                    tally = tree.outermost(root)
                root.tally = tree.last_outermost = tally
                root.mark = start = root.start
                root.limit = end
                root.last_child = None
                tally.durations.append(end - start)
                tally.latest.append(end - start)
                if root.log:
                    self._fold_inside(root.log[:], root.log, _NEVER)
            self._unabsorbed += 1
        if self._unabsorbed >= _ABSORB_AFTER_SPANS:
            self._unabsorbed = 0
            for tree in trees.values():
                tree.absorb_durations()

    def calls_recorded(self) -> int:
        """Grows with everything that is recorded, be it only a generator's next item."""
        total = self.open_calls.spans_folded
        for phase, tree in self.trees.items():
            if phase != UNRECORDED:
                total += sum(tally.figures.calls + len(tally.durations) for tally in tree.tallies)
        return total

    def to_trees(self) -> dict[str, Node]:
        """Each phase's tree, with unfinished calls counted as if they had just ended."""
        nodes: dict[Tally, Node] = {}
        for tree in self.trees.values():
            nodes.update(tree.to_nodes())
        self.open_calls.count_provisionally(nodes)
        return {phase: nodes[tree.top] for phase, tree in self.trees.items() if phase != UNRECORDED}

    def _fold_unusual_root(self, root: Span, tree: Tree) -> None:
        batch = root.log[:]
        end, now = root.end, _NEVER
        if end is None:
            end = now = self._clock()
        else:
            root.phase = None
        root.tally = tree.outermost(root)
        root.mark = root.start
        root.limit = max(end, root.start)
        self.open_calls.fold(root, call_of(root), root.limit - root.start, now != _NEVER, batch)
        self._fold_inside(batch, root.log, now)
        if now != _NEVER:
            root.start = now

    def _fold_inside(self, batch: list[Span], log: list[Span], now: int) -> None:
        """Fold `batch`, a copy of `log`, to which other threads may be adding."""
        running: list[Span] = []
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
                tally.durations.append(end - start)
                tally.latest.append(end - start)
                continue

            is_running = end is None or end > now
            if end is None or is_running:
                end = now = self._clock() if now == _NEVER else now
                running.append(span)
            # Its thread may have read the clock just before an earlier fold moved the start.
            end = max(end, start)
            _cover(parent, span, end)
            self.open_calls.fold(span, call_of(span), end - start, is_running, batch)
        for span in running:
            span.start = now
        log[: len(batch)] = running
        self._unabsorbed += len(batch)


def _cover(parent: Span, span: Span, end: int) -> None:
    """Take a span's time out of its parent's own, allowing for one that overlaps a sibling or outlives a caller."""
    took = end - span.start
    uncovered_from = max(span.start, parent.mark)
    span.limit = min(end, parent.limit)
    parent.mark = max(parent.mark, end)
    if uncovered_from != span.start or span.limit != end:
        in_time = max(span.limit - span.start, 0)
        parent_end = end if parent.end is None else max(parent.end, parent.limit)
        parent.tally.uncovered_ns += took - max(min(end, parent_end) - uncovered_from, 0)
        parent.tally.figures.overlap_ns += in_time - max(span.limit - uncovered_from, 0)
        span.tally.clipped_ns += took - in_time
