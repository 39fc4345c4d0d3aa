"""The jobs that a loop hands to threads or to a library's tasks, and waits for. They are as if the loop ran them."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from pipeinstr.analysis.entries.passes import LoopId
from pipeinstr.analysis.entries.pieces import StackTime, time_of, your_depths, your_places
from pipeinstr.analysis.entries.process_time import ProcessTime
from pipeinstr.analysis.entries.waits import is_at_rest, is_handing_over, is_in_thread_pool, is_waiting, waits_for_a_job
from pipeinstr.model.stacks import TASK, THREAD, CallSite, Stack

_WORTH_FOLLOWING = 0.05  # of a job's time, for a loop's wait for it


class Jobs:
    """A loop that only hands jobs out is not their entry point: each job's function is."""

    def __init__(self, process: ProcessTime) -> None:
        self._process, self._sites = process, process.sites
        self.waited_for: dict[int, LoopId] = {}  # by the site that hands over, the outermost loop that waits
        self._ran_on: dict[int | None, set[str]] = {}  # by site: its jobs ran on threads, as tasks, or both
        for gap, piece in process.pieces():
            self._ran_on.setdefault(piece.handed_from, set()).add(gap.where)
        givers = {number: site for number, site in enumerate(self._sites) if site.hands_over}
        by_loop = self._pieces_by_loop() if givers else {}
        for number, site in givers.items():
            found = process.outermost_loop(site.stack)
            if found is not None and number not in self.waited_for:
                family = self._with_inner_hand_overs(number)
                if self._is_part_of(found[0], by_loop.get(found[0], []), family):
                    self.waited_for |= dict.fromkeys(family, found[0])

    def keep_only(self, loops: Container[LoopId]) -> None:
        self.waited_for = {number: loop for number, loop in self.waited_for.items() if loop in loops}

    def whole_stack(self, stack: Stack, handed_from: int | None) -> Stack:
        while handed_from is not None and handed_from in self.waited_for:
            site = self._sites[handed_from]
            stack, handed_from = site.stack + stack, site.handed_from
        return stack

    def giver(self, handed_from: int | None) -> int | None:
        """The site on the loop's own thread or task that a job goes back to. None if no loop waits for it."""
        if handed_from is None or handed_from not in self.waited_for:
            return None
        while (earlier := self._sites[handed_from].handed_from) is not None and earlier in self.waited_for:
            handed_from = earlier
        return handed_from

    def as_the_loops(self, site: CallSite) -> CallSite:
        """The site as if the loop made its calls. It keeps `handed_from` only if that is so."""
        giver = self.giver(site.handed_from)
        if giver is None:
            return replace(site, handed_from=None)
        stack = self.whole_stack(site.stack, site.handed_from)
        return replace(site, stack=stack, where=self._sites[giver].where, is_job=False, handed_from=giver)

    def hand_overs_of(self, loop: LoopId) -> dict[int, Stack]:
        """By site, from the loop's frame on."""
        numbers = [n for n, found in self.waited_for.items() if found == loop and self.giver(n) == n]
        return {number: self._sites[number].stack[self._depth_of_loop(number) :] for number in numbers}

    def use_threads(self, loop: LoopId) -> bool:
        numbers = [number for number, found in self.waited_for.items() if found == loop]
        on_threads = {site.handed_from for site in self._sites if site.where == THREAD}
        return any(number in on_threads or THREAD in self._ran_on.get(number, ()) for number in numbers)

    def pieces_of(self, loop: LoopId) -> list[StackTime]:
        """Their stacks begin in the loop's frame."""
        family = [number for number, found in self.waited_for.items() if found == loop]
        inner = [self._sites[number].stack for number in family if self.giver(number) != number]
        timed = {number for number, step in self._process.steps.items() if step.site.handed_from in family}
        pieces = []
        for gap, piece in self._process.pieces() if family else ():
            giver = self.giver(piece.handed_from)
            if giver is None or giver not in family or _waits_for_inner_jobs(piece, gap.where, inner):
                continue
            follows_a_call = gap.sites[0] in timed and (piece.follows or gap.survivor >= 0)
            latest = gap.sites[0] if follows_a_call else giver
            stack = self.whole_stack(piece.stack, piece.handed_from)[self._depth_of_loop(giver) :]
            pieces.append(piece._replace(stack=stack, handed_from=giver, is_in_job=True, after_site=latest))
        return pieces

    def _depth_of_loop(self, giver: int) -> int:
        return dict(self._process.flow.loops_around(self._sites[giver].stack, is_call=True))[self.waited_for[giver]]

    def _pieces_by_loop(self) -> dict[LoopId, list[StackTime]]:
        by_loop: dict[LoopId, list[StackTime]] = {}
        for _, piece in self._process.pieces():
            if found := self._process.outermost_loop(piece.stack, is_call=False):
                by_loop.setdefault(found[0], []).append(piece)
        return by_loop

    def _with_inner_hand_overs(self, number: int) -> list[int]:
        """A job may hand jobs over in turn. Those sites come later."""
        family = [number]
        for later, site in enumerate(self._sites):
            if site.hands_over and site.handed_from in family:
                family.append(later)
        return family

    def _is_part_of(self, loop: LoopId, own: list[StackTime], family: list[int]) -> bool:
        """The loop waits for these jobs, or they are soon done and it is the loop that sets the pace."""
        hand_over, steps = self._sites[family[0]], self._process.steps.values()
        in_jobs = [step for step in steps if step.site.handed_from in family]
        pieces = [piece for _, piece in self._process.pieces() if piece.handed_from in family]
        is_handed_by_library = loop.is_a_librarys and your_places(hand_over.stack)[-1].line == loop.line
        if is_handed_by_library and _runs_one_function(hand_over, [step.site.stack for step in in_jobs], pieces):
            return False
        job_ns = time_of(pieces) + sum(step.node.total_ns for step in in_jobs)
        waited_ns = time_of(piece for piece in own if waits_for_a_job(piece) or waits_at(piece, hand_over.stack))
        if waited_ns and (in_jobs or waited_ns >= _WORTH_FOLLOWING * job_ns):
            return True
        has_calls = any(loop in self._process.loops_around_call(step.site.stack) for step in steps)
        return not has_calls and time_of(piece for piece in own if not is_at_rest(piece)) > job_ns > 0


def with_jobs_in_waits(pieces: list[StackTime], on_threads: list[StackTime]) -> list[StackTime]:
    """For waits on a pool whose jobs were handed over elsewhere: each is shared out among what those jobs did."""
    # A job's stack begins at its function, and that of any other thread in `threading`.
    jobs = [piece for piece in on_threads if piece.stack and piece.stack[0].is_yours and not piece.is_ours]
    job_ns, shared_out = time_of(jobs), []
    if not 0 < time_of(filter(waits_for_a_job, pieces)) < 2 * job_ns:
        return pieces
    for piece in pieces:
        for job in jobs if waits_for_a_job(piece) else ():
            part = job.time_ns / job_ns
            stack, samples = piece.stack + job.stack, round(piece.samples * part)
            shared_out.append(
                piece._replace(
                    stack=stack, time_ns=piece.time_ns * part, samples=samples, waiting=job.waiting, is_in_job=True
                )
            )
    return [piece for piece in pieces if not waits_for_a_job(piece)] + shared_out


def waits_at(piece: StackTime, hand_over: Stack) -> bool:
    """Whether it waits on the very line that handed a job over, and in no step of the user's below that."""
    if not is_waiting(piece) or is_handing_over(piece.stack):
        return False
    # By the line, since the call and the `await` of its result are two places.
    lines = [[(place.code, place.line) for place in your_places(stack)] for stack in (piece.stack, hand_over)]
    return lines[0] == lines[1]


def _runs_one_function(hand_over: CallSite, calls: list[Stack], pieces: list[StackTime]) -> bool:
    """As `pool.map(handle, inputs)` does. That function is then a better entry point than the call."""
    below_yours = hand_over.stack[max(your_depths(hand_over.stack), default=0) :]
    if not any("-packages" in place.file for place in below_yours):
        return True
    functions = {your_places(stack)[0].code for stack in (*calls, *(p.stack for p in pieces)) if your_places(stack)}
    return len(functions) == 1 and all(map(your_places, calls))


def _waits_for_inner_jobs(piece: StackTime, where: str, hand_overs: list[Stack]) -> bool:
    """Their time is counted, so the wait for them is not. A library's task waits for little else."""
    if not your_depths(piece.stack):
        return is_waiting(piece) and (where == TASK or is_in_thread_pool(piece.stack))
    return bool(hand_overs) and (waits_for_a_job(piece) or any(waits_at(piece, stack) for stack in hand_overs))
