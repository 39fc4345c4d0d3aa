"""Timing wrappers: a real function of the same kind as its target.

A closure, unlike a proxy, can be pickled and compiled by torch. Each wrapper runs in its target's globals, where
TorchScript and annotation readers look names up. So wrappers use closure variables only, builtins included.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from types import FunctionType
from typing import Any

from pipeinstr.instrument import compile_guard, iterators, stepping
from pipeinstr.record import hot, slices
from pipeinstr.record.hot import Site

Function = Callable[..., Any]


def timed_function(site: Site, target: Function) -> Function:
    if is_kind(inspect.isgeneratorfunction, target):
        wrapper = _generator_wrapper(site, target)
    elif is_kind(inspect.isasyncgenfunction, target):
        wrapper = async_generator_wrapper(site, target)
    elif is_kind(inspect.iscoroutinefunction, target):
        wrapper = _coroutine_wrapper(site, target)
    else:
        wrapper = _plain_wrapper(site, target)
    return disguise(wrapper, target)


def is_plain(function: Function) -> bool:
    return not any(
        test(function)
        for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.iscoroutinefunction)
    )


def is_kind(test: Callable[[object], bool], target: Function) -> bool:
    return test(target) or (not inspect.isroutine(target) and test(type(target).__call__))


def disguise(wrapper: Function, target: Function) -> Function:
    """`wrapper` with the name, signature and globals of `target`."""
    code = wrapper.__code__
    awaitable = getattr(target, "__code__", code).co_flags & inspect.CO_ITERABLE_COROUTINE
    # Its own code object, because dynamo gives up on one that it has compiled eight times.
    code = code.replace(co_name=getattr(target, "__name__", code.co_name), co_flags=code.co_flags | awaitable)
    namespace = target.__globals__ if isinstance(target, FunctionType) else wrapper.__globals__
    disguised: Any = FunctionType(code, namespace, None, None, wrapper.__closure__)
    if inspect.isroutine(target):
        functools.update_wrapper(disguised, target)
        _pin_signature(disguised, target)
    disguised.__wrapped__ = target
    disguised.__prepare_scriptable__ = functools.partial(_scriptable, target)
    return disguised  # type: ignore[no-any-return]


def inherited_method(cls: Any, name: str = "__call__") -> Function:
    """A method that looks the next one up each time: mixins come between, and torch.fx swaps it while tracing."""
    parent_of, get = super, getattr

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return get(parent_of(cls, self), name)(*args, **kwargs)

    return disguise(call, getattr(cls, name))


def _pin_signature(wrapper: Any, target: Function) -> None:
    """For getfullargspec, which ignores `__wrapped__`. But a pinned signature's string annotations stay strings."""
    with suppress(Exception):
        if not any(isinstance(annotation, str) for annotation in target.__annotations__.values()):
            wrapper.__signature__ = inspect.signature(target)


def _scriptable(target: Function) -> Function:
    return target.__prepare_scriptable__() if hasattr(target, "__prepare_scriptable__") else target


def _plain_wrapper(site: Site, target: Function) -> Function:
    recorder, token, name = site.recorder, site.recorder.token, site.op.name
    guard, enter, leave, fail = compile_guard, hot.enter, hot.leave, hot.fail
    type_of, lazy_types, adopt, any_error = type, iterators.LAZY_TYPES, iterators.adopt, BaseException

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if guard.is_compiling():
            guard.report_traced(token, name)
            return target(*args, **kwargs)
        span = enter(site, args, kwargs)
        if span is None:
            return target(*args, **kwargs)
        try:
            result = target(*args, **kwargs) if kwargs else target(*args)  # saves copying an empty dict
        except any_error:
            fail(recorder, span)
            raise
        if type_of(result) in lazy_types:
            return adopt(site, span, result, args, kwargs)
        leave(recorder, span)
        return result

    return wrapper


def _coroutine_wrapper(site: Site, target: Function) -> Function:
    recorder, enter, leave = site.recorder, hot.enter, slices.leave_anywhere
    closed, any_error, check_recursion = GeneratorExit, BaseException, slices.note_if_outlived

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = enter(site, args, kwargs)
        if span is None:
            outer = recorder.current.get()
            result = await target(*args, **kwargs)
            check_recursion(site, outer)
            return result
        failed = False
        try:
            return await target(*args, **kwargs)
        except closed:
            raise
        except any_error:
            failed = True
            raise
        finally:
            leave(recorder, span, failed)

    return wrapper


def _generator_wrapper(site: Site, target: Function) -> Function:
    token, name = site.recorder.token, site.op.name
    guard, stepper, stream_for = compile_guard, stepping.Stepper, iterators.stream_for

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = target(*args, **kwargs)
        if guard.is_tracing():
            guard.report_traced(token, name)
        else:
            steps = stepper(stream_for(site, args, kwargs), steps)
        del args, kwargs  # the target decides how long its arguments live
        return (yield from steps)

    return wrapper


def async_generator_wrapper(site: Site, target: Function, prelude: Function | None = None) -> Function:
    """`prelude` is awaited first, with the arguments: there is no `yield from` to stack another wrapper with."""
    stream_for, step, start = iterators.stream_for, stepping.await_step, stepping.first_async_step
    exhausted, closed, any_error = StopAsyncIteration, GeneratorExit, BaseException

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        if prelude is not None:
            await prelude(args, kwargs)
        inner = target(*args, **kwargs)
        stream = stream_for(site, args, kwargs)
        del args, kwargs
        pending = start(inner)
        while True:
            try:
                item = [await step(stream, pending)]
            except exhausted:
                return
            try:
                pending = inner.asend((yield item.pop()))  # popped, so that the item is not kept alive
            except closed:
                await step(stream, inner.aclose(), yields=False)
                raise
            except any_error as error:
                pending = inner.athrow(error)

    return wrapper
