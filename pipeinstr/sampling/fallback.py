"""The sampler for where the native one cannot run: a Python thread that reads `sys._current_frames()`.

It needs the GIL, so left alone it would see only the places that release it. A short switch interval gets it the GIL
anywhere, but also changes how the program's own threads share it: a model beside a busy thread can run 20 times as
fast. So it gives up as soon as two threads of the program are busy together.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, is_not
from sys import _current_frames, getswitchinterval, setswitchinterval  # bound now, since mocks must not run here
from types import CodeType
from typing import Any

from pipeinstr.common.unpatched import thread, time
from pipeinstr.model.frames import Frames
from pipeinstr.sampling.forks import PausedForForks
from pipeinstr.sampling.frames import CO_COROUTINE, frame_at
from pipeinstr.sampling.no_collections import NoCollections
from pipeinstr.sampling.tally import StackSample, Tally

_INTERVAL_NS = 5_000_000  # each look stops the program, so they are rarer than the native sampler's
_REST_PER_WORK = 50
_STALL_NS = 20_000_000
_DEFAULT_SWITCH_S, _SHORT_SWITCH_S = 0.005, 0.00005
_STOP_WAIT_S = 2
_MAX_LANES = 1000
_MIN_SAVE_NS, _MAX_SAVE_NS, _REST_PER_SAVE = 50_000_000, 30_000_000_000, 300
_INNER_FRAMES, _OUTER_FRAMES = 16, 176
# Each look at which two threads were busy adds 1 to a score that fades. The limit is reached by five such looks in a
# row, or one in five for long, but not by a thread that starts, ends or polls now and then.
_FADING, _COMPETITION_LIMIT = 0.95, 4
_PLACE_OF = attrgetter("f_code", "f_lasti")
_WAITING_FILES = ("threading.py", "thread.py", "queue.py", "selectors.py", "socket.py")

_COMPETING = "several threads compete for the GIL, which the fallback sampler would disturb"
_SET_BY_PROGRAM = "the program sets its own switch interval, which the fallback sampler needs to control"


@dataclass(slots=True)
class _ThreadState:
    """A thread at one look."""

    native_id: int | None
    frames: Frames
    coroutine: int
    cpu_ns: int | None


class ThreadSampler(Tally):
    """Sees the program about every 5 ms, for as long as only one of its threads is busy at a time."""

    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note = note
        self._seen: dict[int, _ThreadState] = {}  # by Python's id of the thread
        self._creator = (thread.get_ident(), thread.get_native_id())
        self._competition = 0.0
        self._has_given_up = False
        self._locks: tuple[thread.LockType, thread.LockType] | None = None  # to wake the thread, and to wait for it
        self._native_id: int | None = None
        self._began_ns = self._save_at_ns = time.perf_counter_ns()
        self._paused_for_forks = PausedForForks(self._start_thread, self._end_thread)

    def stop(self) -> None:
        self._paused_for_forks.close()

    def _start_thread(self) -> None:
        if self._has_given_up:
            return
        if not _switch_interval_is(_DEFAULT_SWITCH_S):
            self._give_up(_SET_BY_PROGRAM)
            return
        self._locks = locks = (thread.allocate_lock(), thread.allocate_lock())
        for lock in locks:
            lock.acquire()
        setswitchinterval(_SHORT_SWITCH_S)
        no_collections = NoCollections()
        try:
            thread.start_new_thread(self._loop, (*locks, no_collections))
        except RuntimeError:  # the system has no threads left, or Python is shutting down
            self._locks = None
            _restore_switch_interval()
            any(no_collections.last_steps())
        else:  # many a program sets its thresholds as it starts, and must not find the thread at work then
            locks[1].acquire(timeout=_STOP_WAIT_S)

    def _end_thread(self) -> int | None:
        locks, self._locks = self._locks, None
        if locks is None:
            return None
        wake, ended = locks
        wake.release()
        return self._native_id if ended.acquire(timeout=_STOP_WAIT_S) else None

    def _give_up(self, reason: str) -> None:
        self._has_given_up = True
        _restore_switch_interval()
        self._note(f"Sampling stopped because {reason}; the native sampler has no such limit.")

    def _loop(self, wake: thread.LockType, ended: thread.LockType, no_collections: NoCollections) -> None:
        self._native_id = thread.get_native_id()
        try:
            if not no_collections.wait(wake, _INTERVAL_NS / 1e9, release_first=ended):
                self._sample_until_woken(wake, no_collections)
        except Exception as error:  # no warning, since the program's stderr may be an object of its own
            self._give_up(f"of a fault in the fallback sampler ({type(error).__name__}: {error})")
        _restore_switch_interval()
        any(chain(no_collections.last_steps(), starmap(ended.release, [()])))  # nothing may follow this

    def _sample_until_woken(self, wake: thread.LockType, no_collections: NoCollections) -> None:
        interval_ns, usual_cost_ns = _INTERVAL_NS, 0
        looked_ns, process_ns = time.perf_counter_ns(), time.process_time_ns()
        jitter = looked_ns % 2**32  # `random` is slow to import, and its state is the program's
        while not self._has_given_up and not no_collections.wait(wake, interval_ns * (0.5 + jitter / 2**32) / 1e9):
            now = time.perf_counter_ns()
            weight_ns = now - looked_ns
            # A late look may have waited for a long call that held the GIL, and is then still at that call. If the
            # process was stopped instead, it has used no CPU.
            earlier_process_ns, process_ns = process_ns, time.process_time_ns()
            busy_ns = weight_ns
            if weight_ns > _STALL_NS + 2 * interval_ns:
                busy_ns = min(max(process_ns - earlier_process_ns, interval_ns), weight_ns)
            busy_threads = self._look(now, weight_ns, busy_ns)
            self.look_at_tasks(now, min(weight_ns, _STALL_NS))
            self._competition *= _FADING
            if busy_threads > 1:
                self._competition += 1
            if not _switch_interval_is(_SHORT_SWITCH_S):
                self._give_up(_SET_BY_PROGRAM)
            elif self._competition > _COMPETITION_LIMIT:
                self._give_up(_COMPETING)
            looked_ns = now
            jitter = (jitter * 69069 + 1) % 2**32
            cost_ns = min(time.perf_counter_ns() - now, 2 * usual_cost_ns + 100_000)  # one slow look counts for little
            usual_cost_ns += (cost_ns - usual_cost_ns) // 16
            interval_ns = max(_INTERVAL_NS, _REST_PER_WORK * usual_cost_ns)
            if self.path and now >= self._save_at_ns:
                self._save_and_plan(now)

    def hurry(self) -> None:
        """It always looks at the same rate, but saves sooner."""
        self._began_ns = self._save_at_ns = time.perf_counter_ns()

    def _save_and_plan(self, now: int) -> None:
        self.save()
        usual_ns = min(max((now - self._began_ns) // 4, _MIN_SAVE_NS), _MAX_SAVE_NS)
        self._save_at_ns = now + max(usual_ns, _REST_PER_SAVE * (time.perf_counter_ns() - now))

    def _look(self, now: int, weight_ns: int, weight_if_moved_ns: int) -> int:
        """Samples each of the program's threads, and counts those that have been busy since the last look."""
        self.settle_threads()
        stacks = _stacks_by_thread()
        del stacks[thread.get_ident()]
        earlier, self._seen = self._seen, {}
        busy_threads = 0
        for ident, places in stacks.items():
            native_id = self._native_id_of(ident)
            before = earlier.get(ident)
            cpu_ns = _cpu_ns_of(native_id)
            if before is not None and cpu_ns is not None and cpu_ns == before.cpu_ns:
                seen = before
            else:
                seen = _ThreadState(native_id, *_frames_of(places), cpu_ns)
            self._seen[ident] = seen
            has_moved = before is None or seen.frames != before.frames
            waiting: bool | None = None
            if before is None or cpu_ns is None or before.cpu_ns is None:
                # With no clock, a thread that stays at one call may be making it again and again.
                if has_moved or not seen.frames[-1].file.endswith(_WAITING_FILES):
                    busy_threads += 1
            elif seen is before:
                waiting = True
            else:
                busy_threads += 1
                if cpu_ns - before.cpu_ns > weight_ns / 2:
                    waiting = False
            if native_id:
                weight = weight_if_moved_ns if has_moved else weight_ns
                self.add_sample(StackSample(now, weight, native_id, seen.frames, waiting, seen.coroutine))
        self._end_lanes_of_ended_threads(earlier)
        return busy_threads

    def _end_lanes_of_ended_threads(self, earlier: dict[int, _ThreadState]) -> None:
        living = {seen.native_id for seen in self._seen.values()} | {self._creator[1]}
        # A lane that is new may be that of a thread which began just after the look.
        known = {seen.native_id for seen in earlier.values()} if len(self._threads) < _MAX_LANES else self._threads
        for native_id in filter(None, set(known) - living):
            self.end_thread(native_id)

    def _native_id_of(self, ident: int) -> int | None:
        """None for a thread that `threading` does not know."""
        if ident == self._creator[0]:
            return self._creator[1]
        threads = getattr(sys.modules.get("threading"), "_active", {})
        # In one call into C, so as never to hold the program's Thread.
        return next(map(getattr, map(threads.get, [ident]), ["_native_id"], [None]))


def _stacks_by_thread() -> dict[int, list[tuple[tuple[CodeType, int], int, bool]]]:
    """For each frame, innermost first: its code and offset, its id, and whether it is marked.

    A frame that returned while we held it would keep its variables, and their finalizers would run here. So all is read
    in one call into C, which the other threads cannot come between.
    """
    idents = starmap(_current_frames, [()])
    readings: list[Iterator[Any]] = [chain.from_iterable(idents), _each_frame(_PLACE_OF), _each_frame(id)]
    readings.append(_each_frame(attrgetter("f_trace"), partial(is_not, None)))
    # Popped, so that each is freed in that call too.
    threads, places, ids, marks = map(list, map(readings.pop, (0, 0, 0, 0)))
    return {ident: list(zip(places[at], ids[at], marks[at], strict=True)) for at, ident in enumerate(threads)}


def _each_frame(*reads: Callable[[Any], Any]) -> Iterator[list[Any]]:
    """A list for each thread of what `reads`, in turn, make of its frames. Nothing is read until this is iterated."""
    innermost = chain.from_iterable(map(dict.values, starmap(_current_frames, [()])))
    frame_then_names = map(chain, zip(innermost), repeat(repeat("f_back")))
    stacks: Iterator[Any] = map(takewhile, repeat(bool), map(accumulate, frame_then_names, repeat(getattr)))
    for read in reads:
        stacks = map(map, repeat(read), stacks)
    return map(list, stacks)


def _frames_of(places: list[tuple[tuple[CodeType, int], int, bool]]) -> tuple[Frames, int]:
    """The stack, and the id of the frame of its outermost coroutine."""
    coroutine = next((frame_id for (code, _), frame_id, _ in reversed(places) if code.co_flags & CO_COROUTINE), 0)
    del places[_INNER_FRAMES:-_OUTER_FRAMES]
    return tuple([frame_at(code, offset, is_marked) for (code, offset), _, is_marked in reversed(places)]), coroutine


def _cpu_ns_of(native_id: int | None) -> int | None:
    """Linux numbers a thread's clock after its id. `pthread_getcpuclockid` can crash on a thread that has ended."""
    if not native_id or sys.platform != "linux":
        return None
    try:
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError:
        return None


def _switch_interval_is(seconds: float) -> bool:
    return abs(getswitchinterval() - seconds) < 1.5e-6  # it is kept in whole microseconds


def _restore_switch_interval() -> None:
    if _switch_interval_is(_SHORT_SWITCH_S):  # any other is the program's
        setswitchinterval(_DEFAULT_SWITCH_S)
