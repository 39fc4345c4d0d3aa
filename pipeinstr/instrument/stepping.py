"""Times each step of a generator or iterator, sync or async."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from types import AsyncGeneratorType
from typing import TYPE_CHECKING, Any

from pipeinstr.record.native import native, share
from pipeinstr.record.slices import Stream
from pipeinstr.record.span import Span


class _StepperBase:
    __slots__ = ("iterator", "stream")

    def __next__(self: Any) -> Any:
        return self._step(next, self.iterator)


if native is not None and not TYPE_CHECKING:
    _StepperBase = native.Stepper


class Stepper(_StepperBase):
    """Drives an iterator, and times each step."""

    __slots__ = ()

    def __init__(self, stream: Stream, iterator: Any) -> None:
        self.stream = stream
        self.iterator = iterator

    def __iter__(self) -> Stepper:
        return self

    def send(self, value: Any) -> Any:
        return self._step(self.iterator.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self.iterator.throw, *error)

    def close(self) -> Any:
        return self._step(self.iterator.close, yields=False)

    def _step(self, method: Callable[..., Any], *args: Any, yields: bool = True) -> Any:
        stream = self.stream
        span = stream.resume()
        if span is None:
            return method(*args)
        try:
            item = method(*args)
        except BaseException as error:
            _finish_step(stream, span, type(error))
            raise
        stream.suspend(span, yields)
        return item


def _finish_step(stream: Stream, span: Span, raised: type[BaseException] | None) -> None:
    stream.suspend(span, raised is None, raised is not None and not issubclass(raised, StopIteration | GeneratorExit))


share(step=lambda stepper: stepper._step(next, stepper.iterator), finish_step=_finish_step)


async def await_step(stream: Stream, step: Awaitable[Any], yields: bool = True) -> Any:
    span = stream.resume()
    if span is None:
        return await step
    try:
        item = await step
    except BaseException as error:
        stream.suspend(span, False, not isinstance(error, StopAsyncIteration | GeneratorExit))
        raise
    stream.suspend(span, yields)
    return item


def first_async_step(generator: AsyncGeneratorType[Any, Any]) -> Awaitable[Any]:
    """Start `generator` unseen by the event loop, which would otherwise race its wrapper to close it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
