"""Timed stand-ins for lazy results, and which of them feed which."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from pipeinstr.instrument.proxy import Proxy, is_proxy
from pipeinstr.instrument.stepping import Stepper, await_step
from pipeinstr.record.hot import Site, leave
from pipeinstr.record.slices import Stream
from pipeinstr.record.span import Span

_WRAPPERS_FILE = os.path.join(os.path.dirname(__file__), "wrappers.py")


class _StreamProxy(Proxy):
    """Stands in for an iterator that already exists.

    A wrapping generator would not do: it could not take `send` first, and dropping it would close the original.
    """

    def __init__(self, wrapped: Any, stream: Stream) -> None:
        self._self_stream = stream


class TimedIterable(_StreamProxy):
    """Each pass over it is a call."""

    def __iter__(self) -> Any:
        iterator = iter(self.__wrapped__)
        if iterator is not self.__wrapped__:
            return watch(stream_for(self._self_stream.site, (), {}), iterator)
        if self._self_stream.call.finished and not inspect.isgenerator(iterator):  # it may have rewound itself
            self._self_stream = stream_for(self._self_stream.site, (), {})
        return self


class TimedIterator(TimedIterable):
    def __next__(self) -> Any:
        return self._self_stepper().__next__()

    def _self_stepper(self) -> Stepper:
        return Stepper(self._self_stream, self.__wrapped__)


class TimedGenerator(TimedIterator):
    def send(self, value: Any) -> Any:
        return self._self_stepper().send(value)

    def throw(self, *error: Any) -> Any:
        return self._self_stepper().throw(*error)

    def close(self) -> Any:
        return self._self_stepper().close()


class TimedAsyncIterator(_StreamProxy):
    def __aiter__(self) -> Any:
        iterator = aiter(self.__wrapped__)
        return self if iterator is self.__wrapped__ else watch(stream_for(self._self_stream.site, (), {}), iterator)

    async def __anext__(self) -> Any:
        return await await_step(self._self_stream, self.__wrapped__.__anext__())


class TimedAsyncGenerator(TimedAsyncIterator):
    async def asend(self, value: Any) -> Any:
        return await await_step(self._self_stream, self.__wrapped__.asend(value))

    async def athrow(self, *error: Any) -> Any:
        return await await_step(self._self_stream, self.__wrapped__.athrow(*error))

    async def aclose(self) -> Any:
        return await await_step(self._self_stream, self.__wrapped__.aclose(), yields=False)


# Results whose work is still to come when the function returns.
LAZY_TYPES: set[type] = {GeneratorType, AsyncGeneratorType, CoroutineType}


def _is_stream(value: object) -> bool:
    return type(value) in (GeneratorType, AsyncGeneratorType) or is_proxy(value, _StreamProxy)


def stream_for(site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], creation: Span | None = None) -> Stream:
    stream = Stream(site, args, kwargs, creation)
    stream.call.is_stream = True
    feeders = list(_streams_among((*args, *kwargs.values())))
    if feeders:
        stream.call.is_being_fed = lambda directly: any(_is_feeding(feeder, directly) for feeder in feeders)
    return stream


def arguments_of(iterator: Any) -> tuple[Any, ...]:
    """What a generator that already exists was given, to tell which others feed it."""
    frame = getattr(iterator, "gi_frame", None) or getattr(iterator, "ag_frame", None)
    if frame is None:
        return ()
    names, starred, _, values = inspect.getargvalues(frame)
    return tuple(values.get(name) for name in (*names, starred or ""))


def watch(stream: Stream, iterator: Any) -> Any:
    """A stand-in for `iterator` whose steps are timed."""
    kind: type[_StreamProxy] = TimedIterable
    if hasattr(iterator, "__next__"):
        kind = TimedGenerator if hasattr(iterator, "send") else TimedIterator
    elif hasattr(iterator, "__anext__"):
        kind = TimedAsyncGenerator if hasattr(iterator, "asend") else TimedAsyncIterator
    proxy = kind(iterator, stream)
    if iterator.__class__ in LAZY_TYPES:
        LAZY_TYPES.add(type(proxy))
    return proxy


def adopt(site: Site, creation: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """End the span of a function that returned lazy work, and time that work as the rest of the same call."""
    timed: Any
    if any(result is argument for argument in (*args, *kwargs.values())) or (
        is_proxy(result, _StreamProxy) and result._self_stream.site.op is site.op
    ):
        timed = result  # only handed on
    elif type(result) is CoroutineType:
        timed = _await_to_end(Stream(site, args, kwargs, creation), _Unawaited(result))
        timed.__name__, timed.__qualname__ = result.__name__, result.__qualname__
    elif type(result) is GeneratorType and result.gi_code.co_flags & inspect.CO_ITERABLE_COROUTINE:
        timed = result  # `await` accepts only the real thing
    else:
        timed = watch(stream_for(site, args, kwargs, creation), result)
    leave(site.recorder, creation)
    return timed


class _Unawaited:
    """Closes a coroutine whose wrapper was cancelled before it began, which would otherwise warn."""

    def __init__(self, coroutine: CoroutineType[Any, Any, Any]) -> None:
        self.coroutine = coroutine

    def __del__(self) -> None:
        if sys.getrefcount(self.coroutine) <= 2:  # nobody else can await it
            self.coroutine.close()


async def _await_to_end(stream: Stream, unawaited: _Unawaited) -> Any:
    return await await_step(stream, unawaited.coroutine, yields=False)


def _streams_among(arguments: Iterable[Any]) -> Iterable[Any]:
    for argument in arguments:
        if _is_stream(argument):
            yield argument
        elif type(argument) in (list, tuple) and argument and _is_stream(argument[0]):
            yield from (element for element in argument if _is_stream(element))


def _is_feeding(feeder: Any, directly: bool) -> bool:
    """Whether the generator about to resume is `feeder`, or is drawn on by an untimed `feeder` with nothing between."""
    if is_proxy(feeder, _StreamProxy):
        return bool(feeder._self_stream.is_resuming)
    if type(feeder) is GeneratorType:
        running, code = feeder.gi_running, feeder.gi_code
    else:
        running, code = feeder.ag_running, feeder.ag_code
    return running and (directly or code.co_filename == _WRAPPERS_FILE)
