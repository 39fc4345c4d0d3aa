"""What a process did between and around its timed calls: where they were made from, and samples of the rest.

Each gap between two outermost calls is measured, and samples only say how it splits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipeinstr.model.histogram import Histogram

# Where code ran.
MAIN, THREAD, TASK = "main", "thread", "task"
# Which part of a loop a place is in. A `for` evaluates its iterable once, and then asks it for each item.
BODY, FIRST_EVALUATION, HEAD = 0, 1, 2
# In place of a site's number, or of a depth.
NONE, UNKNOWN = -1, -2
IMPORT, OWN = "(import)", "(pipeinstr)"  # the last place of a stack that was importing, or was in our own code
ENOUGH_SAMPLES = 10  # to say how a time splits
_LONG_RUN_NS = 200_000_000

REQUESTS = "(requests)"  # in place of a location, for the own time of all requests: their middleware and the framework


class LoopPart(NamedTuple):
    line: int
    column: int
    part: int


class Place(NamedTuple):
    """Where in a function one frame was. Only the user's own code has the fields that need its source."""

    file: str
    function: str
    first_line: int = 0
    line: int = 0
    order: int = 0  # of two places in one function, the lower runs first
    is_yours: bool = False  # outside the standard library and site-packages
    text: str = ""  # what it calls, or else its source without strings and comments
    is_call: bool = False  # known for a library's place too
    repeats: bool = False  # it hands a function to `map` or `filter`
    loops: tuple[LoopPart, ...] = ()  # around it in this function, outermost first
    branches: tuple[tuple[int, int], ...] = ()  # the line of each `if` around it, and which arm it is in
    is_generator: bool = False  # its function is one
    holds: tuple[str, ...] = ()  # the variable of each `with` around it in this function, any of which may be a lock

    @property
    def code(self) -> tuple[str, str, int]:
        return self.file, self.function, self.first_line

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.line or self.function else self.file


Stack = tuple[Place, ...]  # outermost first. It begins where the thread, task, worker or notebook cell does


def is_program(stack: Stack) -> bool:
    """It is in the user's code, and neither importing nor in ours."""
    return any(place.is_yours for place in stack) and stack[-1].function not in (IMPORT, OWN)


class PeriodTime(NamedTuple):
    """The sampled time in one period, which starts at a multiple of its length in Unix time, as a window does."""

    start_s: int
    length_s: int
    time_ns: int


def sum_by_period(times: Iterable[PeriodTime]) -> list[PeriodTime]:
    sums = Counter[tuple[int, int]]()
    for start_s, length_s, time_ns in times:
        sums[start_s, length_s] += time_ns
    return [PeriodTime(*period, time_ns) for period, time_ns in sorted(sums.items()) if time_ns]


@dataclass(slots=True)
class StackSamples:
    """The samples that found one stack."""

    stack: Stack = ()
    samples: int = 0
    time_ns: int = 0  # that they stand for
    waiting: float | None = None  # the part in which the thread was blocked
    handed_from: int | None = None  # on a pool's thread: the site that handed it the job
    # In a gap: whether it is in a frame that the earlier call was made from, and the later is not. None if unknown.
    follows: bool | None = None
    rank: int | None = None  # of two in one process, the lower was first seen earlier
    # When they were taken. Of stacks that differ only inside libraries, the largest has this for all.
    over_time: list[PeriodTime] = field(default_factory=list)


@dataclass(slots=True)
class CallSite:
    """One stack from which one operation was called as an outermost call. Its calls have a tree of their own.

    Or a stack from which jobs were handed to a pool of threads, which has no tree.
    """

    stack: Stack = ()
    where: str = MAIN
    is_job: bool = False  # a pool or a server called its outermost function
    calls: int = 0  # measured ones, when this was taken. The tree of a process that was killed may hold more
    first_ns: int = 0  # since the process began
    intervals: Histogram = field(default_factory=Histogram)  # from the start of each call to that of the next
    waiting: float | None = None
    hands_over: bool = False
    handed_from: int | None = None  # as for samples
    rank: int | None = None  # a sample with a higher one was first seen after its first call


@dataclass(slots=True)
class Gap:
    """All the time between an outermost call at one site and the next on its thread or task, at that or another."""

    where: str = MAIN
    sites: list[int] = field(default_factory=list)  # before and after; NONE at a thread's start and end
    is_measured: list[bool] = field(default_factory=list)  # for each of the two: it was no warm-up and not traced
    survivor: int = NONE  # the depth of the deepest frame that was there at both calls
    resumes: bool = False  # the later call is a further step of a generator
    count: int = 0
    total_ns: int = 0
    seen: list[StackSamples] = field(default_factory=list)
    own_ns: int = 0  # pipeinstr's, in these gaps and the calls before them. It is in no other figure
    is_first: bool = False  # the earlier call was the first at its site
    hidden_ns: int = 0  # left out of total_ns, since a device was running earlier work. The samples cover both


@dataclass(slots=True)
class Listing:
    """A function or a loop of the user's, one statement to a line, without its strings and comments."""

    file: str = ""
    numbers: list[int] = field(default_factory=list)  # the line where each statement begins; 0 for `else` and the like
    lines: list[str] = field(default_factory=list)
    last_line: int = 0
    left_out: int = 0  # lines, if it was too long


@dataclass(slots=True)
class WholeRun:
    sampler: str = ""  # "native" or "thread"; empty without sampling
    sites: list[CallSite] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # Samples of timed calls' own time, by the operation's location. These stacks begin in the operation's frame.
    inside: dict[str, list[StackSamples]] = field(default_factory=dict)
    # The same in short, for the calls that are one row whatever they do. See `parts_key`.
    parts: dict[str, list[StackSamples]] = field(default_factory=dict)
    # Where each inner call path was first called from, by its id, in the same way.
    called_from: dict[str, Stack] = field(default_factory=dict)
    listings: list[Listing] = field(default_factory=list)  # of the code that the sites are in
    ranks: dict[str, int] = field(default_factory=dict)  # as for a site, by each inner call path's id
    sampled_s: list[int] = field(default_factory=list)  # the Unix times between which `over_time` is known, if any

    @property
    def is_worth_a_report(self) -> bool:
        """Even with no timed call. A brief helper that is started with the same variables must not replace a run."""
        seen = [one for gap in self.gaps for one in gap.seen]
        in_program = sum(one.samples for one in seen if is_program(one.stack))
        return in_program >= ENOUGH_SAMPLES or sum(one.time_ns for one in seen) >= _LONG_RUN_NS

    def add(self, other: WholeRun, numbers: dict[int, int]) -> None:
        """Add another process's. `numbers` gives the number here of each of its sites; new ones follow on.

        When its samples were taken is left out, since that would grow with the number of processes.
        """
        self.sampler = self.sampler or other.sampler
        for number, site in enumerate(other.sites):
            if numbers[number] == len(self.sites):
                handed_from = _renumbered(site.handed_from, numbers)
                self.sites.append(replace(site, calls=0, intervals=Histogram(), handed_from=handed_from, rank=None))
            self.sites[numbers[number]].calls += site.calls
            self.sites[numbers[number]].intervals.merge(site.intervals)
        for gap in other.gaps:
            empty = replace(_without_figures(gap), sites=[numbers[site] for site in gap.sites])
            twins = (known for known in self.gaps if _without_figures(known) == empty)
            twin = next(twins, empty)
            if twin is empty:
                self.gaps.append(empty)
            twin.count, twin.total_ns = twin.count + gap.count, twin.total_ns + gap.total_ns
            twin.own_ns += gap.own_ns
            twin.hidden_ns += gap.hidden_ns
            seen = [replace(one, handed_from=_renumbered(one.handed_from, numbers), rank=None) for one in gap.seen]
            twin.seen = summed([*twin.seen, *_timeless(seen)])
        for location, seen in other.inside.items():
            self.inside[location] = summed([*self.inside.get(location, ()), *_timeless(seen)])
        for key, seen in other.parts.items():
            self.parts[key] = summed([*self.parts.get(key, ()), *seen])
        self.called_from = other.called_from | self.called_from
        self.listings = self.listings + [listing for listing in other.listings if listing not in self.listings]


def _without_figures(gap: Gap) -> Gap:
    return replace(gap, count=0, total_ns=0, seen=[], own_ns=0, hidden_ns=0)


def _timeless(seen: list[StackSamples]) -> list[StackSamples]:
    return [replace(one, over_time=[]) for one in seen]


def _renumbered(site: int | None, numbers: dict[int, int]) -> int | None:
    return None if site is None else numbers[site]


def earliest(*ranks: int | None) -> int | None:
    return min((rank for rank in ranks if rank is not None), default=None)


def summed(seen: list[StackSamples]) -> list[StackSamples]:
    sums: dict[tuple[object, ...], StackSamples] = {}
    for one in seen:
        key = one.stack, one.handed_from, one.follows
        total = sums.setdefault(key, replace(one, samples=0, time_ns=0, over_time=[]))
        total.over_time += one.over_time
        time = total.time_ns + one.time_ns
        if one.waiting is not None and total.waiting is not None and time:
            total.waiting = (total.waiting * total.time_ns + one.waiting * one.time_ns) / time
        total.samples, total.time_ns = total.samples + one.samples, time
        total.rank = earliest(total.rank, one.rank)
    return list(sums.values())


def parts_key(outermost: str, location: str) -> str:
    """Two models may share their code, so the name of the outermost operation is in it, where that is known."""
    return f"{outermost} > {location}"


def held_prefix(route_id: int, is_long: bool) -> str:
    """Begins the keys in `inside` for a route's holds of the event loop. The innermost operation's location follows."""
    return f"({'blocks' if is_long else 'holds'} the event loop {route_id}) "
