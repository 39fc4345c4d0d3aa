"""Finds the loops that one process made its outermost calls from, with their passes and the time between the calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from pipeinstr.analysis.entries.sampled_rows import StackTime, scaled
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Shard, TreeKey
from pipeinstr.model.stacks import FIRST_EVALUATION, HEAD, NONE, TASK, UNKNOWN, CallSite, Gap, Stack, WholeRun
from pipeinstr.model.tree import Node

# In place of a column, for the loops that are not written as one.
_FUNCTION = -1  # a function that a pool, a server or an event loop calls again and again
_CALL = -2  # a call that repeats a function, as DataFrame.apply does
_UNREAD = -3  # a loop somewhere in a function whose source is not on disk


class LoopId(NamedTuple):
    file: str
    line: int
    column: int
    name: str = ""  # of the function or the call

    @property
    def is_function(self) -> bool:
        return self.column == _FUNCTION


class _Move(Enum):
    """What the code did between two calls, if no loop went round."""

    MOVED_ON = auto()
    BEGAN_ANEW = auto()


class Step(NamedTuple):
    """The measured calls from one site."""

    number: int
    site: CallSite
    node: Node
    stack: Stack = ()  # from the frame of the outermost loop on


class GapInLoop(NamedTuple):
    """A gap's part in a loop. Where only one side was measured, so were only the pieces on that side."""

    pieces: list[StackTime]
    is_measured: list[bool]
    is_edge: bool  # it begins or ends outside the loop
    is_last: bool  # it begins in the loop and ends outside


@dataclass
class Loop:
    id: LoopId  # the innermost that holds all the calls
    shard: Shard
    steps: list[Step]
    passes: float = 0
    starts: int = 0  # how often it was entered, on any thread or task
    between: list[GapInLoop] = field(default_factory=list)
    own_ns: int = 0  # pipeinstr's own time, from its first call to its last
    scale: float = 1  # of the gaps, where the process went on after they were last written down


@dataclass
class Layout:
    """Everything of one process, sorted by loop."""

    loops: list[Loop]
    other_steps: list[Step]
    outside: dict[str, list[StackTime]]  # by where it ran


def lay_out(shard: Shard, whole: WholeRun) -> Layout:
    return _LoopFinder(shard, whole).lay_out()


class _LoopFinder:
    def __init__(self, shard: Shard, whole: WholeRun) -> None:
        self._shard, self._whole = shard, whole
        tops = (shard.trees.get(TreeKey(MEASURED, number)) for number in range(len(whole.sites)))
        self._steps = {
            number: Step(number, site, top.children[0])
            for number, (site, top) in enumerate(zip(whole.sites, tops, strict=True))
            if top is not None and top.children
        }
        self._unwritten: set[LoopId] = set()  # the loops that only the order of the calls shows
        self._repeated = {id(gap): self._loop_repeated_in(gap) for gap in whole.gaps}
        self._find_repeated_functions()

    def lay_out(self) -> Layout:
        members: dict[LoopId, list[Step]] = {}
        batches = {
            step.number for step in self._steps.values() if step.node.role is Role.BATCH
        }  # each is an entry point
        for step in (step for step in self._steps.values() if step.number not in batches):
            for outermost, depth in self._loops_around(step.site.stack, is_call=True)[:1]:
                members.setdefault(outermost, []).append(step._replace(stack=step.site.stack[depth:]))
        loops = {
            outermost: Loop(self._entry_loop(work), self._shard, sorted(steps, key=_position))
            for outermost, steps in members.items()
            if (work := [step for step in steps if step.node.role is not Role.LOADING])
        }
        loop_of = {step.number: outermost for outermost, loop in loops.items() for step in loop.steps}
        for outermost, loop in loops.items():  # a site whose calls were all warm-up still bounds its gaps
            for number, site in enumerate(self._whole.sites):
                around = [found for found, _ in self._loops_around(site.stack, is_call=True)[:1]]
                if around == [outermost] and number not in batches:
                    loop_of[number] = outermost
            self._count_passes(loop, {number for number, found in loop_of.items() if found == outermost})
        outside: dict[str, list[StackTime]] = {}
        for gap in self._whole.gaps:
            outside.setdefault(gap.where, []).extend(self._share_out(gap, loops, loop_of))
        others = [step for step in self._steps.values() if step.number not in loop_of]
        return Layout(list(loops.values()), others, outside)

    def _loops_around(self, stack: Stack, is_call: bool = False) -> list[tuple[LoopId, int]]:
        """Outermost first, each with the depth of its frame. A call that makes a loop's iterable is not in it."""
        found: dict[LoopId, int] = {}
        for depth, place in enumerate(stack):
            if place.is_yours:
                function = LoopId(place.file, place.first_line, _FUNCTION, place.function)
                if function in self._unwritten and not any(above.is_yours for above in stack[:depth]):
                    found.setdefault(function, depth)
                if is_call and (unread := function._replace(column=_UNREAD)) in self._unwritten:
                    found.setdefault(unread, depth)
                for line, column, part in place.loops:
                    if not (is_call and part == FIRST_EVALUATION):
                        found.setdefault(LoopId(place.file, line, column), depth)
                if (call := LoopId(place.file, place.line, _CALL, place.text)) in self._unwritten:
                    found.setdefault(call, depth)
        return list(found.items())

    def _loop_repeated_in(self, gap: Gap) -> LoopId | _Move:
        """The loop that went round between two calls, if one did."""
        if gap.resumes:
            return _Move.MOVED_ON
        if NONE in gap.sites:
            return _Move.BEGAN_ANEW
        before, after = (self._whole.sites[number].stack for number in gap.sites)
        depth = gap.survivor
        if depth == UNKNOWN:
            parts = (at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1])
            depth = next(parts, max((at for at, place in enumerate(after) if place.loops), default=len(after) - 1))
        if not 0 <= depth < min(len(before), len(after)) or before[depth].code != after[depth].code:
            return _Move.BEGAN_ANEW
        was, now = before[depth], after[depth]
        is_other_arm = any((line, 1 - arm) in was.branches for line, arm in now.branches)
        # One place may call several operations in turn, as in `for step in steps: x = step(x)`.
        if (now.order > was.order and not is_other_arm) or (before == after and gap.sites[1] > gap.sites[0]):
            return _Move.MOVED_ON
        # Making a loop's iterable again means that a loop around it went round.
        inside = (loop for loop in now.loops if loop[2] != FIRST_EVALUATION)
        common = [loop for loop in inside if any(loop[:2] == other[:2] for other in was.loops)]
        if common and not (now.repeats and now == was):
            return LoopId(now.file, *common[-1][:2])
        caller = next((place for place in reversed(after[: depth + 1]) if place.is_yours), None)
        if caller is None:
            return _Move.BEGAN_ANEW
        if caller is now and not now.text:
            loop = LoopId(now.file, now.first_line, _UNREAD, now.function)
        else:
            loop = LoopId(caller.file, caller.line, _CALL, caller.text)
        self._unwritten.add(loop)
        return loop

    def _find_repeated_functions(self) -> None:
        starts: dict[LoopId, int] = {}
        for gap in self._whole.gaps:
            if self._repeated[id(gap)] is _Move.BEGAN_ANEW and gap.sites[1] != NONE:
                site = self._whole.sites[gap.sites[1]]
                place = next((place for place in site.stack if place.is_yours), None)
                if place is not None and place.function != "<module>":
                    function = LoopId(place.file, place.first_line, _FUNCTION, place.function)
                    starts[function] = starts.get(function, 0) + gap.count + site.is_job
        self._unwritten |= {function for function, count in starts.items() if count > 1}

    def _entry_loop(self, steps: list[Step]) -> LoopId:
        first, *rest = ([loop for loop, _ in self._loops_around(step.site.stack, is_call=True)] for step in steps)
        common = [loop for loop in first if all(loop in others for others in rest)]
        # A loop over a remote call's chunks reads one reply, which is one pass of the loop around it.
        remote = (step.site.stack for step in steps if step.node.role is Role.REMOTE)
        heads = {(p.file, *at) for stack in remote for p in stack for *at, part in p.loops if part == HEAD}
        common = [loop for loop in common if loop[:3] not in heads] or common
        if common[0].is_function and any(step.site.is_job for step in steps):
            return common[0]
        # A loop over the steps themselves is one pass of the loop around it.
        stacks = [step.site.stack for step in steps if not step.node.is_stream]
        return common[-2] if len(common) > 1 and len(set(stacks)) < len(stacks) else common[-1]

    def _count_passes(self, loop: Loop, sites: set[int]) -> None:
        for gap in self._whole.gaps:
            if gap.sites[1] in sites and gap.is_measured[1] and self._begins_pass(gap, loop.id, sites):
                loop.passes += gap.count
            if gap.sites[1] in sites and gap.sites[0] not in sites:
                loop.starts += gap.count
            elif gap.sites[1] in sites and all(gap.is_measured):
                loop.own_ns += gap.own_ns
        steps = [step for step in loop.steps if not step.node.is_stream]
        if seen := sum(step.site.calls for step in steps):
            loop.scale = max(sum(step.node.calls for step in steps) / seen, 1)
        loop.passes *= loop.scale
        # A generator that the loop runs over is asked once more than there are passes.
        heads = [step for step in loop.steps if any((*loop.id[1:3], HEAD) in place.loops for place in step.stack)]
        streams = (step.node for step in heads if step.node.is_stream and step.node.role is not Role.REMOTE)
        loop.passes = max((node.yields for node in streams), default=0) or loop.passes or 1

    def _begins_pass(self, gap: Gap, entry: LoopId, sites: set[int]) -> bool:
        repeated = self._repeated[id(gap)]
        around = [loop for loop, _ in self._loops_around(self._whole.sites[gap.sites[1]].stack, is_call=True)]
        if gap.resumes or entry not in around:  # the latter is a loading call in a loop around it
            return False
        if gap.sites[0] not in sites or repeated is _Move.BEGAN_ANEW:
            return True
        if repeated is _Move.MOVED_ON:
            return self._enters(gap, entry)
        before, after = (self._whole.sites[number].stack for number in gap.sites)
        if before == after and gap.sites[0] != gap.sites[1]:
            return True
        return repeated in around[: around.index(entry) + 1] or self._enters(gap, entry)

    def _enters(self, gap: Gap, entry: LoopId) -> bool:
        before, after = (dict(self._loops_around(self._whole.sites[n].stack, is_call=True)) for n in gap.sites)
        return entry in after and (entry not in before or 0 <= gap.survivor < after[entry])

    def _share_out(self, gap: Gap, loops: dict[LoopId, Loop], loop_of: dict[int, LoopId]) -> Iterator[StackTime]:
        """Gives each loop its part of the gap, and yields the rest."""
        before, after = (loop_of.get(number) for number in gap.sites)
        pieces = scaled(gap.seen, gap.total_ns) if gap.seen else [StackTime((), gap.total_ns, 0, None)]
        whole_in = None
        if before is not None and before == after and (gap.resumes or self._repeated[id(gap)] is not _Move.BEGAN_ANEW):
            depth = dict(self._loops_around(self._whole.sites[gap.sites[1]].stack, is_call=True))[before]
            whole_in = (before, depth) if gap.survivor == UNKNOWN or gap.survivor >= depth else None
        if whole_in is None and gap.where == TASK:  # a task lives no longer than its function
            inner = after or before
            whole_in = (inner, 0) if inner is not None and inner.is_function else None
        parts: dict[LoopId, list[StackTime]] = {}
        for piece in pieces:
            around = self._loops_around(piece.stack)
            found = next((pair for pair in around if pair[0] in loops), None) or whole_in
            if found is None:
                yield piece
            else:
                is_around = bool(piece.stack) and loops[found[0]].id not in (*dict(around), found[0])
                parts.setdefault(found[0], []).append(
                    piece._replace(stack=piece.stack[found[1] :], is_around=is_around)
                )
        for outermost, part in parts.items():
            is_measured = [
                flag or found != outermost for flag, found in zip(gap.is_measured, (before, after), strict=True)
            ]
            is_edge = not before == after == outermost
            loops[outermost].between.append(GapInLoop(part, is_measured, is_edge, is_edge and before == outermost))


def _position(step: Step) -> tuple[list[int], int]:
    return [place.order for place in step.stack], step.number
