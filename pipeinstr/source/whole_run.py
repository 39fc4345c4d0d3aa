"""Makes a WholeRun of what program/locator.py captured: its facts, the rows of its sites and gaps, and the samples."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pipeinstr.model.evidence import LoopOverInputs
from pipeinstr.model.facts import (
    REQUEST_AWAITS,
    CallerFact,
    Fact,
    FileFact,
    GapFact,
    HoldFact,
    ProcessFact,
    SiteFact,
)
from pipeinstr.model.frames import Frame, Frames, Origins, handed_from
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Role, form_from_text
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import (
    NONE,
    REQUESTS,
    TASK,
    THREAD,
    UNKNOWN,
    CallSite,
    Gap,
    Stack,
    StackSamples,
    WholeRun,
    held_prefix,
    parts_key,
    summed,
)
from pipeinstr.model.tree import Node
from pipeinstr.record.rows import COUNTER, PathName, read_pages
from pipeinstr.source.files import SourceFiles
from pipeinstr.source.listings import listings_of
from pipeinstr.source.owners import with_adopted_packages, with_installed_folders
from pipeinstr.source.passes import passes_are_independent
from pipeinstr.source.periods import gather_periods, sampled_seconds, share_out_periods
from pipeinstr.source.places import Reader
from pipeinstr.source.stacks import StackReader
from pipeinstr.source.sums import Sum, Weight

_MAX_STACKS, _MAX_PARTS = 3000, 60
_WORTH_READING = 0.02  # of the samples, for a file that was only ever seen being imported
_FILES_NAMED = 3

_Kind = TypeVar("_Kind")
Weights = defaultdict[Stack, Weight]


class Captured(NamedTuple):
    facts: Sequence[Fact]
    paths: Sequence[PathName]
    memory: bytes  # the rows' pages
    sums: dict[int, list[Sum]]
    open_times: Sequence[Sequence[int]]  # the bucket and the time of each open gap, if the process could still say


def add_whole_run(shard: Shard, captured: Captured) -> None:
    """Give the shard its whole run, and the evidence and the notes that come of reading the source."""
    if any(isinstance(fact, ProcessFact) for fact in captured.facts):
        _WholeRunReader(captured).add_to(shard)


class _WholeRunReader:
    def __init__(self, captured: Captured) -> None:
        self._captured = captured
        self._process = self._facts(ProcessFact)[-1]
        self._files = SourceFiles({fact.file: fact.digest for fact in self._facts(FileFact)}, self._process.began_ns)
        at_work, importing = self._stacks_seen()
        files_at_work = {frame.file for stack in at_work for frame in stack}
        origins = with_installed_folders(Origins(*self._process.origins), {*importing, *files_at_work})
        self._origins = with_adopted_packages(origins, at_work, list(self._model_calls()), self._files)
        # A library that is checked out beside the script may have a thousand files, each seen once as it was imported.
        unread = {file for file, share in importing.items() if share < _WORTH_READING} - files_at_work
        self._reader = Reader(self._origins, self._files, unread)
        self._sites = self._facts(SiteFact)
        self._site_stacks = [self._origins.shorten(fact.frames) for fact in self._sites]
        self._hand_overs = {fact.number for fact in self._facts(SiteFact) if not fact.operation}
        self._is_split = _operations_to_split(captured.paths)
        self._stacks = StackReader(self._origins, self._reader, self._is_split)
        self._rows = {fact.page: Node() for fact in captured.facts if isinstance(fact, SiteFact | GapFact)}
        read_pages(self._rows, captured.memory)
        self._inside: defaultdict[str, Weights] = defaultdict(lambda: defaultdict(Weight))
        self._parts: defaultdict[str, Weights] = defaultdict(lambda: defaultdict(Weight))

    def add_to(self, shard: Shard) -> None:
        for frames, _, weight, _ in (one for sums in self._captured.sums.values() for one in sums):
            if 2 * weight.beside_ns > weight.waiting_ns and self._stacks.may_compute(frames):
                weight.waiting_ns = 0  # as a tokenizer does, it has handed its work to threads of its own
        holds = {fact.bucket for fact in self._facts(HoldFact)}
        counted_once = [one for bucket in self._captured.sums.keys() - holds for one in self._sums(bucket)]
        share_out_periods(counted_once)
        sites, gaps = [self._site(fact) for fact in self._facts(SiteFact)], list(self._gaps())
        self._add_calls_without_a_site()
        self._add_requests()
        inside = {location: _as_seen(weights) for location, weights in self._inside.items()}
        parts = {key: _largest_stacks(_as_seen(weights)) for key, weights in self._parts.items()}
        ranks = {str(fact.path_id): fact.rank for fact in reversed(self._facts(CallerFact))}
        listings = listings_of(sites, self._reader)
        whole = WholeRun(self._process.sampler, sites, gaps, inside, parts, self._callers(), listings, ranks)
        whole.sampled_s = sampled_seconds(counted_once)
        lists = [*(gap.seen for gap in gaps), *inside.values()]
        _limit_stacks(lists)
        for seen in lists:
            gather_periods(seen)
        shard.whole_run = whole
        shard.evidence += self._evidence()
        if changed := self._files.changed:
            more = f" and {len(changed) - _FILES_NAMED} more" if len(changed) > _FILES_NAMED else ""
            shard.notes.append(
                f"The source of {', '.join(changed[:_FILES_NAMED])}{more} may have changed since it ran, so the rows "
                "there are named by function and line. Run again to get their calls and loops."
            )

    def _facts(self, kind: type[_Kind]) -> list[_Kind]:
        return [fact for fact in self._captured.facts if isinstance(fact, kind)]

    def _sums(self, bucket: int) -> list[Sum]:
        return self._captured.sums.get(bucket, [])

    def _stacks_seen(self) -> tuple[set[Frames], dict[str, float]]:
        """The stacks that ran outside imports, and the share of the samples in which each file was being imported."""
        at_work = {site.frames for site in self._facts(SiteFact)}
        importing: Counter[str] = Counter()
        total = 0
        for one in (one for sums in self._captured.sums.values() for one in sums):
            files = [frame.file for frame in one.frames]
            start = next((at for at, file in enumerate(files) if file.startswith("<frozen importlib")), len(files))
            at_work.add(one.frames[:start])
            importing.update(dict.fromkeys(files[start:], one.weight.time_ns))
            total += one.weight.time_ns
        return at_work, {file: time / (total or 1) for file, time in importing.items()}

    def _model_calls(self) -> Iterator[Frames]:
        for site in self._facts(SiteFact):
            if site.operation and form_from_text(site.form)[0] is Role.STEP:
                yield site.frames
        handlers = {path.number for path in self._captured.paths if path.form == Role.HANDLER.value}
        in_handlers = {path.id for path in self._captured.paths if path.parent in handlers and path.label == INFERENCE}
        yield from (fact.frames for fact in self._facts(CallerFact) if fact.path_id in in_handlers)

    def _site(self, fact: SiteFact) -> CallSite:
        row, in_calls = self._rows[fact.page], Weight()
        for one in self._sums(fact.bucket):
            self._add_inside(one.frames, one.weight, fact.operation)
            if one.frames and not one.is_awaiting:
                in_calls.add(one.weight)
        stack = self._stacks.places_of(self._site_stacks[fact.number].frames)
        site = CallSite(stack, fact.where, fact.is_job, row.calls, fact.first_ns, row.durations, in_calls.waiting)
        site.rank = fact.rank
        site.hands_over, site.handed_from = not fact.operation, self._giver(fact.handed_from, before=fact.number)
        return site

    def _giver(self, number: int | None, before: int) -> int | None:
        """A job that was handed over before a reset has the number of a site that is gone."""
        return number if number in self._hand_overs and number < before else None

    def _add_inside(self, frames: Frames, weight: Weight, outermost: str = "") -> None:
        if found := self._stacks.operation_around(frames):
            location, start = found
            if self._is_split[location]:
                if any(map(self._origins.runs_remote_call, frames[start:])):
                    return  # that call has a row, so this is none of the operation's own time
                self._inside[location][self._stacks.below(frames, start)].add(weight)
            else:
                self._parts[parts_key(outermost, location)][self._stacks.in_short(frames, start)].add(weight)

    def _add_calls_without_a_site(self) -> None:
        known = {fact.bucket for fact in self._captured.facts if isinstance(fact, SiteFact | GapFact | HoldFact)}
        for bucket in self._captured.sums.keys() - known - {REQUEST_AWAITS}:
            for one in self._sums(bucket):
                self._add_inside(one.frames, one.weight)

    def _add_requests(self) -> None:
        driver = Frame(f"{self._origins.own_folder}instrument/web/event_loop.py", "drive")
        for one in self._sums(REQUEST_AWAITS):
            if one.frames and not self._origins.runs_request(one.frames[-1]):  # or else that driver has counted it
                self._add_inside((driver, *one.frames), one.weight)
        for hold in self._facts(HoldFact):
            for one in self._sums(hold.bucket):
                location, start = self._stacks.operation_around(one.frames) or (REQUESTS, 0)
                if location == REQUESTS:
                    location, stack = "", self._stacks.without_ours(one.frames)
                else:
                    stack = self._stacks.below(one.frames, start)
                self._inside[held_prefix(hold.route_id, hold.is_long) + location][stack].add(one.weight)

    def _gaps(self) -> Iterator[Gap]:
        facts = self._facts(GapFact)
        sums = {fact.bucket: list(self._sums(fact.bucket)) for fact in facts}
        open_gaps = {fact.start: fact for fact in facts if fact.is_open}
        for fact in facts:
            if not fact.is_open and not self._rows[fact.page].calls:  # the call that ends it has not ended yet
                sums[open_gaps[fact.start].bucket] += sums.pop(fact.bucket)
        open_times: dict[int, list[int]] = defaultdict(list)
        for bucket, time_ns in self._captured.open_times:
            open_times[bucket].append(time_ns)
        for fact in facts:
            if self._rows[fact.page].calls or sums.get(fact.bucket) or open_times[fact.bucket]:
                yield self._gap(fact, sums[fact.bucket], open_times[fact.bucket])

    def _gap(self, fact: GapFact, sums: list[Sum], open_times: list[int]) -> Gap:
        survivor = fact.survivor
        if survivor >= 0 and fact.after != NONE:  # it is a depth in the stack as the program shortened it
            shortened = self._site_stacks[fact.after]
            survivor = self._stacks.depth_in_places(shortened.frames, shortened.depths[survivor])
        task_job = fact.handed_from
        if fact.where == TASK and fact.before != NONE:
            task_job = self._sites[fact.before].handed_from
        running: list[StackSamples] = []
        awaiting: list[StackSamples] = []
        overhead_ns = 0
        for frames, is_awaiting, weight, _ in sums:
            is_timed = self._stacks.is_timed(frames)
            if is_timed:  # a request, or a call under one that runs on another thread or task
                self._add_inside(frames, weight)
            kept = None if is_timed and is_awaiting else self._stacks.in_gap(frames)
            if kept is not None and self._stacks.is_overhead(frames, kept):
                overhead_ns += weight.time_ns
            elif kept is not None:
                one = _samples_of(self._stacks.places_of(kept), weight)
                job = handed_from(frame.function for frame in frames) if task_job is None else task_job
                one.handed_from = self._giver(job, before=len(self._sites))
                if survivor != UNKNOWN and fact.before != NONE:
                    one.follows = any(frame.is_marked for frame in kept[survivor + 1 :])
                (awaiting if is_awaiting else running).append(one)
        row, seen = self._rows[fact.page], summed(running)
        sampled_ns, total_ns = sum(one.time_ns for one in seen), row.total_ns + sum(open_times)
        is_end_known = not fact.is_open or (fact.where != THREAD and bool(self._captured.open_times))
        if not (fact.has_start and is_end_known):
            total_ns = max(total_ns, sampled_ns)
        elif overhead_ns:
            total_ns -= min(overhead_ns, total_ns * overhead_ns // (sampled_ns + overhead_ns))
        if fact.where == TASK:  # whatever time it was not running, it was waiting
            seen += _waits(summed(awaiting), max(total_ns - sampled_ns, 0))
        sites, is_measured = [fact.before, fact.after], [fact.was_measured, fact.is_measured]
        count = max(row.calls + len(open_times), 1)
        hidden_ns = min(row.hidden_ns, total_ns)  # the device may have outlasted an open gap
        figures = count, total_ns - hidden_ns, seen, row.self_ns
        return Gap(fact.where, sites, is_measured, survivor, fact.resumes, *figures, fact.is_first, hidden_ns)

    def _callers(self) -> dict[str, Stack]:
        callers: dict[str, Stack] = {}
        for fact in self._facts(CallerFact):
            found = self._stacks.operation_around(fact.frames)
            if found is not None and found[0] == fact.parent_location:
                callers.setdefault(str(fact.path_id), self._stacks.below(fact.frames, found[1]))
        return callers

    def _evidence(self) -> Iterator[LoopOverInputs]:
        for fact in self._facts(SiteFact):
            role, _ = form_from_text(fact.form)
            if fact.operation and role not in (Role.LOADING, Role.REQUEST):
                yours = [frame for frame in reversed(fact.frames) if frame.file and self._origins.is_yours(frame.file)]
                are_independent = passes_are_independent((self._files.tree_of(f.file), f.line) for f in yours)
                if are_independent is not None:
                    yield LoopOverInputs(feeds_back=not are_independent, operation=fact.operation, site=fact.number)


def _operations_to_split(paths: Iterable[PathName]) -> dict[str, bool]:
    """The location of each operation, and whether its own time is split. A labelled one is one row whatever it does."""
    is_staged: dict[int, bool] = {}
    is_split: dict[str, bool] = {}
    for path in paths:
        is_staged[path.number] = path.label is not None or is_staged.get(path.parent, False)
        if path.parent and path.position != COUNTER:
            is_split[path.location] = is_split.get(path.location, False) or not is_staged[path.number]
        if path.form == Role.REQUEST.value:
            is_split[REQUESTS] = True
    return is_split


def _as_seen(weights: Weights) -> list[StackSamples]:
    return [_samples_of(stack, weight) for stack, weight in weights.items()]


def _samples_of(stack: Stack, weight: Weight) -> StackSamples:
    return StackSamples(
        stack, weight.samples, weight.time_ns, weight.waiting, rank=weight.rank, over_time=weight.over_time
    )


def _waits(awaiting: list[StackSamples], waited_ns: int) -> list[StackSamples]:
    looks = sum(one.samples for one in awaiting)
    if not looks:
        return [StackSamples((), 0, waited_ns, 1.0)]
    return [replace(one, time_ns=waited_ns * one.samples // looks, waiting=1.0) for one in awaiting]


def _largest_stacks(seen: list[StackSamples]) -> list[StackSamples]:
    """The rest become one that has no stack. Only rows are followed over time, and these are parts of one."""
    seen = sorted((replace(one, over_time=[]) for one in seen), key=lambda one: -one.time_ns)
    return summed([*seen[:_MAX_PARTS], *(replace(one, stack=()) for one in seen[_MAX_PARTS:])])


def _limit_stacks(lists: list[list[StackSamples]]) -> None:
    """Past the limit, the lightest stacks are cut short: to one that is kept, or to their last place of the user's."""
    times: Counter[Stack] = Counter()
    for seen in (seen for samples in lists for seen in samples):
        times[seen.stack] += seen.time_ns
    if len(times) <= _MAX_STACKS:
        return
    kept = {stack for stack, _ in times.most_common(_MAX_STACKS)}
    for samples in lists:
        for seen in samples:
            while seen.stack and seen.stack not in kept and not seen.stack[-1].is_yours:
                seen.stack = seen.stack[:-1]
        samples[:] = summed(samples)
