"""All the time of one process: its timed calls by site, and the gaps between them in pieces."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pipeinstr.analysis.entries.hidden_time import without_hidden
from pipeinstr.analysis.entries.passes import Flow, LoopId
from pipeinstr.analysis.entries.pieces import StackTime, scaled
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Shard, TreeKey
from pipeinstr.model.stacks import NONE, CallSite, Gap, Stack, WholeRun
from pipeinstr.model.tree import Node


class Step(NamedTuple):
    """The measured calls from one site."""

    number: int
    site: CallSite
    node: Node
    stack: Stack = ()  # from the frame of the outermost loop on

    @property
    def is_in_job(self) -> bool:
        return self.site.handed_from is not None


class ProcessTime:
    def __init__(self, shard: Shard, whole: WholeRun) -> None:
        self.shard, self.sites = shard, whole.sites
        self.steps: dict[int, Step] = {}
        for number, site in enumerate(whole.sites):
            top = shard.trees.get(TreeKey(MEASURED, number))
            if top is not None and top.children:
                self.steps[number] = Step(number, site, top.children[0])
        self.gaps = [(gap, _pieces_of(gap, whole.sites)) for gap in whole.gaps]
        operations = {number: step.node.id for number, step in self.steps.items()}
        retry_waits = {number for number, step in self.steps.items() if step.node.role is Role.RETRY}
        self.flow = Flow(whole, operations, (piece.stack for _, piece in self.pieces()), retry_waits)

    def pieces(self) -> Iterator[tuple[Gap, StackTime]]:
        for gap, pieces in self.gaps:
            for piece in pieces:
                yield gap, piece

    def loops_around_call(self, stack: Stack) -> list[LoopId]:
        """Outermost first."""
        return [loop for loop, _ in self.flow.loops_around(stack, is_call=True)]

    def outermost_loop(self, stack: Stack, is_call: bool = True) -> tuple[LoopId, int] | None:
        """With the depth of its frame."""
        return next(iter(self.flow.loops_around(stack, is_call)), None)


def _pieces_of(gap: Gap, sites: list[CallSite]) -> list[StackTime]:
    if not gap.seen:
        return [StackTime((), gap.total_ns, 0, None, hidden_ns=gap.hidden_ns)]
    pieces = scaled(gap.seen, gap.total_ns + gap.hidden_ns)
    if gap.hidden_ns:
        return without_hidden(pieces, gap.hidden_ns, () if gap.sites[0] == NONE else sites[gap.sites[0]].stack)
    return pieces
