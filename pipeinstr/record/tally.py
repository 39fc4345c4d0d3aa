"""The growing call tree of one phase, and the order of its siblings."""

from __future__ import annotations

from collections import deque

from pipeinstr.model.histogram import Histogram
from pipeinstr.model.tree import MAX_PATHS, OVERFLOW_NAME, UNKNOWN_LOCATION, Node
from pipeinstr.record.span import Operation, Span, operation

LATEST_CALLS = 1000
OVERFLOW = operation(OVERFLOW_NAME, UNKNOWN_LOCATION)


class Tally:
    """Running sums for one call path.

    Self time is not kept: it is the total less the children's totals, corrected for the rare children that
    overlap or outlive their parent. That leaves a plain call with nothing to record but its duration.
    """

    __slots__ = (
        "children",
        "clipped_ns",
        "durations",
        "figures",
        "founder",
        "latest",
        "op",
        "order",
        "parent",
        "tree",
        "uncovered_ns",
    )

    def __init__(self, tree: Tree, op: Operation, parent: Tally | None, latest: deque[int]) -> None:
        self.tree = tree
        self.op = op
        self.parent = parent
        self.children: dict[Operation, Tally] = {}
        self.order: list[Tally] = []
        self.founder: object = None  # the call in which its first child ran
        self.figures = Node(op.name, op.location, op.label)
        self.durations: list[int] = []  # plain calls that are not yet in `figures`
        self.latest = latest
        self.uncovered_ns = 0  # its children's time that did not displace its own
        self.clipped_ns = 0  # its time after a caller had ended

    def absorb_durations(self) -> None:
        durations, self.durations = Histogram.of(self.durations), []
        self.figures.calls += durations.count
        self.figures.total_ns += durations.total
        self.figures.durations.merge(durations)
        if self.parent is self.tree.top:
            self.figures.iterations.merge(durations)

    def to_node(self) -> Node:
        """A copy of the figures, with self time worked out. Durations must be absorbed, the children's too."""
        node = Node(*self.figures.operation, self.op.has_parameters)
        node.add_figures(self.figures)
        if self.op is OVERFLOW:  # what ran inside it has no row, and stays part of it
            node.self_ns, node.late_ns, node.overlap_ns = node.total_ns, self.clipped_ns, 0
            return node
        inside = sum(child.figures.total_ns for child in self.order)
        clipped_inside = sum(child.clipped_ns for child in self.order)
        node.self_ns = node.total_ns - inside + self.uncovered_ns
        node.late_ns = self.clipped_ns - clipped_inside + self.uncovered_ns - node.overlap_ns
        return node


class Tree:
    def __init__(self) -> None:
        self.top = Tally(self, OVERFLOW, None, deque(maxlen=0))
        self.sink = Tally(self, OVERFLOW, None, deque(maxlen=0))  # takes whatever runs inside an overflow row
        self.tallies: list[Tally] = []
        self.latest: dict[Operation, deque[int]] = {}
        self.last_outermost: Tally | None = None
        self.unplaced: tuple[Tally, Tally] | None = None  # a new outermost operation, and the one before it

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
                owner.order.insert(_position_for_newcomer(owner, parent), tally)
        return tally

    def absorb_durations(self) -> None:
        for tally in (self.sink, *self.tallies):
            if tally.durations:
                tally.absorb_durations()

    def to_nodes(self) -> dict[Tally, Node]:
        self.absorb_durations()
        nodes = {tally: tally.to_node() for tally in self.tallies}
        nodes[self.top] = Node()
        for tally, node in nodes.items():
            node.children = [nodes[child] for child in tally.order]
        return nodes

    def _add(self, owner: Tally, span: Span) -> tuple[Tally, bool]:
        op = span.op if len(self.tallies) < MAX_PATHS else OVERFLOW
        if op in owner.children:
            return owner.children[op], False
        tally = owner.children[op] = Tally(self, op, owner, self.latest.setdefault(op, deque(maxlen=LATEST_CALLS)))
        self.tallies.append(tally)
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
