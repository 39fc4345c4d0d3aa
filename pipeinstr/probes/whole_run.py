"""Accounts for the time around timed calls: where each outermost one is made from, the gaps, and samples of those.

It only gathers. analysis/loops.py finds the loops and their rows.
"""

from __future__ import annotations

import random
import sys
from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from types import FrameType
from typing import Any
from weakref import ref

from pipeinstr.launch import background
from pipeinstr.model.labels import BLOCKING_NS, REQUEST
from pipeinstr.model.run import MEASURED, Shard
from pipeinstr.model.stacks import (
    FIRST_EVALUATION,
    MAIN,
    NONE,
    REQUESTS,
    TASK,
    THREAD,
    UNKNOWN,
    CallSite,
    Stack,
    WholeRun,
    held_prefix,
)
from pipeinstr.probes.request_samples import RequestSamples, awaiting_frames
from pipeinstr.probes.stack_reading import Shortened, inside_operation, is_timing, shorten
from pipeinstr.probes.timelines import Kept, LiveGap, LiveSite, Timeline, Weights
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import NEVER, Probe, Recorder
from pipeinstr.sampling.frames import Frame, Sample, Sampler, coroutine_key, frame_of
from pipeinstr.sampling.start import start_sampler
from pipeinstr.source.listings import listings_of
from pipeinstr.source.places import is_ours, is_yours
from pipeinstr.stderr import warn_of_fault
from pipeinstr.unpatched import thread

_MAX_SITES, _MAX_STACKS, _MAX_TIMELINES, _MAX_CACHED = 100, 3000, 1000, 2000
_DRAIN_S, _DRAIN_WITH_TASKS_S = 0.04, 0.005
_ENOUGH_OF_A_SERVICE = 5000  # samples. It may run for months, so from then on their cost matters more than their number
_TASKS_LOOKED_AT = 20  # in each drain
_LAG_NS = 5_000_000  # a sample that is being taken during a drain is no older than this
_THREAD_GONE_NS = 2_000_000_000
_PUBLISH_NS = 50_000_000, 30_000_000_000  # the least and the most time between two copies for other processes


def _seen_before(*_: object) -> None:
    """Put in a frame's `f_trace` as a mark. Holding the frame would keep its variables alive, and its id is reused."""


class WholeRunProbe(Probe):
    _sampler: Sampler | None
    _job: background.Job | None
    _copy: WholeRun | None  # what `describe` gave last, since a journal asks often
    _stopped_at: int | None

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._random = random.Random()
        self._our_code: dict[str, bool] = {}  # by file
        self.after_fork()

    # On the program's threads.

    def locate(self, span: Span) -> tuple[int, object]:
        """The site of an outermost call that is about to start, and the outermost loop that it is in."""
        try:
            frames, survivor = self._walk(sys._getframe(1), marks=True)
            if span.is_stream:  # its feeders are resumed from inside it
                frames = frames[: next((at for at, frame in enumerate(frames) if is_timing(frame)), len(frames))]
            short = self._shortened.get(frames)
            if short is None:
                short = self._shorten_caller(frames)
            timeline = self._timeline_here(short)
            site = self._site_at(short, timeline, span)
            if timeline.call is None or not timeline.call[0].is_running:  # type: ignore[attr-defined]
                depth = short.depths[min(survivor, len(short.depths) - 1)] if survivor >= 0 and frames else survivor
                timeline.call_began = self._recorder.clock()
                timeline.call = span, site, depth, span.home is not None
                span.memo = span.memo or {}
                span.memo["timeline"] = timeline
            return (NONE, None) if site is None else (site.number, site.loop)
        except Exception as error:
            warn_of_fault("find where a call was made from", error)
            return NONE, None

    def after_call(self, span: Span, now: int) -> int:
        timeline: Timeline | None = span.memo.pop("timeline", None) if span.root is None and span.memo else None
        if timeline is None or timeline.call is None or timeline.call[0] is not span:
            return now
        _, site, survivor, resumes = timeline.call
        start, number = span.start, NONE if site is None else site.number
        is_measured = span.path.tree.phase == MEASURED
        gap = self._gaps[
            timeline.where, timeline.last_site, number, timeline.was_measured, is_measured, survivor, resumes
        ]
        gap.count += 1
        if timeline.last_end is not None:
            gap.total_ns += max(start - timeline.last_end, 0)
        if site is not None and is_measured and not resumes:
            site.record.calls += 1
            if number in timeline.last_starts:
                site.record.intervals.add(max(start - timeline.last_starts[number], 0))
            timeline.last_starts[number] = start
        if self._sampler is not None:
            timeline.calls.append((start, now, gap, timeline.last_end is not None, site))
        timeline.last_site, timeline.was_measured, timeline.last_end, timeline.call = number, is_measured, now, None
        return now

    def after_new_path(self, path: Path) -> None:
        if self._sampler is None:
            return
        if path.parent is not None and path.parent.depth and not path.parent.is_staged:
            frames = self._walk(sys._getframe(1), marks=False)[0]
            found = inside_operation(frames, self._locations)
            if found is not None and found[0] == path.parent.op.location:
                self._called_from.setdefault(str(path.id), found[1])
        # A labelled operation is one row however its time splits.
        self._locations[path.op.location] = self._locations.get(path.op.location, False) or not path.is_staged
        if path.form == REQUEST:
            self._locations[REQUESTS] = True
        self._version = object()

    def after_new_task(self, task: Any) -> None:
        """A task has just been made, so its first gap can be measured too."""
        coroutine = task.get_coro() if hasattr(task, "get_coro") else None  # a task factory may give any future
        code = getattr(coroutine, "cr_code", None)
        if code is not None and is_yours(code.co_filename):
            self._new_task_timeline(task, self._recorder.clock())

    def before_report(self, final: bool) -> None:
        if final and self._job is not None and self._sampler is not None:
            self._job.stop()
            self._sampler.stop()
            self._stopped_at = self._stopped_at or self._recorder.clock()
        self._copy = None

    def describe(self, shard: Shard) -> None:
        copy = self._copy
        if copy is None or len(copy.sites) != len(self._sites):
            copy = self._copy = self._take_copy()
        shard.whole_run = copy

    def after_pause(self) -> None:
        """Recording has been paused or resumed. What came in between belongs to no gap."""
        with self._lock:
            self._drain(was_paused=not self._recorder.paused)
            now = self._recorder.clock()
            for timeline in list(self._timelines.values()):
                if self._recorder.paused:
                    self._end_timeline(timeline, now if timeline.where != THREAD else None)
                timeline.open, timeline.last_site, timeline.last_starts = LiveGap(), NONE, {}
                timeline.last_end = now if timeline.where != THREAD and not self._recorder.paused else None

    def after_rest(self) -> None:
        if self._recorder.rests_since is not None:
            self.before_report(final=True)
        else:
            self.after_fork()

    def after_discard(self) -> None:
        for sentence in list(self._sampler_notes):
            self._recorder.note(sentence)
        with self._lock:
            if self._sampler is not None:
                self._sampler.drain()
            self._start_figures()
            now = self._recorder.clock()
            for timeline in list(self._timelines.values()):
                timeline.open, timeline.last_site, timeline.last_starts, timeline.last_end = LiveGap(), NONE, {}, now
                timeline.calls.clear()
            for site in self._sites.values():
                site.record = replace(CallSite(site.record.stack, site.record.where), is_job=site.record.is_job)

    def after_fork(self) -> None:
        recorder = self._recorder
        self._lock = thread.RLock()
        self._began = recorder.clock()
        self._stopped_at = None
        self._sites: dict[tuple[Any, ...], LiveSite] = {}
        self._shortened: dict[tuple[Frame, ...], Shortened] = {}
        self._site_of: dict[tuple[int, object, str], LiveSite] = {}
        self._timelines: dict[int, Timeline] = {thread.get_native_id(): Timeline(MAIN, self._began)}
        self._tasks: dict[int, Timeline] = {}  # by `coroutine_key`
        self._locations: dict[str, bool] = {}  # of the operations, and whether their own time is to be split
        self._version = object()  # changes with `_locations`
        self._called_from: dict[str, Stack] = {}
        self._kept: dict[Stack, Kept] = {}
        self._requests = RequestSamples()
        self._service_samples = 0
        self._start_figures()
        self._publish_at, self._drained_at = self._began + _PUBLISH_NS[0], self._began
        self._looked_at = self._began  # at the tasks
        self._has_exit_hook = False
        self._sampler_notes: list[str] = []
        is_sampled = recorder.config.samples and recorder.has_real_clock and recorder.rests_since is None
        self._sampler = start_sampler(self._note_on_sampler) if is_sampled else None
        self._job = None if self._sampler is None else background.every(_DRAIN_S, self._work_in_background)

    def _note_on_sampler(self, sentence: str) -> None:
        """It holds for the rest of the process, so it is given again after a reset."""
        self._sampler_notes.append(sentence)
        self._recorder.note(sentence)

    def _start_figures(self) -> None:
        self._gaps: defaultdict[tuple[Any, ...], LiveGap] = defaultdict(LiveGap)
        self._inside: defaultdict[str, Weights] = defaultdict(Weights)
        self._copy = None

    def _walk(self, frame: FrameType | None, marks: bool) -> tuple[tuple[Frame, ...], int]:
        """The frames above our own, outermost first, and the depth of the deepest that an earlier call saw too."""
        ours = self._our_code
        while frame is not None and (
            ours.get(file := frame.f_code.co_filename) or ours.setdefault(file, is_ours(file))
        ):
            frame = frame.f_back
        frames: list[Frame] = []
        fresh = -1
        marks = marks and sys.gettrace() is None  # or else `f_trace` is a debugger's
        while frame is not None:
            if marks and fresh < 0:
                if frame.f_trace is None:
                    frame.f_trace = _seen_before
                else:
                    fresh = len(frames)
            frames.append(frame_of(frame))
            frame = frame.f_back
        frames.reverse()
        return tuple(frames), UNKNOWN if not marks else NONE if fresh < 0 else len(frames) - 1 - fresh

    def _shorten_caller(self, frames: tuple[Frame, ...]) -> Shortened:
        if len(self._shortened) >= _MAX_CACHED:
            self._shortened.clear()
            self._site_of.clear()
        theirs = [frame for frame in frames if not is_ours(frame.file)]
        short = shorten(theirs)
        depths, last = iter(short.depths), -1
        all_depths = [last := last if is_ours(frame.file) else next(depths) for frame in frames]
        short = self._shortened[frames] = short._replace(depths=all_depths)
        return short

    def _timeline_here(self, short: Shortened) -> Timeline:
        tasks = sys.modules.get("asyncio.tasks") if short.is_in_task else None
        loop = tasks and sys.modules["asyncio.events"]._get_running_loop()
        if tasks and loop and (task := tasks.current_task(loop)) is not None:
            timeline = self._tasks.get(coroutine_key(task.get_coro()))
            if timeline is not None and timeline.task() is task:
                return timeline
            return self._new_task_timeline(task, None)
        return self._thread_timeline(thread.get_native_id())

    def _thread_timeline(self, native_id: int) -> Timeline:
        timeline = self._timelines.get(native_id)
        if timeline is None:
            if len(self._timelines) >= _MAX_TIMELINES:
                self._forget_threads(NEVER)
            timeline = self._timelines.setdefault(native_id, Timeline(THREAD, None))
            timeline.seen_at = self._recorder.clock()
        return timeline

    def _new_task_timeline(self, task: Any, start_ns: int | None) -> Timeline:
        timeline, key, clock = Timeline(TASK, start_ns), coroutine_key(task.get_coro()), self._recorder.clock
        timeline.task = ref(task)
        if len(self._tasks) >= _MAX_TIMELINES:
            self._forget_tasks()
        if key in self._tasks or len(self._tasks) < 10 * _MAX_TIMELINES:
            if (earlier := self._tasks.get(key)) is not None:  # the address of one that has ended
                self._tasks[-id(earlier)] = earlier
            self._tasks[key] = timeline
            task.add_done_callback(lambda _: setattr(timeline, "ended_at", timeline.ended_at or clock()))
        return timeline

    def _site_at(self, short: Shortened, timeline: Timeline, span: Span) -> LiveSite | None:
        quick_key = id(short), span.site.op, timeline.where
        site = self._site_of.get(quick_key)
        if site is None:
            key = short.stack, span.site.op, timeline.where
            if key not in self._sites and len(self._sites) >= _MAX_SITES:
                self._recorder.note(
                    f"Timed calls were made from over {_MAX_SITES} places, and those from the rest are in no loop. "
                    "Put @benchmark.timeit on the function that makes them."
                )
                return None
            loops = ((p.file, loop[:2]) for p in short.stack for loop in p.loops if loop.part != FIRST_EVALUATION)
            record = CallSite(
                short.stack, timeline.where, short.is_job, 0, max(self._recorder.clock() - self._began, 0)
            )
            with self._lock:
                fresh = LiveSite(len(self._sites), record, next(loops, None))
                site = self._site_of[quick_key] = self._sites.setdefault(key, fresh)
        return site

    # On the background thread, or with the lock at a report.

    def _work_in_background(self) -> None:
        recorder, publisher = self._recorder, self._recorder.publisher
        with self._lock:
            self._drain(recorder.paused)
            self._look_at_requests()
            self._look_at_tasks()
            self._forget_tasks()
            self._forget_threads(self._drained_at - _THREAD_GONE_NS)
        if self._job is not None:  # at uneven times, so as not to fall in step with the program
            self._job.seconds = (_DRAIN_WITH_TASKS_S if self._tasks else _DRAIN_S) * self._random.uniform(0.5, 1.5)
        if publisher is not None and self._drained_at >= self._publish_at:
            age = self._drained_at - self._began
            self._publish_at = self._drained_at + min(max(age // 4, _PUBLISH_NS[0]), _PUBLISH_NS[1])
            self._publish()

    def _publish(self) -> None:
        """A worker may feed the loop without making a timed call, and may be killed at any time."""
        # The program may be half way through importing it.
        is_worker = getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None) is not None
        if is_worker and not self._has_exit_hook:  # it may end without running atexit
            self._has_exit_hook = True
            sys.modules["multiprocessing.util"].Finalize(None, self._publish, exitpriority=0)
        publisher = self._recorder.publisher
        if publisher is not None and (is_worker or self._sites or self._inside):
            self._copy = None
            publisher.publish_samples()

    def _drain(self, was_paused: bool) -> None:
        now = self._recorder.clock()
        samples = [] if self._sampler is None else self._sampler.drain()
        for sample in () if was_paused else samples:
            self._take(sample)
        self._drained_at = now
        for timeline in (*list(self._timelines.values()), *list(self._tasks.values())):
            timeline.sort_in(now - _LAG_NS)
        self._take_holds(self._stopped_at or now - _LAG_NS)

    def _take(self, sample: Sample) -> None:
        memo = sample.stack.memo
        if memo is None or memo[0] is not self._version:
            memo = sample.stack.memo = self._version, *self._sort_stack(sample.stack.frames)
        _, in_gap, is_timed, inside = memo
        if is_timed and REQUESTS in self._locations:
            self._service_samples += 1
            if self._service_samples == _ENOUGH_OF_A_SERVICE and self._sampler is not None:
                self._sampler.slow_down()
        if is_timed and self._recorder.watch_await is not None:
            self._requests.remember(sample)
        timeline = self._thread_timeline(sample.thread)
        timeline.seen_at = sample.time_ns
        task = self._tasks.get(sample.coroutine) if sample.coroutine else None
        if task is not None and (task.ended_at is None or sample.time_ns <= task.ended_at):
            if timeline.sort_in(sample.time_ns) is False:
                timeline.open.running[self._keep(())].add(sample.weight_ns, sample.waiting)
            timeline, task.seen_at = task, sample.time_ns + sample.weight_ns // 2
        site = timeline.sort_in(sample.time_ns)
        if site is False:
            timeline.open.running[in_gap].add(sample.weight_ns, sample.waiting)
        if inside is not None and (site is not False or is_timed):
            self._inside[inside[0]][inside[1]].add(sample.weight_ns, sample.waiting)
        if isinstance(site, LiveSite):
            site.inside.add(sample.weight_ns, sample.waiting)

    def _sort_stack(self, frames: tuple[Frame, ...]) -> tuple[Kept, bool, tuple[str, Kept] | None]:
        """What to keep of it in a gap; whether it is in a timed call; and what to keep as that one's own time."""
        wrapper = next((at for at, frame in enumerate(frames) if is_timing(frame)), None)
        found = inside_operation(frames, self._locations) if any(self._locations.values()) else None
        inside = (found[0], self._keep(found[1])) if found is not None and self._locations[found[0]] else None
        # In a gap, a wrapper is doing our own work, which must not be shared out among the program's rows.
        return (
            self._keep(shorten(frames if wrapper is None else frames[: wrapper + 1]).stack),
            wrapper is not None,
            inside,
        )

    def _keep(self, stack: Stack) -> Kept:
        """Past the limit a stack is cut short, to one that is known or to its first place of the user's."""
        while stack not in self._kept and len(self._kept) >= _MAX_STACKS:
            if len(self._kept) < 2 * _MAX_STACKS and stack[-1].is_yours:
                break
            stack = stack[:-1]
            if not stack:
                break
        return self._kept.get(stack) or self._kept.setdefault(stack, Kept(stack))

    def _take_holds(self, until_ns: int) -> None:
        found: dict[object, tuple[str, Kept]] = {}
        for hold, sample in self._requests.in_holds(until_ns):
            if sample.stack not in found:
                location, stack = inside_operation(sample.stack.frames, self._locations) or (REQUESTS, ())
                if location == REQUESTS:
                    location, stack = "", shorten([f for f in sample.stack.frames if not is_ours(f.file)]).stack
                found[sample.stack] = location, self._keep(stack)
            location, kept = found[sample.stack]
            if hold.span.path.tree.phase == MEASURED:
                prefix = held_prefix(hold.span.path.id, hold.end_ns - hold.start_ns >= BLOCKING_NS)
                self._inside[prefix + location][kept].add(sample.weight_ns, sample.waiting)

    def _look_at_requests(self) -> None:
        for frames, weight in self._requests.awaiting(self._recorder.clock() - self._looked_at):
            if not self._recorder.paused and (inside := self._sort_stack(frames)[2]) is not None:
                self._inside[inside[0]][inside[1]].add(weight, True)

    def _look_at_tasks(self) -> None:
        """A sample shows only the task that runs. The others are at an `await`."""
        timelines = list(self._tasks.values())
        last_look, self._looked_at = self._looked_at, self._recorder.clock()
        for timeline in timelines:
            # A task's done callback runs only after all the others that were ready, which may take seconds.
            if timeline.ended_at is None and (task := timeline.task()) is not None and task.done():
                timeline.ended_at = max(last_look, timeline.seen_at, timeline.last_end or 0)
        for timeline in self._random.sample(timelines, min(len(timelines), _TASKS_LOOKED_AT)):
            task = timeline.task()
            frames = tuple(awaiting_frames(task.get_coro())) if task is not None and not task.done() else ()
            if frames and not self._recorder.paused:
                in_gap, is_timed, inside = self._sort_stack(frames)
                weight = int(_DRAIN_WITH_TASKS_S * 1e9 * max(len(timelines) / _TASKS_LOOKED_AT, 1))
                if timeline.sort_in(NEVER) is False and not is_timed:
                    timeline.open.awaiting[in_gap].add(weight, True)
                elif inside is not None:
                    self._inside[inside[0]][inside[1]].add(weight, True)

    def _forget_tasks(self) -> None:
        with self._lock:
            for key, timeline in list(self._tasks.items()):
                has_ended = timeline.ended_at is not None or timeline.task() is None
                if has_ended and (self._sampler is None or (timeline.ended_at or 0) < self._drained_at - _LAG_NS):
                    self._end_timeline(timeline, timeline.ended_at)
                    self._tasks.pop(key, None)

    def _forget_threads(self, unseen_since: int) -> None:
        with self._lock:
            for key, timeline in list(self._timelines.items()):
                if timeline.where == THREAD and timeline.call is None and timeline.seen_at < unseen_since:
                    self._end_timeline(timeline, None)
                    self._timelines.pop(key, None)

    def _end_timeline(self, timeline: Timeline, end: int | None) -> None:
        _add_last_gaps(self._gaps, [(timeline, end)])

    def _take_copy(self) -> WholeRun:
        with self._lock:
            self._drain(self._recorder.paused)
            now = self._stopped_at or self._recorder.clock()
            ends = [(line, now if line.where == MAIN else None) for line in list(self._timelines.values())]
            ends += [(line, line.ended_at or now) for line in list(self._tasks.values())]
            last_gaps: defaultdict[tuple[Any, ...], LiveGap] = defaultdict(LiveGap)
            _add_last_gaps(last_gaps, ends)
            sites = [
                replace(site.record, intervals=deepcopy(site.record.intervals), waiting=site.inside.waiting)
                for site in list(self._sites.values())
            ]
            gaps = [gap.as_gap(key) for key, gap in (*list(self._gaps.items()), *last_gaps.items())]
            inside = {location: weights.as_seen() for location, weights in self._inside.items()}
            method = "" if self._sampler is None else self._sampler.method
            called_from = dict(self._called_from)
        return WholeRun(method, sites, gaps, inside, called_from, listings_of(sites))


def _add_last_gaps(gaps: defaultdict[tuple[Any, ...], LiveGap], ends: Iterable[tuple[Timeline, int | None]]) -> None:
    for timeline, end in ends:
        timeline.sort_in(NEVER)
        key, last = timeline.last_gap(end)
        gap = gaps[key]
        gap.count += 1
        gap.total_ns += last.total_ns
        gap.unmeasured_ns += last.unmeasured_ns
        gap.running.take_from(last.running)
        gap.awaiting.take_from(last.awaiting)
