"""The timeline of each thread and task that makes outermost calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

from pipeinstr.common.unpatched import thread
from pipeinstr.instrument.tasks import current_task
from pipeinstr.model.facts import MAIN_START, OTHER_THREADS
from pipeinstr.model.stacks import MAIN, NONE, TASK, THREAD
from pipeinstr.program.gap_rows import GapRow, SiteRow
from pipeinstr.record import core
from pipeinstr.record.paths import Recording

if TYPE_CHECKING:
    from pipeinstr.sampling.start import Lane, Sampler

KINDS = (MAIN, THREAD, TASK)
_ANSWER, _TAIL, _ENDED_AT, _NO_ANSWER = 0, 1, 2, -1  # of a lane's words: see sampling/tally.py
_MAX_TASKS = 10_000


class Timeline(core.Timeline):
    def __init__(self, where: str, lane: Lane | None) -> None:
        self.where, self.kind, self.lane = where, KINDS.index(where), lane
        self.task: ref[Any] | None = None
        self.handed_from: int | None = None  # for a task that is a job: the site that it was started from
        if lane is not None:
            self.use_lane(lane.words)

    def open_time(self, now: int) -> int:
        """How long the gap since its latest call has lasted."""
        is_in_call = self.call is not None and self.gap is not None
        end = self.call_began if is_in_call else now - self.own_ns
        return max(end - self.last_end, 0) if self.has_start else 0

    def pass_through(self, site: SiteRow, survivor: int, now: int) -> None:
        """End the open gap and begin the next, as a call at `site` would that took no time."""
        key = site, True, survivor, False
        ended = self.open_gap.children.get(key) or self.open_gap.add_following(key)
        ended.add_time(self.open_time(now))
        site.add_time(0)
        self.open_gap = site.children.get(True) or site.add_following(True)
        self.last_end, self.has_start = now - self.own_ns, True
        if self.lane is not None:
            if self.lane.words[_ANSWER] == _NO_ANSWER:
                self.lane.words[_ANSWER] = ended.id
            self.lane.words[_TAIL] = self.open_gap.id


class _ThisThread(thread._local):
    timeline: Timeline | None = None


class Timelines:
    def __init__(
        self, recording: Recording, clock: Callable[[], int], sampler: Sampler | None, main_id: int, began: int
    ) -> None:
        """`main_id` is the main thread's native id, and its first gap runs from `began`."""
        self._clock, self._sampler, self._main_id = clock, sampler, main_id
        self.this_thread = _ThisThread()  # where the core looks
        self.main = Timeline(MAIN, self._thread_lane(main_id))
        self._threads: WeakSet[Timeline] = WeakSet()
        self._tasks: dict[int, Timeline] = {}  # by the task's id
        self.start_recording(recording, began)

    def of_this_thread(self) -> Timeline:
        timeline = self.this_thread.timeline
        if timeline is None:
            native_id = thread.get_native_id()
            if native_id == self._main_id:
                timeline = self.main
            else:
                timeline = Timeline(THREAD, self._thread_lane(native_id))
                self._restart(timeline, None)
                self._threads.add(timeline)
            self.this_thread.timeline = timeline
        return timeline

    def here(self) -> Timeline:
        """The running task's, or else the thread's."""
        task = current_task()
        if task is None:
            return self.of_this_thread()
        return self._tasks.get(id(task)) or self.follow(task, None) or self.of_this_thread()

    def known_here(self) -> Timeline:
        """Likewise, but no task gets one by this."""
        return self.of_running_task() or self.of_this_thread()

    def of_running_task(self) -> Timeline | None:
        return self._tasks.get(id(current_task())) if self._tasks else None

    def follow(self, task: Any, start: int | None, handed_from: int | None = None) -> Timeline | None:
        """`start` is when the task was made, if that is known."""
        key = id(task)
        if key in self._tasks or len(self._tasks) >= _MAX_TASKS:  # an eager task runs before its maker has it
            return self._tasks.get(key)
        timeline = Timeline(TASK, None if self._sampler is None else self._sampler.task_lane(task.get_coro()))
        timeline.handed_from = handed_from
        self._restart(timeline, start)
        timeline.task = ref(task, partial(self._tasks.pop, key))  # in case it is dropped before it ends
        self._tasks[key] = timeline
        task.add_done_callback(self._end_task)
        return timeline

    def open_times(self, now: int) -> list[tuple[int, int]]:
        """The bucket and the time so far of each open gap whose end is known. A thread may have ended at any time."""
        ends = [(self.main, now), *((timeline, _end_of(timeline, now)) for timeline in list(self._tasks.values()))]
        return [(timeline.open_gap.id, timeline.open_time(end)) for timeline, end in ends]

    def pause(self, now: int) -> None:
        for timeline in (self.main, *list(self._tasks.values())):
            if timeline.call is None and timeline.has_start:
                timeline.open_gap.add_time(timeline.open_time(now))
                timeline.has_start = False

    def resume(self, now: int) -> None:
        for timeline in self._all():
            timeline.last_starts.clear()
            if timeline.call is None:
                self._restart(timeline, None if timeline.where == THREAD else now)

    def start_recording(self, recording: Recording, began: int) -> None:
        self.nowhere = [SiteRow(recording, where, NONE) for where in KINDS]
        self._first_gaps = {
            (MAIN, True): GapRow.opening(recording, MAIN, True, bucket=MAIN_START),
            (THREAD, False): GapRow.opening(recording, THREAD, False, bucket=OTHER_THREADS),
            (THREAD, True): GapRow.opening(recording, THREAD, True),
            (TASK, False): GapRow.opening(recording, TASK, False),
            (TASK, True): GapRow.opening(recording, TASK, True),
        }
        self._recording = recording
        self._first_gaps_of_jobs: dict[int, GapRow] = {}
        for timeline in self._all():
            timeline.last_starts.clear()
            timeline.handed_from = None
            timeline.gap, timeline.call_site = None, self.nowhere[timeline.kind]
            self._restart(timeline, began if timeline.call is None else self._clock())

    def _thread_lane(self, native_id: int) -> Lane | None:
        return None if self._sampler is None else self._sampler.thread_lane(native_id)

    def _all(self) -> list[Timeline]:
        return [self.main, *list(self._threads), *list(self._tasks.values())]

    def _restart(self, timeline: Timeline, start: int | None) -> None:
        timeline.has_start = start is not None
        timeline.last_end = (start or 0) - timeline.own_ns
        timeline.open_gap = self._first_gap_of(timeline)
        if timeline.lane is not None:
            timeline.lane.words[_TAIL] = (timeline.open_gap if timeline.call is None else timeline.call_site).id

    def _first_gap_of(self, timeline: Timeline) -> GapRow:
        site = timeline.handed_from
        if site is None:
            return self._first_gaps[timeline.where, timeline.has_start]
        if site not in self._first_gaps_of_jobs:
            self._first_gaps_of_jobs[site] = GapRow.opening(self._recording, TASK, True, handed_from=site)
        return self._first_gaps_of_jobs[site]

    def _end_task(self, task: Any) -> None:
        timeline = self._tasks.pop(id(task), None)
        if timeline is not None:
            timeline.task = None
            if timeline.has_start:
                timeline.open_gap.add_time(timeline.open_time(_end_of(timeline, self._clock())))
            if timeline.lane is not None:
                timeline.lane.close()


def _end_of(task: Timeline, now: int) -> int:
    """A task's done callback runs only after all the others that were ready, which may take seconds."""
    return (task.lane is not None and min(task.lane.words[_ENDED_AT], now)) or now
