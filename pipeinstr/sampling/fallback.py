"""The sampler for where the native one cannot run: a Python thread that reads `sys._current_frames()`.

It needs the GIL, so left alone it would see only the places that release it. A short switch interval gets it the GIL
anywhere, but also changes how the program's own threads share it: a model beside a busy thread can run 20 times as
fast. So it gives up as soon as two threads of the program are busy together.
"""

from __future__ import annotations

import gc
import operator
import os
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from types import CodeType, FrameType

from pipeinstr.launch import background
from pipeinstr.sampling.frames import CO_COROUTINE, Frame, Sample, Stack, frame_at, key_coroutines_by_frame
from pipeinstr.stderr import warn_of_fault
from pipeinstr.unpatched import thread, time

_INTERVAL_NS = 5_000_000  # each look stops the program, so they are rarer than the native sampler's
_REST_PER_WORK = 50
_STALL_NS = 20_000_000
_DEFAULT_SWITCH_S, _SHORT_SWITCH_S = 0.005, 0.00005
_STOP_WAIT_S = 2
_MAX_SAMPLES, _MAX_STACKS = 100_000, 20_000
_INNER_FRAMES, _OUTER_FRAMES = 16, 176
# Each look at which two threads were busy adds 1 to a score that fades. The limit is reached by five such looks in a
# row, or one in five for long, but not by a thread that starts, ends or polls now and then.
_FADING, _COMPETITION_LIMIT = 0.95, 4
_WAITING_FILES = ("threading.py", "thread.py", "queue.py", "selectors.py", "socket.py")

_COMPETING = "several threads compete for the GIL, which the fallback sampler would disturb"
_SET_BY_PROGRAM = "the program sets its own switch interval, which the fallback sampler needs to control"


@dataclass(slots=True)
class _Seen:
    """A thread at one look."""

    stack: Stack | None  # None for pipeinstr's own
    coroutine: int
    cpu_ns: int | None


class ThreadSampler:
    """Sees the program about every 5 ms, for as long as only one of its threads is busy at a time."""

    method = "thread"

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._pid = os.getpid()
        self._samples: deque[Sample] = deque(maxlen=_MAX_SAMPLES)
        self._stacks: dict[tuple[Frame, ...], Stack] = {}
        self._seen: dict[int, _Seen] = {}  # by Python's id of the thread
        self._creator = (thread.get_ident(), thread.get_native_id())
        self._competition = 0.0
        self._has_given_up = False
        self._locks: tuple[thread.LockType, thread.LockType] | None = None  # to wake the thread, and to wait for it
        self._native_id: int | None = None
        key_coroutines_by_frame(True)
        self._paused_for_forks = background.PausedForForks(self._start_thread, self._end_thread)

    def drain(self) -> list[Sample]:
        return [self._samples.popleft() for _ in range(len(self._samples))] if self._pid == os.getpid() else []

    def slow_down(self) -> None:
        """It is that slow already."""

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
        sys.setswitchinterval(_SHORT_SWITCH_S)
        try:
            thread.start_new_thread(self._loop, locks)
        except RuntimeError:  # the system has no threads left, or Python is shutting down
            self._locks = None
            _restore_switch_interval()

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

    def _loop(self, wake: thread.LockType, ended: thread.LockType) -> None:
        self._native_id = thread.get_native_id()
        try:
            self._sample_until_woken(wake)
        except Exception as error:
            self._has_given_up = True
            warn_of_fault("sampling", error)
        finally:
            _restore_switch_interval()
            ended.release()

    def _sample_until_woken(self, wake: thread.LockType) -> None:
        interval_ns, usual_cost_ns = _INTERVAL_NS, 0
        looked_ns, process_ns = time.perf_counter_ns(), time.process_time_ns()
        jitter = looked_ns % 2**32  # `random` is slow to import, and its state is the program's
        while not self._has_given_up and not wake.acquire(timeout=interval_ns * (0.5 + jitter / 2**32) / 1e9):
            now = time.perf_counter_ns()
            weight_ns = now - looked_ns
            # A late look may have waited for a long call that held the GIL, and is then still at that call. If the
            # process was stopped instead, it has used no CPU.
            earlier_process_ns, process_ns = process_ns, time.process_time_ns()
            has_stalled = weight_ns > _STALL_NS + 2 * interval_ns
            busy_ns = min(max(process_ns - earlier_process_ns, interval_ns), weight_ns) if has_stalled else weight_ns
            busy_threads = self._look(now, weight_ns, busy_ns)
            self._competition = self._competition * _FADING + (busy_threads > 1)
            if not _switch_interval_is(_SHORT_SWITCH_S):
                self._give_up(_SET_BY_PROGRAM)
            elif self._competition > _COMPETITION_LIMIT:
                self._give_up(_COMPETING)
            looked_ns, jitter = now, (jitter * 69069 + 1) % 2**32
            usual_cost_ns += (min(time.perf_counter_ns() - now, 2 * usual_cost_ns + 100_000) - usual_cost_ns) // 16
            interval_ns = max(_INTERVAL_NS, _REST_PER_WORK * usual_cost_ns)

    def _look(self, now: int, weight_ns: int, weight_if_moved_ns: int) -> int:
        """Samples each of the program's threads, and counts those that have been busy since the last look."""
        frames, earlier, self._seen, busy_threads = _current_frames(), self._seen, {}, 0
        del frames[thread.get_ident()]
        while frames:
            ident, innermost = frames.popitem()
            native_id, before = self._native_id_of(ident), earlier.get(ident)
            cpu_ns = _cpu_ns_of(native_id)
            if before is not None and cpu_ns is not None and cpu_ns == before.cpu_ns:
                seen = before
            else:
                places, coroutine = _places_of(innermost)
                del innermost  # a frame that returned while we held it would keep its variables
                seen = _Seen(self._stack_of(places), coroutine, cpu_ns)
            self._seen[ident] = seen
            if seen.stack is None:
                continue
            has_moved = before is None or seen.stack is not before.stack
            waiting: bool | None = None
            if before is not None and cpu_ns is not None and before.cpu_ns is not None:
                waiting = True if seen is before else False if cpu_ns - before.cpu_ns > weight_ns / 2 else None
                busy_threads += seen is not before
            else:  # with no clock, a thread that stays at one call may be making it again and again
                busy_threads += has_moved or not seen.stack.frames[-1].file.endswith(_WAITING_FILES)
            if native_id:
                weight = weight_if_moved_ns if has_moved else weight_ns
                self._samples.append(Sample(now, weight, native_id, seen.stack, waiting, seen.coroutine))
        return busy_threads

    def _native_id_of(self, ident: int) -> int | None:
        """None for a thread that `threading` does not know."""
        if ident == self._creator[0]:
            return self._creator[1]
        return getattr(getattr(sys.modules.get("threading"), "_active", {}).get(ident), "native_id", None)

    def _stack_of(self, places: list[tuple[CodeType, int]]) -> Stack | None:
        if places[-1][0] is background._Scheduler._loop.__code__:
            return None
        del places[_INNER_FRAMES:-_OUTER_FRAMES]
        frames = tuple([frame_at(code, offset) for code, offset in reversed(places)])
        stack = self._stacks.get(frames)
        if stack is None:
            if len(self._stacks) >= _MAX_STACKS:
                self._stacks.clear()
            stack = self._stacks[frames] = Stack(frames)
        return stack


def _places_of(frame: FrameType | None) -> tuple[list[tuple[CodeType, int]], int]:
    """Each frame's code and offset, innermost first, and the outermost coroutine. The thread may soon move on."""
    places, coroutine = [], 0
    while frame is not None:
        code = frame.f_code
        places.append((code, frame.f_lasti))
        if code.co_flags & CO_COROUTINE:
            coroutine = id(frame)
        frame = frame.f_back
    return places, coroutine


def _current_frames() -> dict[int, FrameType]:
    if sys.version_info >= (3, 11) and sys.version_info < (3, 12):
        # Here a garbage collection can start while the call holds the lock on the list of threads, and deadlock. The
        # steps that hold it off run from C in one go, so that the program cannot see or change the setting meanwhile.
        steps = {True: (gc.disable, sys._current_frames, gc.enable), False: (int, sys._current_frames)}
        chosen = chain.from_iterable(map(steps.__getitem__, map(operator.call, [gc.isenabled])))
        return list(map(operator.call, chosen))[1]  # type: ignore[return-value, arg-type, unused-ignore]
    return sys._current_frames()


def _cpu_ns_of(native_id: int | None) -> int | None:
    """Linux numbers a thread's clock after its id. `pthread_getcpuclockid` can crash on a thread that has ended."""
    if not native_id or sys.platform != "linux":
        return None
    try:
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError:
        return None


def _switch_interval_is(seconds: float) -> bool:
    return abs(sys.getswitchinterval() - seconds) < 1.5e-6  # it is kept in whole microseconds


def _restore_switch_interval() -> None:
    if _switch_interval_is(_SHORT_SWITCH_S):  # any other is the program's
        sys.setswitchinterval(_DEFAULT_SWITCH_S)
