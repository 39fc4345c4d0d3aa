"""Gives all the time of one process to its loops, or else leaves it outside."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cmp_to_key
from typing import NamedTuple

from pipeinstr.analysis.entries.entry_choice import entry_loop, is_at_head, loops_in_step_with, stand_in_for_a_loop
from pipeinstr.analysis.entries.jobs import Jobs
from pipeinstr.analysis.entries.order import compare_positions, parting
from pipeinstr.analysis.entries.passes import LoopId, LoopKind, Move
from pipeinstr.analysis.entries.pieces import StackTime, has_enough_samples
from pipeinstr.analysis.entries.process_time import ProcessTime, Step
from pipeinstr.analysis.entries.stages import assign_stages
from pipeinstr.analysis.entries.unknown_models import find_unknown_models
from pipeinstr.model.roles import Role
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import MAIN, NONE, TASK, UNKNOWN, Gap, Stack, WholeRun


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
    uses_threads: bool = False  # for those, so that a job may have to wait for one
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
    return _LoopFinder(ProcessTime(shard, whole), inference_names, has_a_model).lay_out()


class _LoopFinder:
    def __init__(self, process: ProcessTime, inference_names: Collection[str], has_a_model: bool) -> None:
        self._process, self._names, self._has_a_model = process, inference_names, has_a_model
        self._flow, self._jobs = process.flow, Jobs(process)
        self._sites = [self._jobs.as_the_loops(site) for site in process.sites]
        self._by_order = cmp_to_key(self._compare_sites)
        self._steps_by_loop = self._sort_steps()

    def lay_out(self) -> Layout:
        loops: dict[LoopId, Loop] = {}  # by the outermost loop that each is in
        for outermost, steps in self._steps_by_loop.items():
            if work := [step for step in steps if step.node.role is not Role.LOADING]:
                loops[outermost] = Loop(entry_loop(self._process, work), self._process.shard, work[0].site.where, steps)
        self._add_untimed_models(loops)
        self._jobs.keep_only(loops)
        loop_of = self._loops_of_sites(loops)
        for outermost, loop in loops.items():
            sites = {number for number, found in loop_of.items() if found == outermost}
            loop.site_order = sorted(sites | {step.number for step in loop.steps}, key=self._by_order)
            loop.hand_overs, loop.in_jobs = self._jobs.hand_overs_of(outermost), self._jobs.pieces_of(outermost)
            loop.uses_threads = self._jobs.use_threads(outermost)
            loop.in_step = loops_in_step_with(self._process, loop.id, loop.steps[0].site.stack if loop.steps else ())
            self._count_passes(loop, sites)
        outside: dict[str, list[StackTime]] = {}
        for gap, pieces in self._process.gaps:
            outside.setdefault(gap.where, []).extend(self._share_out(gap, pieces, loops, loop_of))
        taken = {step.number for loop in loops.values() for step in loop.steps}
        others = [step for step in self._process.steps.values() if step.number not in taken]
        return Layout(list(loops.values()), others, outside)

    def _sort_steps(self) -> dict[LoopId, list[Step]]:
        """Each batch is an entry point of its own."""
        by_loop: dict[LoopId, list[Step]] = {}
        for number, _, node, _ in self._process.steps.values():
            site = self._sites[number]
            if node.role is not Role.BATCH and (found := self._process.outermost_loop(site.stack)):
                by_loop.setdefault(found[0], []).append(Step(number, site, node, site.stack[found[1] :]))
        for steps in by_loop.values():
            steps.sort(key=lambda step: self._by_order(step.number))
        return by_loop

    def _compare_sites(self, one: int, other: int) -> int:
        """Where one line runs both, their order in a pass is that of their first calls."""
        return compare_positions(self._sites[one].stack, self._sites[other].stack) or one - other

    def _add_untimed_models(self, loops: dict[LoopId, Loop]) -> None:
        """One that no timed call shares a loop with makes an entry point."""
        timed = [site.stack for site in self._sites if not site.hands_over]
        for (outermost, where), pieces in self._pieces_by_loop().items():
            has_a_model = self._has_a_model
            if outermost in loops:
                has_a_model = assign_stages([step.node for step in loops[outermost].steps], self._names).has_local_model
            if not has_enough_samples(pieces) or (outermost is None and has_a_model):
                continue
            for call in find_unknown_models(pieces, timed, has_a_model):
                if outermost is None:
                    is_main_thread = where == MAIN and not self._process.shard.process.is_worker
                    self._flow.add_loop(stand_in_for_a_loop(call, is_main_thread))
                if found := self._process.outermost_loop(call):
                    first, depth = found
                    new = Loop(first, self._process.shard, where, self._steps_by_loop.get(first, []))
                    loop = loops.setdefault(first, new)
                    loop.untimed_models.append(call[depth:])
                    loop.above = loop.above or call[:depth]

    def _pieces_by_loop(self) -> dict[tuple[LoopId | None, str], list[StackTime]]:
        """By the outermost loop that they are in, if any, and by where that ran."""
        groups: dict[tuple[LoopId | None, str], list[StackTime]] = {}
        for gap, piece in self._process.pieces():
            stack, giver = self._jobs.whole_stack(piece.stack, piece.handed_from), self._jobs.giver(piece.handed_from)
            found = self._process.outermost_loop(stack)
            key = found and found[0], gap.where if giver is None else self._sites[giver].where
            groups.setdefault(key, []).append(piece._replace(stack=stack))
        return groups

    def _loops_of_sites(self, loops: dict[LoopId, Loop]) -> dict[int, LoopId]:
        """For those on a loop's own thread or task. A site whose calls were all warm-up still bounds its gaps."""
        batches = {step.number for step in self._process.steps.values() if step.node.role is Role.BATCH}
        loop_of = {}
        for number, site in enumerate(self._process.sites):
            found = self._process.outermost_loop(site.stack)
            if found and found[0] in loops and number not in batches and site.handed_from not in self._jobs.waited_for:
                loop_of[number] = found[0]
        return loop_of

    def _count_passes(self, loop: Loop, sites: set[int]) -> None:
        for gap, _ in self._process.gaps:
            if gap.sites[1] in sites and gap.is_measured[1] and self._flow.begins_pass(gap, loop.id, sites):
                loop.passes += gap.count
            if gap.sites[1] in sites and gap.sites[0] not in sites:
                loop.starts += gap.count
            elif gap.sites[1] in sites and all(gap.is_measured):
                loop.own_ns += gap.own_ns
        # A site does not count the calls of jobs that overlap on one thread, as tasks' do.
        steps = [step for step in loop.steps if not (step.node.is_stream or step.is_in_job)]
        if seen := sum(step.site.calls for step in steps):
            loop.scale = max(sum(step.node.calls for step in steps) / seen, 1)
        loop.passes *= loop.scale
        at_head = [step for step in loop.steps if is_at_head(step.stack, loop.id)]
        streams = [step.node for step in at_head if step.node.is_stream and step.node.role is not Role.REMOTE]
        if streams:  # a generator that the loop runs over is asked once more than there are passes
            loop.passes = max(node.yields for node in streams) or loop.passes
        elif loop.id in self._flow.over_steps and {step.node.calls for step in loop.steps} == {1}:
            loop.passes = 1
        has_timed_work = any(step.node.role is not Role.LOADING for step in loop.steps)
        if has_timed_work or (loop.id.kind is LoopKind.ONE_CALL and loop.where == MAIN):
            loop.passes = loop.passes or 1
        elif not loop.hand_overs:
            loop.passes = 0

    def _share_out(
        self, gap: Gap, pieces: list[StackTime], loops: dict[LoopId, Loop], loop_of: dict[int, LoopId]
    ) -> Iterator[StackTime]:
        """Gives each loop its part of the gap, and yields the rest."""
        before, after = (loop_of.get(number) for number in gap.sites)
        whole_in = self._loop_that_holds(gap, before, after)
        parts: dict[LoopId, list[StackTime]] = {}
        for piece in pieces:
            if piece.handed_from in self._jobs.waited_for:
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
            depth = dict(self._flow.loops_around(self._process.sites[gap.sites[1]].stack, is_call=True))[before]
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
        stack = self._process.sites[after].stack
        over_steps = [depth for found, depth in self._flow.loops_around(stack, True) if found in self._flow.over_steps]
        is_in_new_frame = parting(piece.stack, stack).shared > gap.survivor + 1
        return NONE if piece.follows is False and is_in_new_frame and gap.survivor not in over_steps else None
