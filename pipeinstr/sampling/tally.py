"""Sums samples by bucket and stack, for the fallback sampler. The native twin is _sampler_tally.h.

A sample belongs to the gap or the call that its thread or task was in, but which gap that is shows only once the next
call comes. So each thread and task has a *lane*: its open samples, and three words that the recorder shares.

| Word     | Written by   | Holds                                                                              |
| answer   | the recorder | The bucket of the first gap or call to end since the sampler set this to NO_ANSWER |
| tail     | the recorder | The bucket for the open samples if nothing more happens                            |
| ended at | the sampler  | For a task that it has found ended, when it last saw that task alive               |

The sums are given as JSON. `frames` lists Frames. `stacks` has two numbers for each stack: the stack above it, and its
last frame. Both count from 1, and stack 0 is empty. `sums` has eight for each sum: its bucket, its stack, whether that
is a coroutine at an await, the samples, their time, the part of it that was waiting, the part where that is known, and
the part of the waiting in which threads that run no Python were at work. Only the native sampler sees those.
`periods` has a list for each period of history.py: its start and length in seconds, then keys and times in turn.
"""

from __future__ import annotations

import json
from array import array
from collections import deque
from itertools import chain
from os import O_CREAT, O_TRUNC, O_WRONLY, close, replace, write
from os import open as open_file  # these are bound now, since a program's mocks must not run on the sampler's thread
from typing import Any, NamedTuple
from weakref import ref

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import thread
from pipeinstr.model.facts import MAIN_START, OTHER_THREADS
from pipeinstr.model.frames import Frame, Frames
from pipeinstr.sampling.awaits import awaiting_frames
from pipeinstr.sampling.history import History

ANSWER, TAIL, ENDED_AT = range(3)
NO_ANSWER = -1
_MAX_STACKS, _MAX_SUMS, _RECENT = 80_000, 100_000, 4096
_TASKS_LOOKED_AT = 20
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Sums = dict[tuple[int, int, int], list[int]]  # three of the numbers are the key, and the next four the value


class StackSample(NamedTuple):
    time_ns: int
    weight_ns: int  # the time up to then that it stands for
    thread: int  # its native id
    frames: Frames
    waiting: bool | None  # whether the thread was blocked, and not merely without a core. None if that is unknown
    coroutine: int  # the id of the frame of the outermost coroutine on the stack, or 0


class Lane:
    def __init__(self, tally: Tally, key: int, coroutine: Any = None) -> None:
        self.words = memoryview(array("q", [NO_ANSWER, OTHER_THREADS, 0]))
        self.open: Sums = {}
        self.coroutine = None if coroutine is None else ref(coroutine)
        self.seen_ns = 0
        self._tally, self._key = tally, key

    def close(self) -> None:
        """Its task has ended."""
        self._tally.end_task(self._key, self)


class Tally:
    """All of a Sampler but its thread. The thread that makes it is taken for the main one."""

    method = "thread"

    def __init__(self) -> None:
        self._lock = thread.RLock()
        self._threads: dict[int, Lane] = {}
        self._tasks: dict[int, Lane] = {}  # in the order in which they are next looked at
        self._is_paused = False
        self._id = ""
        self._history = History()
        self.clear()
        self.thread_lane(thread.get_native_id()).words[TAIL] = MAIN_START

    # What the recorder asks.

    def thread_lane(self, native_id: int) -> Lane:
        return self._threads.get(native_id) or self._threads.setdefault(native_id, Lane(self, native_id))

    def task_lane(self, coroutine: Any) -> Lane:
        frame = getattr(coroutine, "cr_frame", None)
        key = id(frame or coroutine)
        with self._lock:
            if key in self._tasks:  # the address of one that has ended
                self.end_task(key, self._tasks[key])
            lane = self._tasks[key] = Lane(self, key, frame and coroutine)
        return lane

    def end_task(self, key: int, lane: Lane) -> None:
        with self._lock:
            self._settle_for_good(lane)
            if self._tasks.get(key) is lane:
                del self._tasks[key]

    def add_recent(self, start_ns: int, end_ns: int, bucket: int) -> None:
        with self._lock:
            for sample in reversed(list(self._recent)):
                if sample.thread == thread.get_native_id() and sample.time_ns <= end_ns:
                    if sample.time_ns < start_ns:
                        break
                    _add(self._sums, (bucket, self._number(sample.frames), 0), _weight(sample))

    def add_await(self, coroutine: Any, weight_ns: int, bucket: int) -> None:
        with self._lock:
            if not self._is_paused and (frames := awaiting_frames(coroutine)):
                self._add_await(self._sums, bucket, frames, weight_ns)

    def set_epoch(self, epoch_ns: int) -> None:
        self._history.epoch_ns = epoch_ns

    def set_paused(self, is_paused: bool) -> None:
        with self._lock:
            for lane in self._lanes():
                self._settle_for_good(lane)
            self._is_paused = is_paused

    def clear(self) -> None:
        with self._lock:
            self._frames: dict[Frame, int] = {}
            self._stacks: dict[tuple[int, int], int] = {}
            self._sums: Sums = {}
            self._recent: deque[StackSample] = deque(maxlen=_RECENT)
            self._history.clear()
            self.path = b""
            for lane in self._lanes():
                lane.open = {}

    def hurry(self) -> None:
        """Only a sampler has anything to do here."""

    def stacks_seen(self) -> int:
        return len(self._stacks)

    def sums(self) -> bytes:
        with self._lock:
            numbers: list[int] = []
            for lane in self._lanes():
                self._settle(lane)
                for key, weight in lane.open.items():
                    numbers += (lane.words[TAIL], *key[1:], *weight, 0)
            for key, weight in self._sums.items():
                numbers += (*key, *weight, 0)
            stacks = list(chain.from_iterable(self._stacks))
            document = {"id": self._id, "frames": list(self._frames), "stacks": stacks, "sums": numbers}
            return _to_json(document | {"periods": self._history.as_numbers()}).encode()

    def save_to(self, path: bytes, recording_id: str) -> None:
        self.path, self._id = path, recording_id

    def save(self) -> None:
        with self._lock, ignoring(OSError):
            if self.path:
                data, temporary = self.sums(), self.path + b".tmp"
                file = open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC, 0o666)
                try:
                    is_whole = write(file, data) == len(data)
                finally:
                    close(file)
                if is_whole:
                    replace(temporary, self.path)

    def stop(self) -> None:
        """There is no thread here."""

    # What the sampler asks.

    def settle_threads(self) -> None:
        """Call this just before a look, so that the next answers are about that moment."""
        with self._lock:
            for lane in list(self._threads.values()):
                self._settle(lane)

    def end_thread(self, native_id: int) -> None:
        with self._lock:
            if native_id in self._threads:
                self._settle_for_good(self._threads.pop(native_id))

    def add_sample(self, sample: StackSample) -> None:
        """While a task with a lane of its own runs, the thread's sample has no stack."""
        with self._lock:
            if self._is_paused:
                return
            stack = self._number(sample.frames)
            self._history.move_on_to(sample.time_ns)
            self._history.add(stack, False, sample.weight_ns)
            task = self._tasks.get(sample.coroutine)
            if task is not None and not task.words[ENDED_AT]:
                self._settle(task)
                _add(task.open, (0, stack, 0), _weight(sample))
                task.seen_ns = sample.time_ns + sample.weight_ns // 2
                stack = 0
            _add(self.thread_lane(sample.thread).open, (0, stack, 0), _weight(sample))
            self._recent.append(sample)

    def look_at_tasks(self, now: int, elapsed_ns: int) -> None:
        """A thread's stack shows only the task that runs. The others take turns to be looked at."""
        with self._lock:
            keys = [] if self._is_paused else list(self._tasks)[:_TASKS_LOOKED_AT]
            weight_ns = elapsed_ns * len(self._tasks) // max(len(keys), 1)
            for key in keys:
                lane = self._tasks[key] = self._tasks.pop(key)
                if lane.coroutine is None or lane.words[ENDED_AT]:
                    continue
                coroutine = lane.coroutine()
                if coroutine is None:
                    self.end_task(key, lane)
                elif next(map(bool, map(getattr, [coroutine], ["cr_frame"]))):  # without holding the frame
                    self._settle(lane)
                    lane.seen_ns = now
                    if frames := awaiting_frames(coroutine):
                        self._add_await(lane.open, 0, frames, weight_ns)
                else:
                    lane.words[ENDED_AT] = max(lane.seen_ns, 1)

    def _add_await(self, sums: Sums, bucket: int, frames: Frames, weight_ns: int) -> None:
        stack = self._number(frames)
        _add(sums, (bucket, stack, 1), [1, weight_ns, weight_ns, weight_ns])
        self._history.add(stack, True, weight_ns)

    def _lanes(self) -> list[Lane]:
        return [*self._threads.values(), *self._tasks.values()]

    def _settle(self, lane: Lane) -> None:
        """Move its open samples to the bucket that the recorder has answered with, if it has."""
        answer, lane.words[ANSWER] = lane.words[ANSWER], NO_ANSWER
        if answer != NO_ANSWER:
            self._move_open(lane, answer)

    def _settle_for_good(self, lane: Lane) -> None:
        """With no answer, they go to its tail."""
        self._settle(lane)
        self._move_open(lane, lane.words[TAIL])

    def _move_open(self, lane: Lane, bucket: int) -> None:
        moved, lane.open = lane.open, {}
        for (_, stack, is_awaiting), weight in moved.items():
            _add(self._sums, (bucket, stack, is_awaiting), weight)

    def _number(self, frames: Frames) -> int:
        """The stack's number. Past the limit, that of the longest beginning of the stack that has one."""
        number = 0
        for frame in frames:
            if len(self._stacks) < _MAX_STACKS:
                key = number, self._frames.setdefault(frame, len(self._frames) + 1)
                number = self._stacks.setdefault(key, len(self._stacks) + 1)
            elif (key := (number, self._frames.get(frame, 0))) in self._stacks:
                number = self._stacks[key]
            else:
                break
        return number


def _weight(sample: StackSample) -> list[int]:
    """The value of its sum."""
    known_ns = 0 if sample.waiting is None else sample.weight_ns
    return [1, sample.weight_ns, known_ns if sample.waiting else 0, known_ns]


def _add(sums: Sums, key: tuple[int, int, int], weight: list[int]) -> None:
    if key not in sums and len(sums) >= _MAX_SUMS:
        key = key[0], 0, key[2]
    total = sums.setdefault(key, [0, 0, 0, 0])
    for at, amount in enumerate(weight):
        total[at] += amount
