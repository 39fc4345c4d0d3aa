"""Running sums for one call path."""

from __future__ import annotations

from collections import deque
from hashlib import blake2b
from typing import TYPE_CHECKING

from pipeinstr.model.histogram import Histogram
from pipeinstr.model.tree import Node, portable
from pipeinstr.record.native import native
from pipeinstr.record.span import Operation

if TYPE_CHECKING:
    from pipeinstr.record.live_tree import Tree

NEVER = 1 << 62


class Tally:
    """A plain call adds only its duration. Everything else goes through `recent`.

    Here a node's `self_ns` holds only corrections, for children that overlap or outlive it: see `settle_self_times`.
    """

    __slots__ = (
        "changes",
        "children",
        "depth",
        "durations",
        "durations_taken",
        "figures",
        "first_start",
        "follows_yield",
        "founder",
        "item_gaps",
        "key_bar",
        "last_end",
        "latest",
        "op",
        "order",
        "parent",
        "slow_bar",
        "tree",
    )

    def __init__(self, tree: Tree, op: Operation, parent: Tally | None, latest: deque[int]) -> None:
        self.tree = tree
        self.op = op
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.children: dict[Operation, Tally] = {}
        self.order: list[Tally] = []
        self.founder: object = None  # the call in which its first child ran
        self.follows_yield = False  # first seen at the start of a later resume
        self.figures: Node = Node(op.name, op.location, op.label, 0 if parent is None else _path_id(parent, op))
        self.changes: Node | None = None  # not yet in `figures`
        self.durations: list[int] = []  # likewise
        self.durations_taken = 0  # how many of them a journal has
        self.item_gaps: list[int] = []  # resumes that the compiled recorder folded
        self.latest = latest
        # For outermost operations.
        self.first_start, self.last_end = NEVER, -NEVER
        self.key_bar, self.slow_bar = 0, NEVER  # as in Sample; these values keep nothing

    def recent(self) -> Node:
        if self.changes is None:
            self.changes = Node()
        return self.changes

    def take_changes(self) -> tuple[list[int], Node | None]:
        """The durations and other figures that are new since this was last called."""
        if self.item_gaps:
            gaps, self.item_gaps, figures = _histogram_of(self.item_gaps), [], self.recent()
            figures.item_gap.merge(gaps)
            figures.yields += gaps.count
            figures.total_ns += gaps.total
        durations, self.durations_taken = self.durations[self.durations_taken :], len(self.durations)
        changes, self.changes = self.changes, None
        if changes is not None:
            self.figures.add_figures(changes)
        return durations, changes

    def absorb(self) -> None:
        """Bring `figures` up to date."""
        self.take_changes()
        if self.durations:
            self.figures.add_plain_calls(_histogram_of(self.durations), outermost=self.depth == 1)
            self.durations, self.durations_taken = [], 0
        self.figures.has_parameters = self.op.has_parameters
        if self.first_start != NEVER:
            self.figures.started_ns, self.figures.ended_ns = self.unix_period()

    def unix_period(self) -> tuple[int, int]:
        return self.first_start + self.tree.epoch_ns, self.last_end + self.tree.epoch_ns


def _histogram_of(values: list[int]) -> Histogram:
    return Histogram.of(values) if native is None else Histogram(*native.summarize(values))


def _path_id(parent: Tally, op: Operation) -> int:
    """The same in every process, and small enough for any JSON reader."""
    path = ascii((parent.figures.id, *portable(op.name, op.location, op.label)))
    return int.from_bytes(blake2b(path.encode(), digest_size=6).digest(), "big")
