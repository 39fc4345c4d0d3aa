"""What samples say of requests on an event loop: where they await, and what they do while they hold the loop."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterator
from itertools import filterfalse
from operator import attrgetter
from random import Random
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from pipeinstr.instrument.web import event_loop
from pipeinstr.sampling.frames import Frame, Sample, frame_at, frame_of

_LOOKED_AT = 20  # in each drain
_RECENT, _MAX_THREADS = 2000, 100
# Its frame, whether it runs, and what it awaits. `ag_running` is true during an await too, but only a frame that runs
# has a caller.
_GETTERS = {
    CoroutineType: tuple(map(attrgetter, ("cr_frame", "cr_running", "cr_await"))),
    GeneratorType: tuple(map(attrgetter, ("gi_frame", "gi_running", "gi_yieldfrom"))),
    AsyncGeneratorType: tuple(map(attrgetter, ("ag_frame", "ag_frame.f_back", "ag_await"))),
}


class RequestSamples:
    def __init__(self) -> None:
        self._recent: dict[int, deque[Sample]] = {}  # by thread
        self._random = Random()

    def remember(self, sample: Sample) -> None:
        """A hold is known only once it has ended."""
        if sample.thread not in self._recent and len(self._recent) >= _MAX_THREADS:
            del self._recent[next(iter(self._recent))]
        self._recent.setdefault(sample.thread, deque(maxlen=_RECENT)).append(sample)

    def in_holds(self, until_ns: int) -> Iterator[tuple[event_loop.Hold, Sample]]:
        while event_loop.holds and event_loop.holds[0].end_ns <= until_ns:
            hold = event_loop.holds.popleft()
            recent = self._recent.get(hold.thread, ())
            while recent and recent[0].time_ns <= hold.end_ns:
                if (sample := recent.popleft()).time_ns >= hold.start_ns:
                    yield hold, sample

    def awaiting(self, elapsed_ns: int) -> Iterator[tuple[tuple[Frame, ...], int]]:
        """The stacks of some coroutines that wait in their call's own time, and the time that each stands for."""
        waiting = list(event_loop.awaiting.items())
        driver = frame_at(event_loop.drive.__code__, 0)
        for steps, span in self._random.sample(waiting, min(len(waiting), _LOOKED_AT)):
            frames = tuple(awaiting_frames(steps))
            is_innermost = frames and frames[-1].file != driver.file
            if is_innermost and span is not None and span.is_running and not span.running_children():
                yield (driver, *frames), int(elapsed_ns * max(len(waiting) / _LOOKED_AT, 1))


def awaiting_frames(awaitable: Any) -> Iterator[Frame]:
    """Nothing if the coroutine is running or has not begun."""
    awaitable = _stepped_by(awaitable)
    if _awaited_by(awaitable) is None:
        return
    while type(awaitable) in _GETTERS and (frame := _GETTERS[type(awaitable)][0](awaitable)) is not None:
        yield frame_of(frame)
        awaitable = _stepped_by(_awaited_by(awaitable))


def _awaited_by(awaitable: Any) -> Any:
    """Asking a running coroutine what it awaits can crash Python, and its thread may resume it between two bytecodes.

    So the check and the question are one call into C.
    """
    try:
        _, is_running, awaited = _GETTERS[type(awaitable)]
        return next(map(awaited, filterfalse(is_running, (awaitable,))), None)
    except (KeyError, AttributeError):  # it has no frame, or has one no more
        return None


def _stepped_by(awaitable: Any) -> Any:
    """The step of an async generator has no attribute that leads to the generator."""
    is_step = type(awaitable).__name__ in ("async_generator_asend", "async_generator_athrow")
    return gc.get_referents(awaitable)[0] if is_step else awaitable
