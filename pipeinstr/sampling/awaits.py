"""Where a coroutine that is not running waits. The twin is _sampler_await.h.

The fallback sampler asks from its own thread, while the event loop goes on. So each question is one call into C, which
no other thread can come between, and its answer is never a frame or an object of the program's: the last reference to
such a thing could end up here, and its finalizer would run on our thread.
"""

from __future__ import annotations

import gc
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import filterfalse
from operator import attrgetter
from types import AsyncGeneratorType, CoroutineType, GeneratorType, NoneType
from typing import Any, NamedTuple

from pipeinstr.model.frames import Frames
from pipeinstr.sampling.frames import frame_at


class _AwaitableGetters(NamedTuple):
    place: Callable[[Any], Any]
    is_running: Callable[[Any], Any]  # asking a running coroutine what it awaits can crash Python
    awaited: Callable[[Any], Any]


def _getters(prefix: str, running: str, awaited: str) -> _AwaitableGetters:
    return _AwaitableGetters(
        attrgetter(f"{prefix}_code", f"{prefix}_frame.f_lasti"), attrgetter(running), attrgetter(awaited)
    )


async def _nothing() -> AsyncIterator[None]:
    yield


def _step_type() -> type:
    step: Any = anext(_nothing())
    step.close()
    return type(step)


_GETTERS = {
    CoroutineType: _getters("cr", "cr_running", "cr_await"),
    GeneratorType: _getters("gi", "gi_running", "gi_yieldfrom"),
    # `ag_running` is true during an await too, but only a frame that runs has a caller.
    AsyncGeneratorType: _getters("ag", "ag_frame.f_back", "ag_await"),
}
_STEP = _step_type()


def awaiting_frames(awaitable: Any) -> Frames:
    """Nothing if the coroutine is running, has not begun or has ended."""
    frames = []
    try:
        awaitable = _stepped_by(awaitable)
        if type(awaitable) not in _GETTERS or _type_awaited_by(awaitable) is NoneType:
            return ()
        while type(awaitable) in _GETTERS:
            frames.append(frame_at(*_GETTERS[type(awaitable)].place(awaitable)))
            awaitable = _stepped_by(_next_in_chain(awaitable))
    except AttributeError:  # it has just ended, and has no frame
        return ()
    return tuple(frames)


def _awaited_by(awaitable: Any) -> Iterator[Any]:
    """Gives what it awaits, or nothing if it is running. It is asked only when this is iterated."""
    getters = _GETTERS[type(awaitable)]
    return map(getters.awaited, filterfalse(getters.is_running, (awaitable,)))


def _type_awaited_by(awaitable: Any) -> type:
    return next(map(type, _awaited_by(awaitable)), NoneType)


def _next_in_chain(awaitable: Any) -> Any:
    """What it awaits, if that is of a kind which we can look into."""
    kind = _type_awaited_by(awaitable)
    if kind not in _GETTERS and kind is not _STEP:
        return None
    return next(filter(partial(type.__instancecheck__, kind), _awaited_by(awaitable)), None)


def _stepped_by(awaitable: Any) -> Any:
    """The step of an async generator has no attribute that leads to the generator."""
    return gc.get_referents(awaitable)[0] if type(awaitable) is _STEP else awaitable
