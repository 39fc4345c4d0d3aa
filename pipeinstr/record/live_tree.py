"""The growing call tree of one phase, and the order of its siblings."""

from __future__ import annotations

from collections import deque
from collections.abc import Container

from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import MAX_DEPTH, MAX_PATHS, OVERFLOW_NAME, UNKNOWN_LOCATION, Node
from pipeinstr.record.span import Operation, Span, operation
from pipeinstr.record.tally import Tally

LATEST_CALLS = 1000
OVERFLOW = operation(OVERFLOW_NAME, UNKNOWN_LOCATION)
_SAMPLED_OPERATIONS = 32


class Tree:
    __slots__ = ("__dict__", "last_outermost", "top", "unplaced")  # the compiled recorder reads these

    def __init__(self, epoch_ns: int) -> None:
        self.epoch_ns = epoch_ns  # Unix time when the clock read 0
        self.top = Tally(self, OVERFLOW, None, deque(maxlen=0))
        self.sink = Tally(self, OVERFLOW, None, deque(maxlen=0))  # takes whatever runs inside an overflow row
        self.tallies: list[Tally] = []  # parents before their children
        self.latest: dict[Operation, deque[int]] = {}
        self.last_outermost: Tally | None = None
        self.unplaced: tuple[Tally, Tally] | None = None  # a new outermost operation, and the one before it
        # For a journal, which is told only what is new.
        self.new_iterations: list[tuple[int, Iteration]] = []
        self.reorderings = 0

    def outermost(self, span: Span) -> Tally:
        """The tally of an outermost span.

        A bare loop does not say where an iteration ends. So a new operation goes last, and moves forward if it
        turns out to have run between two known ones that are in that order.
        """
        tally = self.top.children.get(span.op)
        if tally is None:
            tally, is_new = self._add(self.top, span)
            if is_new and not _place_before_consumer(self.top, tally, span):
                self.top.order.append(tally)
                if self.last_outermost is not None and self.unplaced is None:
                    self.unplaced = (tally, self.last_outermost)
        elif self.unplaced is not None:
            (first_new, before), self.unplaced = self.unplaced, None
            order = self.top.order
            gap, new = order.index(before) + 1, order.index(first_new)
            if gap <= order.index(tally) < new:
                order[gap:] = order[new:] + order[gap:new]
                self.reorderings += 1
        self.last_outermost = tally
        return tally

    def new_child(self, parent: Span, span: Span) -> Tally:
        """The tally of a span whose operation is not yet among its parent's children."""
        owner = parent.tally
        if owner.op is OVERFLOW:
            return self.sink
        tally, is_new = self._add(owner, span)
        if is_new:
            if not owner.order:
                owner.founder = parent
            if not _place_before_consumer(owner, tally, span):
                position = _position_for_newcomer(owner, parent)
                owner.order.insert(position, tally)
                tally.follows_yield = tally is not owner.order[-1] and all(
                    t.follows_yield for t in owner.order[:position]
                )
        return tally

    def move_after_yield(self, root: Tally, ran_after_last_yield: Container[Tally]) -> None:
        """In `net(); yield; post()`, post seems to open the next iteration, until it also runs after the last."""
        moved = [tally for tally in root.order if tally.follows_yield and tally in ran_after_last_yield]
        for tally in moved:
            tally.follows_yield = False
            root.order.remove(tally)
            root.order.append(tally)
            self.reorderings += 1

    def absorb(self) -> None:
        self.new_iterations.clear()
        for tally in (self.sink, *self.tallies):
            if tally.durations or tally.item_gaps or tally.changes is not None or tally.depth == 1:
                tally.absorb()

    def to_nodes(self) -> dict[Tally, Node]:
        """Linked copies of the figures."""
        self.absorb()
        nodes = {tally: tally.figures.copy() for tally in (self.top, *self.tallies)}
        for tally, node in nodes.items():
            node.children = [nodes[child] for child in tally.order]
            node.has_parameters = tally.op.has_parameters
        return nodes

    def _add(self, owner: Tally, span: Span) -> tuple[Tally, bool]:
        op = span.op if len(self.tallies) < MAX_PATHS and owner.depth < MAX_DEPTH else OVERFLOW
        if op in owner.children:
            return owner.children[op], False
        tally = owner.children[op] = Tally(self, op, owner, self.latest.setdefault(op, deque(maxlen=LATEST_CALLS)))
        self.tallies.append(tally)
        if owner is self.top and len(owner.children) <= _SAMPLED_OPERATIONS:
            sample = tally.figures.sample = Sample()
            tally.key_bar, tally.slow_bar = sample.key_bar, sample.slow_bar
        return tally, True


def _place_before_consumer(owner: Tally, tally: Tally, span: Span) -> bool:
    consumer = owner.children.get(span.call.feeds) if span.call and span.call.feeds else None
    if consumer is None or consumer is tally:
        return False
    owner.order.insert(owner.order.index(consumer), tally)
    return True


def _position_for_newcomer(owner: Tally, parent: Span) -> int:
    """Last during the parent's first call; in later calls, right after the sibling that has just run."""
    founder = owner.founder
    if founder is parent or (isinstance(founder, Span) and parent.call is not None and founder.call is parent.call):
        return len(owner.order)
    before = parent.last_child
    if before is None or before.parent is not owner:
        return 0
    return len(owner.order) if before is owner.order[-1] else owner.order.index(before) + 1
