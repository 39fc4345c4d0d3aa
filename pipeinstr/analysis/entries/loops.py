"""Gives all the time of one process to its loops, or else leaves it outside."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cmp_to_key
from itertools import takewhile
from typing import NamedTuple

from pipeinstr.analysis.entries.order import parting, your_parting
from pipeinstr.analysis.entries.passes import Flow, LoopId, LoopKind, Move, call_at, function_of
from pipeinstr.analysis.entries.pieces import StackTime, has_enough_samples, scaled, time_of, your_depths, your_places
from pipeinstr.analysis.entries.stages import assign_stages
from pipeinstr.analysis.entries.unknown_models import find_unknown_models
from pipeinstr.analysis.entries.waits import is_in_thread_pool, is_waiting, waits_for_a_job
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Shard, TreeKey
from pipeinstr.model.stacks import HEAD, MAIN, NONE, TASK, UNKNOWN, CallSite, Gap, Stack, WholeRun
from pipeinstr.model.tree import Node

_WORTH_FOLLOWING = 0.05  # of a job's time, for a loop's wait for it


class Step(NamedTuple):
    """The measured calls from one site."""

    number: int
    site: CallSite
    node: Node
    stack: Stack = ()  # from the frame of the outermost loop on

    @property
    def is_in_job(self) -> bool:
        return self.site.handed_from is not None


class GapInLoop(NamedTuple):
    """A gap's part in a loop. Where only one side was measured, so were only the pieces on that side."""

    pieces: list[StackTime]
    is_measured: list[bool]
    is_edge: bool  # it begins or ends outside the loop
    is_last: bool  # it begins in the loop and ends outside


@dataclass(eq=False)
class Loop:
    id: LoopId  # the innermost that holds all the calls
    shard: Shard
    where: str
    steps: list[Step]  # in their order in a pass
    untimed_models: list[Stack] = field(default_factory=list)  # from the frame of the outermost loop on
    above: Stack = ()  # the frames before that, for the first of them
    hand_overs: dict[int, Stack] = field(default_factory=dict)  # by site, for the jobs that it waits for
    in_jobs: list[StackTime] = field(default_factory=list)
    site_order: list[int] = field(default_factory=list)  # all its sites, with those that hand over
    in_step: set[LoopId] = field(default_factory=set)  # it, and the loops that take its items one by one
    passes: float = 0  # 0 if they could not be counted
    starts: int = 0  # how often it was entered, on any thread or task
    between: list[GapInLoop] = field(default_factory=list)
    idle_ns: float = 0  # which is taken out of those
    own_ns: int = 0  # pipeinstr's own time, from its first call to its last
    scale: float = 1  # of the gaps, where the process went on after they were last written down

    @property
    def pieces(self) -> list[StackTime]:
        return [piece for gap in self.between for piece in gap.pieces]


@dataclass
class Layout:
    """Everything of one process, sorted by loop."""

    loops: list[Loop]
    other_steps: list[Step]
    outside: dict[str, list[StackTime]]  # by where it ran


def lay_out(shard: Shard, whole: WholeRun, inference_names: Collection[str], has_a_model: bool) -> Layout:
    """`has_a_model` says that some timed call of the run is one."""
    return _LoopFinder(shard, whole, inference_names, has_a_model).lay_out()


class _LoopFinder:
    def __init__(self, shard: Shard, whole: WholeRun, inference_names: Collection[str], has_a_model: bool) -> None:
        self._shard, self._whole, self._names, self._has_a_model = shard, whole, inference_names, has_a_model
        self._steps: dict[int, Step] = {}
        for number, site in enumerate(whole.sites):
            top = shard.trees.get(TreeKey(MEASURED, number))
            if top is not None and top.children:
                self._steps[number] = Step(number, site, top.children[0])
        self._pieces = {id(gap): _pieces_of(gap) for gap in whole.gaps}
        self._all_pieces = [piece for pieces in self._pieces.values() for piece in pieces]
        operations = {number: step.node.id for number, step in self._steps.items()}
        self._flow = Flow(whole, operations, (piece.stack for piece in self._all_pieces))
        self._waited_for = self._hand_overs_waited_for()

    def lay_out(self) -> Layout:
        loops = self._loops_of_timed_calls()
        self._add_untimed_models(loops)
        self._waited_for = {number: loop for number, loop in self._waited_for.items() if loop in loops}
        loop_of = self._sites_by_loop(loops)
        for outermost, loop in loops.items():
            self._add_jobs(loop, outermost)
            loop.in_step = self._loops_in_step(loop)
            self._count_passes(loop, {number for number, found in loop_of.items() if found == outermost})
        outside: dict[str, list[StackTime]] = {}
        for gap in self._whole.gaps:
            outside.setdefault(gap.where, []).extend(self._share_out(gap, loops, loop_of))
        taken = {step.number for loop in loops.values() for step in loop.steps}
        return Layout(list(loops.values()), [step for n, step in self._steps.items() if n not in taken], outside)

    def _outermost(self, stack: Stack, is_call: bool = True) -> tuple[LoopId, int] | None:
        return next(iter(self._flow.loops_around(stack, is_call)), None)

    def _hand_overs_waited_for(self) -> dict[int, LoopId]:
        """A loop that only hands jobs out leaves each an entry point of its own."""
        waits: dict[LoopId, float] = {}
        hand_overs = {
            n: site for n, site in enumerate(self._whole.sites) if site.hands_over and site.handed_from is None
        }
        for piece in self._all_pieces if hand_overs else ():
            is_wait = waits_for_a_job(piece) or any(waits_at(piece, site.stack) for site in hand_overs.values())
            if is_wait and (found := self._outermost(piece.stack, is_call=False)):
                waits[found[0]] = waits.get(found[0], 0) + piece.time_ns
        waited_for: dict[int, LoopId] = {}
        for number, site in hand_overs.items():
            found = self._outermost(site.stack)
            family = self._with_inner_hand_overs(number)
            if (
                found is None
                or found[0] not in waits
                or (found[0].is_a_librarys and self._run_one_function(site, family))
            ):
                continue
            is_timed = any(step.site.handed_from in family for step in self._steps.values())
            job_ns = time_of(piece for piece in self._all_pieces if piece.handed_from == number)
            if is_timed or waits[found[0]] >= _WORTH_FOLLOWING * job_ns:
                waited_for |= dict.fromkeys(family, found[0])
        return waited_for

    def _run_one_function(self, hand_over: CallSite, family: list[int]) -> bool:
        """As with `pool.map(handle, inputs)`, where that function is a better entry point than the call."""
        stacks = [site.stack for site in self._whole.sites if site.handed_from in family]
        stacks += [piece.stack for piece in self._all_pieces if piece.handed_from in family and piece.samples]
        functions = {your_places(stack)[0].code for stack in stacks if your_places(stack)}
        is_in_library = any("-packages" in place.file for place in hand_over.stack[your_depths(hand_over.stack)[-1] :])
        calls_outside = any(not your_places(s.site.stack) for s in self._steps.values() if s.site.handed_from in family)
        return not is_in_library or (len(functions) == 1 and not calls_outside)

    def _with_inner_hand_overs(self, number: int) -> list[int]:
        """A job may hand jobs over in turn. Those sites come later."""
        family = [number]
        for later, site in enumerate(self._whole.sites):
            if site.hands_over and site.handed_from in family:
                family.append(later)
        return family

    def _whole_stack(self, stack: Stack, handed_from: int | None) -> Stack:
        """A job that a loop waits for is as if it ran where it was handed over."""
        while handed_from is not None and handed_from in self._waited_for:
            site = self._whole.sites[handed_from]
            stack, handed_from = site.stack + stack, site.handed_from
        return stack

    def _first_giver(self, number: int) -> int:
        """The site on the loop's own thread or task that a job goes back to."""
        while (giver := self._whole.sites[number].handed_from) is not None:
            number = giver
        return number

    def _loops_of_timed_calls(self) -> dict[LoopId, Loop]:
        """By the outermost loop that they are in. Each batch is an entry point of its own."""
        members: dict[LoopId, list[Step]] = {}
        for step in self._steps.values():
            site = replace(step.site, stack=self._whole_stack(step.site.stack, step.site.handed_from))
            if site.handed_from is not None and site.handed_from in self._waited_for:
                site.handed_from = self._first_giver(site.handed_from)
                site.where, site.is_job = self._whole.sites[site.handed_from].where, False
            else:
                site.handed_from = None
            if step.node.role is not Role.BATCH and (found := self._outermost(site.stack)):
                members.setdefault(found[0], []).append(Step(step.number, site, step.node, site.stack[found[1] :]))
        loops = {}
        for outermost, steps in members.items():
            if work := [step for step in steps if step.node.role is not Role.LOADING]:
                steps.sort(key=lambda step: cmp_to_key(self._compare)(step.number))
                loops[outermost] = Loop(self._entry_loop(work), self._shard, steps[0].site.where, steps)
        return loops

    def _add_untimed_models(self, loops: dict[LoopId, Loop]) -> None:
        """Give each loop its own. One that no timed call shares a loop with makes an entry point."""
        groups: dict[tuple[LoopId | None, str], list[StackTime]] = {}
        for gap in self._whole.gaps:
            for piece in self._pieces[id(gap)]:
                stack = self._whole_stack(piece.stack, piece.handed_from)
                where = (
                    gap.where
                    if stack is piece.stack
                    else self._whole.sites[self._first_giver(piece.handed_from or 0)].where
                )
                found = self._outermost(stack)
                groups.setdefault((found and found[0], where), []).append(piece._replace(stack=stack))
        timed = [self._whole_stack(site.stack, site.handed_from) for site in self._whole.sites if not site.hands_over]
        for (outermost, where), pieces in groups.items():
            loop = None if outermost is None else loops.get(outermost)
            if not has_enough_samples(pieces) or (outermost is None and self._has_a_model):
                continue
            staging = assign_stages([step.node for step in loop.steps] if loop else [], self._names)
            has_a_model = staging.has_local_model if loop else self._has_a_model
            for call in find_unknown_models(pieces, timed, has_a_model):
                if outermost is None:
                    self._flow.add_loop(self._stand_in_for_a_loop(call, where))
                around = self._flow.loops_around(call, is_call=True)
                if not around:
                    continue
                first, depth = around[0]
                own = loops.setdefault(first, Loop(first, self._shard, where, []))
                own.untimed_models.append(call[depth:])
                own.above = own.above or call[:depth]

    def _stand_in_for_a_loop(self, call: Stack, where: str) -> LoopId:
        """Where no loop is written: a thread's or a worker's function, a call that calls back, or the call itself."""
        depths = your_depths(call)
        if call[depths[0]].function != "<module>" and (where != MAIN or self._shard.process.is_worker):
            return function_of(call[depths[0]])
        repeating = [depth for depth in depths[:-1] if call[depth].repeats or not call[depth + 1].is_yours]
        repeating = [
            depth
            for depth in repeating
            if call[depth].function != "<module>" or call[depth].text not in ("main", "app", "cli")
        ]
        if repeating:
            return call_at(call[repeating[-1]], LoopKind.CALLBACK)
        return call_at(call[-1], LoopKind.ONE_CALL)

    def _entry_loop(self, steps: list[Step]) -> LoopId:
        """The innermost loop that holds all the calls, and whose passes are the program's."""
        stacks = [
            self._whole.sites[step.site.handed_from].stack if step.site.handed_from is not None else step.site.stack
            for step in steps
        ]
        first, *rest = ([loop for loop, _ in self._flow.loops_around(stack, is_call=True)] for stack in stacks)
        common = [loop for loop in first if all(loop in others for others in rest)]
        if common[0].kind is LoopKind.FUNCTION and any(step.site.is_job for step in steps):
            return common[0]
        yours = [loop for loop in common if not loop.is_a_librarys]
        if not yours:
            return ([loop for loop in common if loop.kind is LoopKind.CALLBACK] or common)[-1]
        if common[0].kind is LoopKind.CALLBACK and all(loop in self._flow.over_steps for loop in yours):
            return common[0]
        return ([loop for loop in yours if not self._is_part_of_a_pass(loop, steps)] or yours[:1])[-1]

    def _is_part_of_a_pass(self, loop: LoopId, steps: list[Step]) -> bool:
        """As a loop over the steps themselves is, and one that reads the chunks of one reply."""
        at_head = [step for step in steps if _is_at_head(step.site.stack, loop)]
        if loop in self._flow.over_steps or any(step.node.role is Role.REMOTE for step in at_head):
            return True
        is_timed_stream = any(step.node.is_stream and _is_at_head(step.site.stack[-1:], loop) for step in at_head)
        hand_overs = (site.stack for site in self._whole.sites if site.hands_over and not _is_at_head(site.stack, loop))
        if any(loop in dict(self._flow.loops_around(stack, is_call=True)) for stack in hand_overs):
            return False
        return len(at_head) == len(steps) and not is_timed_stream and loop not in self._flow.call_for_each_item

    def _compare(self, one: int, other: int) -> int:
        """Two sites, by their order in a pass. Where one line runs both, it is that of their first calls."""
        sites = self._whole.sites
        stacks = [self._whole_stack(sites[number].stack, sites[number].handed_from) for number in (one, other)]
        is_earlier = your_parting(*stacks).is_earlier
        if is_earlier is None:
            return one - other
        return -1 if is_earlier else 1

    def _sites_by_loop(self, loops: dict[LoopId, Loop]) -> dict[int, LoopId]:
        """Those on the loop's own thread or task. A site whose calls were all warm-up still bounds its gaps."""
        loop_of = {}
        for number, site in enumerate(self._whole.sites):
            is_batch = number in self._steps and self._steps[number].node.role is Role.BATCH
            found = self._outermost(site.stack)
            if found and found[0] in loops and not is_batch and site.handed_from not in self._waited_for:
                loop_of[number] = found[0]
        return loop_of

    def _loops_in_step(self, loop: Loop) -> set[LoopId]:
        """A loop over a generator goes round with the loop in that generator."""
        stack = loop.steps[0].site.stack if loop.steps else ()
        around = [found for found, _ in self._flow.loops_around(stack, is_call=True)]
        outer = around[: around.index(loop.id)] if loop.id in around else []
        return {loop.id, *takewhile(lambda found: _is_at_head(stack, found), reversed(outer))}

    def _add_jobs(self, loop: Loop, outermost: LoopId) -> None:
        sites = {number: self._whole.sites[number] for number, found in self._waited_for.items() if found == outermost}
        depths = {}
        for number, site in sites.items():
            if site.handed_from is None:
                depths[number] = dict(self._flow.loops_around(site.stack, is_call=True))[outermost]
                loop.hand_overs[number] = site.stack[depths[number] :]
        inner_hand_overs = [site.stack for site in sites.values() if site.handed_from is not None]
        timed = {step.number for step in loop.steps if step.is_in_job}
        for gap in self._whole.gaps if sites else ():
            for piece in self._pieces[id(gap)]:
                if piece.handed_from not in sites or _waits_for_inner_jobs(piece, gap.where, inner_hand_overs):
                    continue
                giver = self._first_giver(piece.handed_from)
                is_same_job = gap.sites[0] in timed and (piece.follows or gap.survivor >= 0)
                stack = self._whole_stack(piece.stack, piece.handed_from)[depths[giver] :]
                latest = gap.sites[0] if is_same_job else giver
                loop.in_jobs.append(piece._replace(stack=stack, handed_from=giver, is_in_job=True, after_site=latest))

    def _count_passes(self, loop: Loop, sites: set[int]) -> None:
        loop.site_order = sorted(sites | {step.number for step in loop.steps}, key=cmp_to_key(self._compare))
        for gap in self._whole.gaps:
            if gap.sites[1] in sites and gap.is_measured[1] and self._flow.begins_pass(gap, loop.id, sites):
                loop.passes += gap.count
            if gap.sites[1] in sites and gap.sites[0] not in sites:
                loop.starts += gap.count
            elif gap.sites[1] in sites and all(gap.is_measured):
                loop.own_ns += gap.own_ns
        steps = [step for step in loop.steps if not step.node.is_stream]
        if seen := sum(step.site.calls for step in steps):
            loop.scale = max(sum(step.node.calls for step in steps) / seen, 1)
        loop.passes *= loop.scale
        at_head = [step for step in loop.steps if _is_at_head(step.stack, loop.id)]
        streams = [step.node for step in at_head if step.node.is_stream and step.node.role is not Role.REMOTE]
        if streams:  # a generator that the loop runs over is asked once more than there are passes
            loop.passes = max(node.yields for node in streams) or loop.passes
        elif loop.id in self._flow.over_steps and all(step.node.calls == 1 for step in loop.steps):
            loop.passes = 1
        if loop.steps or (loop.id.kind is LoopKind.ONE_CALL and loop.where == MAIN):
            loop.passes = loop.passes or 1
        elif not loop.hand_overs:
            loop.passes = 0

    def _share_out(self, gap: Gap, loops: dict[LoopId, Loop], loop_of: dict[int, LoopId]) -> Iterator[StackTime]:
        """Gives each loop its part of the gap, and yields the rest."""
        before, after = (loop_of.get(number) for number in gap.sites)
        whole_in = self._loop_that_holds(gap, before, after)
        parts: dict[LoopId, list[StackTime]] = {}
        for piece in self._pieces[id(gap)]:
            if piece.handed_from in self._waited_for:
                continue
            around = self._flow.loops_around(piece.stack)
            found = next((pair for pair in around if pair[0] in loops), None) or whole_in
            if found is None:
                yield piece
                continue
            outermost, depth = found
            loop = loops[outermost]
            labelled = piece._replace(
                stack=piece.stack[depth:],
                is_around=bool(piece.stack) and loop.id != outermost and loop.in_step.isdisjoint(dict(around)),
                is_first=bool(loop.site_order) and (gap.is_first or (before != outermost and loop.starts == 1)),
                after_site=self._latest_site_in_pass(gap, piece, loop),
            )
            parts.setdefault(outermost, []).append(labelled)
        for outermost, part in parts.items():
            sides = zip(gap.is_measured, (before, after), strict=True)
            is_measured = [flag or found != outermost for flag, found in sides]
            is_edge = not before == after == outermost
            loops[outermost].between.append(GapInLoop(part, is_measured, is_edge, is_edge and before == outermost))

    def _loop_that_holds(self, gap: Gap, before: LoopId | None, after: LoopId | None) -> tuple[LoopId, int] | None:
        """The loop that all of a gap is in, whatever its samples show, with the depth of its frame."""
        if before is not None and before == after and self._flow.move_in(gap) is not Move.BEGAN_ANEW:
            depth = dict(self._flow.loops_around(self._whole.sites[gap.sites[1]].stack, is_call=True))[before]
            if gap.survivor == UNKNOWN or gap.survivor >= depth:
                return before, depth
        inner = after or before
        if gap.where == TASK and inner is not None and inner.kind is LoopKind.FUNCTION:  # a task ends with its function
            return inner, 0
        return None

    def _latest_site_in_pass(self, gap: Gap, piece: StackTime, loop: Loop) -> int | None:
        before, after = gap.sites
        if before not in loop.site_order:
            return NONE if after in loop.site_order else None
        if after not in loop.site_order or piece.follows or not self._flow.begins_pass(gap, loop.id, {before}):
            return before
        # The next pass has begun if the piece is in a new frame that the later call is made from. That does not hold
        # where one frame runs both the loop and its list of steps, since there each step has new frames.
        stack = self._whole.sites[after].stack
        over_steps = [depth for found, depth in self._flow.loops_around(stack, True) if found in self._flow.over_steps]
        is_in_new_frame = parting(piece.stack, stack).shared > gap.survivor + 1
        return NONE if piece.follows is False and is_in_new_frame and gap.survivor not in over_steps else None


def waits_at(piece: StackTime, hand_over: Stack) -> bool:
    """Whether it waits in the very call that handed a job over, and in no step of the user's below that."""
    depths = your_depths(hand_over)
    is_there = len(your_depths(piece.stack)) == len(depths) and your_parting(piece.stack, hand_over) == (
        len(depths),
        None,
    )
    return is_there and is_waiting(piece)


def _waits_for_inner_jobs(piece: StackTime, where: str, hand_overs: list[Stack]) -> bool:
    """Their time is counted, so the wait for them is not. A library's task waits for little else."""
    if not your_depths(piece.stack):
        return is_waiting(piece) and (where == TASK or is_in_thread_pool(piece.stack))
    return bool(hand_overs) and (waits_for_a_job(piece) or any(waits_at(piece, stack) for stack in hand_overs))


def _pieces_of(gap: Gap) -> list[StackTime]:
    return scaled(gap.seen, gap.total_ns) if gap.seen else [StackTime((), gap.total_ns, 0, None)]


def _is_at_head(stack: Stack, loop: LoopId) -> bool:
    """The innermost frame decides, since before Python 3.12 a comprehension is in two."""
    for place in reversed(stack):
        for line, column, part in place.loops:
            if (place.file, line, column) == (loop.file, loop.line, loop.column):
                return part == HEAD
    return False
