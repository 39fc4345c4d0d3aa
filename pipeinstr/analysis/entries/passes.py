"""Reads from the order of one process's calls which loops went round. Only the user's frames make passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from pipeinstr.analysis.entries.order import parting
from pipeinstr.analysis.entries.pieces import your_depths, your_places
from pipeinstr.analysis.entries.step_names import is_anonymous
from pipeinstr.model.stacks import BODY, FIRST_EVALUATION, HEAD, NONE, UNKNOWN, Gap, Place, Stack, WholeRun


class LoopKind(Enum):
    WRITTEN = auto()  # `for`, `while`, a comprehension, or `map`
    UNREAD = auto()  # somewhere in a function whose source is not on disk
    FUNCTION = auto()  # a function that a pool, a server or an event loop calls again and again
    CALLBACK = auto()  # a call that repeats a function of the user's, as DataFrame.apply does
    ONE_CALL = auto()  # a call into a library that makes several timed calls. It is one pass


class LoopId(NamedTuple):
    kind: LoopKind
    file: str
    line: int
    column: int = 0
    name: str = ""  # of the function or the call

    @property
    def is_a_librarys(self) -> bool:
        return self.kind in (LoopKind.CALLBACK, LoopKind.ONE_CALL)


class Move(Enum):
    """What the code did between two calls, if no loop went round."""

    MOVED_ON = auto()
    BEGAN_ANEW = auto()


def function_of(place: Place, kind: LoopKind = LoopKind.FUNCTION) -> LoopId:
    return LoopId(kind, place.file, place.first_line, name=place.function)


def call_at(place: Place, kind: LoopKind) -> LoopId:
    return LoopId(kind, place.file, place.line, name=place.text)


class Flow:
    """`operations` has the id of each site's, where that is known. `sampled` are the stacks seen between the calls.

    `retry_waits` are the sites at which a client sleeps between two tries, which are in the same pass.
    """

    def __init__(
        self, whole: WholeRun, operations: Mapping[int, int], sampled: Iterable[Stack], retry_waits: set[int]
    ) -> None:
        self._whole, self._retry_waits = whole, retry_waits
        self._unwritten: set[LoopId] = set()  # the loops that only the order of the calls shows
        self._around: dict[tuple[Stack, bool], list[tuple[LoopId, int]]] = {}
        self.over_steps = _loops_over_steps(whole, operations, sampled, retry_waits)
        self.with_calls_in_body = {
            LoopId(LoopKind.WRITTEN, place.file, loop.line, loop.column)
            for site in whole.sites
            for place in site.stack
            for loop in place.loops
            if loop.part == BODY
        }
        self.call_for_each_item: set[LoopId] = set()  # at their heads, as a loop over a `map` does
        self._moves = {id(gap): self._move_in(gap) for gap in whole.gaps}
        self._find_repeated_functions()

    def move_in(self, gap: Gap) -> LoopId | Move:
        """The loop that went round between two calls, if one did."""
        return self._moves[id(gap)]

    def add_loop(self, loop: LoopId) -> None:
        self._unwritten.add(loop)
        self._around.clear()

    def loops_around(self, stack: Stack, is_call: bool = False) -> list[tuple[LoopId, int]]:
        """Outermost first, each with the depth of its frame. A call that makes a loop's iterable is not in it."""
        if (stack, is_call) not in self._around:
            self._around[stack, is_call] = self._find_loops_around(stack, is_call)
        return self._around[stack, is_call]

    def begins_pass(self, gap: Gap, entry: LoopId, sites: set[int]) -> bool:
        """`sites` are those of the entry point, and of the loops around it."""
        move = self.move_in(gap)
        around = [loop for loop, _ in self.loops_around(self._whole.sites[gap.sites[1]].stack, is_call=True)]
        if gap.resumes or entry not in around:  # the latter is a loading call in a loop around it
            return False
        if gap.sites[0] not in sites or move is Move.BEGAN_ANEW:
            return True
        return move in around[: around.index(entry) + 1] or self._enters(gap, entry)

    def _enters(self, gap: Gap, entry: LoopId) -> bool:
        before, after = (dict(self.loops_around(self._whole.sites[n].stack, is_call=True)) for n in gap.sites)
        return entry not in before or 0 <= gap.survivor < after[entry]

    def _find_loops_around(self, stack: Stack, is_call: bool) -> list[tuple[LoopId, int]]:
        found: dict[LoopId, int] = {}
        for index, depth in enumerate(your_depths(stack)):
            place = stack[depth]
            before = [function_of(place)] if index == 0 else []
            if is_call:
                before.append(function_of(place, LoopKind.UNREAD))
            written = [loop for loop in place.loops if not (is_call and loop.part == FIRST_EVALUATION)]
            after = [call_at(place, kind) for kind in (LoopKind.WRITTEN, LoopKind.CALLBACK, LoopKind.ONE_CALL)]
            for loop in filter(self._unwritten.__contains__, before):
                found.setdefault(loop, depth)
            for line, column, _ in written:
                found.setdefault(LoopId(LoopKind.WRITTEN, place.file, line, column), depth)
            for loop in filter(self._unwritten.__contains__, after):
                found.setdefault(loop, depth)
        return list(found.items())

    def _move_in(self, gap: Gap) -> LoopId | Move:
        if gap.resumes or (NONE not in gap.sites and self._retry_waits.intersection(gap.sites)):
            return Move.MOVED_ON
        if NONE in gap.sites:
            return Move.BEGAN_ANEW
        before, after = (self._whole.sites[number].stack for number in gap.sites)
        survivor = _guess_survivor(before, after) if gap.survivor == UNKNOWN else gap.survivor
        depths = [depth for depth in your_depths(after) if depth <= survivor]
        shared = min(len(depths), parting(your_places(before), your_places(after)).shared)
        if not shared:
            return Move.BEGAN_ANEW
        was, now, depth = your_places(before)[shared - 1], after[depths[shared - 1]], depths[shared - 1]
        is_other_arm = any((line, 1 - arm) in was.branches for line, arm in now.branches)
        if now.order > was.order and not is_other_arm:
            return Move.MOVED_ON
        goes_back = gap.sites[1] <= gap.sites[0]  # sites are numbered in the order of their first calls
        # Making a loop's iterable again means that a loop around it went round.
        inside = [loop for loop in now.loops if loop.part != FIRST_EVALUATION]
        common = [loop for loop in inside if any(loop[:2] == other[:2] for other in was.loops)]
        loops = [LoopId(LoopKind.WRITTEN, now.file, loop.line, loop.column) for loop in common]
        is_same_place = now.order == was.order
        is_at_head = is_same_place and bool(common) and common[-1].part == HEAD
        if is_same_place and survivor > depth:  # the call that this frame is in has not returned
            if is_at_head:
                # Calls in the body count the passes better, since making one item may take many calls.
                return loops[-1] if goes_back and loops[-1] not in self.with_calls_in_body else Move.MOVED_ON
            callbacks = [[place.code for place in your_places(stack)[shared : shared + 1]] for stack in (before, after)]
            return self._move_in_a_call(now, repeats=bool(callbacks[1]) and (goes_back or callbacks[0] == callbacks[1]))
        if loops and not (now.repeats and is_same_place):
            # Of two loops in one frame, the outer goes round when a list of steps or an iterable begins again.
            begins_again = is_at_head or (is_same_place and goes_back and loops[-1] in self.over_steps)
            if begins_again and len(loops) > 1:
                return loops[-2]
            if is_at_head:
                self.call_for_each_item.add(loops[-1])
            return loops[-1]
        if not now.text:
            return self._add(function_of(now, LoopKind.UNREAD))
        if now.repeats:
            return self._add(call_at(now, LoopKind.WRITTEN))
        return self._add(call_at(now, LoopKind.CALLBACK)) if goes_back else Move.MOVED_ON

    def _move_in_a_call(self, place: Place, repeats: bool) -> LoopId | Move:
        """`repeats` says that it has called a function of the user's again."""
        if repeats:
            return self._add(call_at(place, LoopKind.CALLBACK))
        self._add(call_at(place, LoopKind.ONE_CALL))
        return Move.MOVED_ON

    def _add(self, loop: LoopId) -> LoopId:
        self._unwritten.add(loop)
        return loop

    def _find_repeated_functions(self) -> None:
        starts: Counter[LoopId] = Counter()
        for gap in self._whole.gaps:
            if self.move_in(gap) is Move.BEGAN_ANEW and gap.sites[1] != NONE:
                site = self._whole.sites[gap.sites[1]]
                place = next((place for place in site.stack if place.is_yours), None)
                if place is not None and place.function != "<module>":
                    starts[function_of(place)] += gap.count + site.is_job
        self._unwritten |= {function for function, count in starts.items() if count > 1}


def _guess_survivor(before: Stack, after: Stack) -> int:
    """Under a debugger no frame is marked. It is where the stacks part, or else the innermost loop's frame."""
    parts = (at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1])
    return next(parts, max((at for at, place in enumerate(after) if place.loops), default=len(after) - 1))


def _loops_over_steps(
    whole: WholeRun, operations: Mapping[int, int], sampled: Iterable[Stack], retry_waits: set[int]
) -> set[LoopId]:
    """The loops in which one line runs different steps in turn, as in `for step in steps: x = step(x)`."""
    repeats: Counter[int] = Counter()
    for gap in whole.gaps:
        if gap.sites[0] == gap.sites[1]:
            repeats[gap.sites[0]] += gap.count
    # A model that is called again and again, and then replaced by another, is no step in a list.
    sites = [(number, site) for number, site in enumerate(whole.sites) if number not in retry_waits]
    in_turn = {(site.stack, operations.get(n)) for n, site in sites if 2 * repeats[n] <= site.calls}
    between = dict.fromkeys(_down_to_yours(stack) for stack in sampled)
    found = set()
    for number, site in sites:
        call = site.stack
        depth = max((depth for depth in your_depths(call) if call[depth].loops), default=None)
        if depth is None or (call[depth].loops[-1].part == HEAD and not call[depth].is_call):
            continue
        timed = (stack for stack, operation in in_turn if (stack, operation) != (call, operations.get(number)))
        if any(_runs_another_step(call, other, depth, is_timed=True) for other in timed) or any(
            _runs_another_step(call, other, depth, is_timed=False) for other in between
        ):
            found.add(LoopId(LoopKind.WRITTEN, call[depth].file, *call[depth].loops[-1][:2]))
    return found


def _down_to_yours(stack: Stack) -> Stack:
    return stack[: max(your_depths(stack), default=-1) + 1]


def _runs_another_step(call: Stack, other: Stack, loop_depth: int, is_timed: bool) -> bool:
    if other[loop_depth : loop_depth + 1] != call[loop_depth : loop_depth + 1]:
        return False
    shared, is_earlier = parting(call, other)
    if is_earlier is not None or not all(place.is_yours for place in call[loop_depth:shared]) or shared <= loop_depth:
        return False
    if shared == len(other):
        return is_timed
    callee = other[shared]
    return callee.is_yours and (not is_anonymous(callee) or callee.function.endswith("<lambda>"))
