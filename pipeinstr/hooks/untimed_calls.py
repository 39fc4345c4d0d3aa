"""Patches that watch a call, or choose what runs in its place, without giving it a row themselves."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument.compile_guard import guard
from pipeinstr.instrument.portable import OnlyHere
from pipeinstr.instrument.wrappers import Function, disguise

Manager = Callable[..., AbstractContextManager[Any]]
# Gets a call's arguments, and gives what is to run in the function's place, or None for the function itself.
Choose = Callable[[tuple[Any, ...], dict[str, Any]], Function | None]


def around(target: str, manager: Manager, *, in_subclasses: bool = False, is_optional: bool = False) -> Patch:
    """Runs the target inside `manager(Call, *arguments)`. A function that this gives sees the result."""
    wrap = partial(_inside, manager)
    return Patch(target, wrap, in_subclasses=in_subclasses, in_aliases=False, is_optional=is_optional)


def choosing(function: Function, placement: Placement, choose: Choose) -> Function:
    """`function`, but with `choose` asked at each call. Its caller is three frames above `choose`.

    A generator function stays one, and so `choose` is asked at its first step.
    """
    recorder, target = placement.recorder, placement.target

    def choose_safely(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
        with noting_misfit(recorder, target):
            return choose(args, kwargs)
        return None

    torch_guard, chooser = guard, OnlyHere(choose_safely)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        chosen = None if torch_guard.is_tracing() else chooser.run(args, kwargs)
        return (chosen or function)(*args, **kwargs)

    def generator_wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        chosen = None if torch_guard.is_tracing() else chooser.run(args, kwargs)
        steps = (chosen or function)(*args, **kwargs)
        del args, kwargs  # the function decides how long its arguments live
        return (yield from steps)

    return disguise(generator_wrapper if inspect.isgeneratorfunction(function) else wrapper, function)


def _inside(manager: Manager, function: Function, placement: Placement) -> Function:
    recorder, target = placement.recorder, placement.target

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The result is in a list, since None says that this did not run."""
        with ExitStack() as stack:
            show = None
            with noting_misfit(recorder, target):
                show = stack.enter_context(manager(Call(recorder), *args, **kwargs))
            result = function(*args, **kwargs)
            if show is not None:
                with noting_misfit(recorder, target):
                    show(result)
            return [result]

    torch_guard, runner = guard, OnlyHere(run)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        results = None if torch_guard.is_tracing() else runner.run(args, kwargs)
        return results[0] if results else function(*args, **kwargs)

    return disguise(wrapper, function)
