"""Timing wrappers: a real function of the same kind as its target.

A closure, unlike a proxy, can be pickled and compiled by torch. Each wrapper runs in its target's globals, where
TorchScript and annotation readers look names up. So wrappers use closure variables only, builtins included.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from types import FunctionType
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.instrument import compile_guard
from pipeinstr.instrument.portable import portable_method
from pipeinstr.instrument.sites import Site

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
    disguised.__prepare_scriptable__ = lambda: getattr(target, "__prepare_scriptable__", lambda: target)()
    return disguised  # type: ignore[no-any-return]


def inherited_method(cls: Any, name: str = "__call__") -> Function:
    """A method that looks the next one up each time: mixins come between, and torch.fx swaps it while tracing."""
    parent_of, get = super, getattr

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return get(parent_of(cls, self), name)(*args, **kwargs)

    return disguise(call, getattr(cls, name))


def as_method(descriptor: Any) -> Function:
    """A function that calls what `descriptor` gives for its first argument."""
    type_of, is_descriptor = type, hasattr(descriptor, "__get__")

    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (descriptor.__get__(self, type_of(self)) if is_descriptor else descriptor)(*args, **kwargs)

    return __call__


def _pin_signature(wrapper: Any, target: Function) -> None:
    """For getfullargspec, which ignores `__wrapped__`. But a pinned signature's string annotations stay strings."""
    with ignoring(Exception):
        if not any(isinstance(annotation, str) for annotation in target.__annotations__.values()):
            wrapper.__dict__ = _AttributesWithSignature(vars(wrapper), __signature__=inspect.signature(target))


class _AttributesWithSignature(dict[str, Any]):
    """`functools.wraps` copies a function's attributes. The copy for a bound method must not get a `self` from here."""

    def keys(self) -> list[str]:  # type: ignore[override]
        return [name for name in super().keys() if name != "__signature__"]  # noqa: SIM118

    def __iter__(self) -> Iterator[str]:  # without this, `dict.update` would not ask for the keys
        return iter(self.keys())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def _plain_wrapper(site: Site, target: Function) -> Function:
    guard, token, name, any_error = compile_guard.guard, site.recorder.token, site.op.name, BaseException
    enter, leave, end = site.enter, site.leave, site.end
    if site.options.target is not None:
        enter, leave, end = map(portable_method, (enter, leave, end))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if guard.can_compile and guard.is_compiling():
            guard.report_traced(token, name)
            return target(*args, **kwargs)
        # An interrupt may come at any point from here on, so all of it is inside the `try`.
        span = None
        try:
            try:
                span = enter(args, kwargs)
                if span is not None:
                    # Passing no keywords saves copying an empty dict.
                    return leave(span, target(*args, **kwargs) if kwargs else target(*args), args, kwargs)
            except any_error as error:
                end(span, kwargs, error)
                raise
        except any_error as error:  # in case an interrupt cut the first short, or came before it
            end(span, kwargs, error)
            raise
        return target(*args, **kwargs) if kwargs else target(*args)

    return wrapper


def _coroutine_wrapper(site: Site, target: Function) -> Function:
    any_error = BaseException

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = None
        try:
            try:
                span = site.enter(args, kwargs)
                outer = site.current_span() if span is None else None
                result = await target(*args, **kwargs)
                if span is None:
                    site.note_if_outlived(outer)
                else:
                    site.end(span, kwargs, None)
            except any_error as error:
                site.end(span, kwargs, error)
                raise
        except any_error as error:
            site.end(span, kwargs, error)
            raise
        return result

    return wrapper


def _generator_wrapper(site: Site, target: Function) -> Function:
    guard, token, name = compile_guard.guard, site.recorder.token, site.op.name

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = target(*args, **kwargs)
        if guard.is_tracing():
            guard.report_traced(token, name)
        else:
            steps = site.stepper(steps, args, kwargs) or steps
        del args, kwargs  # the target decides how long its arguments live
        return (yield from steps)

    return wrapper


def async_generator_wrapper(site: Site, target: Function, prelude: Function | None = None) -> Function:
    """`prelude` is awaited first, with the arguments: there is no `yield from` to stack another wrapper with."""
    exhausted, closed, any_error = StopAsyncIteration, GeneratorExit, BaseException

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        if prelude is not None:
            await prelude(args, kwargs)
        inner = target(*args, **kwargs)
        stepper = site.stepper(inner, args, kwargs)
        del args, kwargs
        pending = stepper.first_async_step() if stepper else inner.asend(None)
        while True:
            try:
                item = [await (stepper.await_step(pending) if stepper else pending)]
            except exhausted:
                return
            try:
                pending = inner.asend((yield item.pop()))  # popped, so that the item is not kept alive
            except closed:
                await (stepper.await_step(inner.aclose(), yields=False) if stepper else inner.aclose())
                raise
            except any_error as error:
                pending = inner.athrow(error)

    return wrapper


def timing_lines() -> frozenset[int]:
    """The lines of this file that a wrapper is at while its call is timed, for whoever reads sampled stacks."""
    plain = _wrapper_lines(_plain_wrapper)
    plain.remove(max(plain))  # its last line passes an untimed call on
    others = map(_wrapper_lines, (_coroutine_wrapper, _generator_wrapper, async_generator_wrapper))
    return frozenset(plain.union(*others))


def _wrapper_lines(maker: Function) -> set[int]:
    [code] = (code for code in maker.__code__.co_consts if inspect.iscode(code) and code.co_name == "wrapper")
    return {line for _, _, line in code.co_lines() if line}
