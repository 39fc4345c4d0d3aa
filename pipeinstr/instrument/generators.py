"""Times lazy work step by step: generators, iterators and returned coroutines. Also says which of them feed which."""

from __future__ import annotations

import inspect
import io
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any
from weakref import ref

from pipeinstr.common.unpatched import thread
from pipeinstr.instrument.proxy import Proxy, is_proxy
from pipeinstr.instrument.tasks import current_task
from pipeinstr.record import core
from pipeinstr.record.core import Span

_WRAPPERS_FILE = os.path.join(os.path.dirname(__file__), "wrappers.py")


class Stepper(core.Stepper):
    """Drives an iterator, with one span for all its steps. The core does `__next__`."""

    __slots__ = ("__weakref__",) if core.RECORDER == "compiled" else ()

    def __init__(self, span: Span, iterator: Any) -> None:
        self.span = span
        self.iterator = iterator
        span.site.recorder.follow(span, self)

    def __iter__(self) -> Stepper:
        return self

    def send(self, value: Any) -> Any:
        return self.step(self.iterator.send, value)

    def throw(self, *error: Any) -> Any:
        return self.step(self.iterator.throw, *error)

    def close(self) -> Any:
        return self.step(self.iterator.close, yields=False)

    def step(self, method: Callable[..., Any], *args: Any, yields: bool = True) -> Any:
        span, token = self.span, object()
        try:
            try:
                span.resume(token)
                item = method(*args)
                span.suspend(token, yields, None)
            except BaseException as error:
                span.suspend(token, False, error)
                raise
        except BaseException as error:  # in case an interrupt cut the first short, or came before it
            span.suspend(token, False, error)
            raise
        return item

    async def await_step(self, step: Awaitable[Any], yields: bool = True) -> Any:
        span, token = self.span, object()
        if (watch := span.site.recorder.watch_await) is not None:
            step = watch(step)
        if span.feeders is not None:
            span.feeders.task = current_task()
        try:
            try:
                span.resume(token)
                item = await step
                span.suspend(token, yields, None)
            except BaseException as error:
                span.suspend(token, False, error)
                raise
        except BaseException as error:
            span.suspend(token, False, error)
            raise
        return item

    def first_async_step(self) -> Awaitable[Any]:
        """Start the async generator unseen by the event loop, which would otherwise race its wrapper to close it."""
        hooks = sys.get_asyncgen_hooks()
        try:
            sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
            return self.iterator.asend(None)  # type: ignore[no-any-return]
        finally:
            sys.set_asyncgen_hooks(*hooks)


def stream(span: Span, iterator: Any, arguments: Iterable[Any]) -> Stepper:
    """`arguments` are what the generator was given. Those that are generators themselves feed it."""
    span.is_stream = True
    if feeders := [ref(feeder) for feeder in _streams_among(arguments)]:
        span.feeders = _Feeders(feeders)
    return Stepper(span, iterator)


def is_lazy(result: Any, any_iterator: bool = False) -> bool:
    """Whether the work of the function that returned `result` is still to come."""
    kind = result.__class__ if is_proxy(result) else type(result)
    if kind in (GeneratorType, AsyncGeneratorType, CoroutineType):
        return True
    return any_iterator and hasattr(kind, "__next__") and not issubclass(kind, io.IOBase)


def adopt(span: Span, result: Any, arguments: tuple[Any, ...]) -> Any:
    """A stand-in for the lazy result of the running `span`, which times its work as the rest of the same call."""
    is_handed_on = any(result is argument for argument in arguments) or (
        is_proxy(result, _StreamProxy) and result._self_stepper.span.site.op is span.site.op
    )
    # `await` accepts only the real thing.
    if is_handed_on or (type(result) is GeneratorType and result.gi_code.co_flags & inspect.CO_ITERABLE_COROUTINE):
        return result
    span.goes_on = True
    if type(result) is not CoroutineType:
        return watch(stream(span, result, arguments))
    timed: Any = _await_to_end(Stepper(span, None), Unawaited(result))
    timed.__name__, timed.__qualname__ = result.__name__, result.__qualname__
    return timed


def watch(stepper: Stepper) -> Any:
    """A stand-in for the stepper's iterator."""
    iterator = stepper.iterator
    kind: type[_StreamProxy] = TimedIterable
    if hasattr(iterator, "__next__"):
        kind = TimedGenerator if hasattr(iterator, "send") else TimedIterator
    elif hasattr(iterator, "__anext__"):
        kind = TimedAsyncGenerator if hasattr(iterator, "asend") else TimedAsyncIterator
    return kind(iterator, stepper)


def arguments_of(iterator: Any) -> tuple[Any, ...]:
    """What a generator that already exists was given."""
    frame = getattr(iterator, "gi_frame", None) or getattr(iterator, "ag_frame", None)
    if frame is None:
        return ()
    names, starred, _, values = inspect.getargvalues(frame)
    return tuple(values.get(name) for name in (*names, starred or ""))


class _StreamProxy(Proxy):
    """Stands in for an iterator that already exists.

    A wrapping generator would not do: it could not take `send` first, and dropping it would close the original.
    """

    def __init__(self, wrapped: Any, stepper: Stepper) -> None:
        self._self_stepper = stepper

    def _self_new_call(self, iterator: Any) -> Stepper:
        return stream(self._self_stepper.span.site.new_span(), iterator, ())


class TimedIterable(_StreamProxy):
    """Each pass over it is a call."""

    def __iter__(self) -> Any:
        iterator = iter(self.__wrapped__)
        if iterator is not self.__wrapped__:
            return watch(self._self_new_call(iterator))
        if self._self_stepper.span.has_ended and not inspect.isgenerator(iterator):  # it may have rewound itself
            self._self_stepper = self._self_new_call(iterator)
        return self


class TimedIterator(TimedIterable):
    def __next__(self) -> Any:
        return next(self._self_stepper)


class TimedGenerator(TimedIterator):
    def send(self, value: Any) -> Any:
        return self._self_stepper.send(value)

    def throw(self, *error: Any) -> Any:
        return self._self_stepper.throw(*error)

    def close(self) -> Any:
        return self._self_stepper.close()


class TimedAsyncIterator(_StreamProxy):
    def __aiter__(self) -> Any:
        iterator = aiter(self.__wrapped__)
        return self if iterator is self.__wrapped__ else watch(self._self_new_call(iterator))

    async def __anext__(self) -> Any:
        return await self._self_stepper.await_step(self.__wrapped__.__anext__())


class TimedAsyncGenerator(TimedAsyncIterator):
    async def asend(self, value: Any) -> Any:
        return await self._self_stepper.await_step(self.__wrapped__.asend(value))

    async def athrow(self, *error: Any) -> Any:
        return await self._self_stepper.await_step(self.__wrapped__.athrow(*error))

    async def aclose(self) -> Any:
        return await self._self_stepper.await_step(self.__wrapped__.aclose(), yields=False)


class Unawaited:
    """Closes a coroutine whose wrapper was cancelled before it began, which would otherwise warn."""

    def __init__(self, coroutine: CoroutineType[Any, Any, Any]) -> None:
        self.coroutine = coroutine

    def __del__(self) -> None:
        if sys.getrefcount(self.coroutine) <= 2:  # nobody else can await it
            self.coroutine.close()


async def _await_to_end(stepper: Stepper, unawaited: Unawaited) -> Any:
    return await stepper.await_step(unawaited.coroutine, yields=False)


class _Feeders:
    """The generators that a timed generator was given. It does not keep them alive."""

    def __init__(self, feeders: list[ref[Any]]) -> None:
        self._feeders = feeders
        self.task: object = None  # that is resuming the consumer, if it is async

    def is_drawing_on(self, span: Span, consumer: Span, directly: bool) -> bool:
        """Whether `span`, which is about to resume, is one of them or is drawn on by an untimed one."""
        # From another thread or task, the consumer is not waiting for it and cannot be paused.
        if consumer.thread != thread.get_ident() or (self.task is not None and self.task is not current_task()):
            return False
        return span.feeds is consumer or any(_is_resuming(feeder(), span, directly) for feeder in self._feeders)


def _is_resuming(feeder: Any, span: Span, directly: bool) -> bool:
    if feeder is None:
        return False
    if is_proxy(feeder):
        return feeder._self_stepper.span is span
    if type(feeder) is GeneratorType:
        running, code = feeder.gi_running, feeder.gi_code
    else:
        running, code = feeder.ag_running, feeder.ag_code
    return bool(running and (directly or code.co_filename == _WRAPPERS_FILE))


def _streams_among(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if _is_stream(argument):
            yield argument
        elif type(argument) in (list, tuple) and argument and _is_stream(argument[0]):
            yield from filter(_is_stream, argument)


def _is_stream(value: object) -> bool:
    return type(value) in (GeneratorType, AsyncGeneratorType) or is_proxy(value, _StreamProxy)
