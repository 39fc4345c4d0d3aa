"""For libraries whose models call each other: only the outermost call gets a row, and none does during training."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from pipeinstr.adapters.torch.calls import modules_untimed
from pipeinstr.hooks.hook import Hook
from pipeinstr.hooks.patcher import Replacement
from pipeinstr.hooks.timed_calls import hooked, noting_misfit
from pipeinstr.instrument.compile_guard import guard
from pipeinstr.instrument.portable import OnlyHere
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.core import Variable
from pipeinstr.record.recorder import Recorder

# Gets a call's arguments, and gives what is to run in the function's place, or None for the function itself.
Choose = Callable[[tuple[Any, ...], dict[str, Any]], Function | None]
_MODELS_TOLD_APART = 16


class Family:
    """Calls of which only the outermost gets a row."""

    def __init__(self) -> None:
        self._inside = Variable()
        self.is_inside = self._inside.get

    def run(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        before = self._inside.get()
        try:
            self._inside.set(True)
            return function(*args, **kwargs)
        finally:
            self._inside.set(before)


# Two, so that a network which makes a pipeline's features is still found to be inference.
estimators, networks = Family(), Family()


def run_without_rows(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    with modules_untimed():
        return estimators.run(networks.run, function, *args, **kwargs)


def is_training() -> bool:
    return bool(estimators.is_inside() and networks.is_inside())


def choosing(recorder: Recorder, target: str, function: Function, choose: Choose) -> Function:
    """`function`, but with `choose` asked at each call. Its caller is three frames above `choose`."""

    def choose_safely(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
        with noting_misfit(recorder, target):
            return choose(args, kwargs)
        return None

    torch_guard, chooser = guard, OnlyHere(choose_safely)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        chosen = None if torch_guard.is_tracing() else chooser.run(args, kwargs)
        return (chosen or function)(*args, **kwargs)

    return disguise(wrapper, function)


def timed_when_needed(recorder: Recorder, hook: Hook, function: Function, method: str | None) -> Callable[[], Function]:
    """Most of a library's methods are never called, so their sites are not made at import."""
    return cache(partial(hooked, recorder, hook, function, method))


def without_rows(recorder: Recorder, target: str, function: Function) -> Function:
    untimed = partial(run_without_rows, function)
    return choosing(recorder, target, function, lambda *_: untimed)


def training(target: str) -> Replacement:
    """No model gets a row while `target` runs."""
    return Replacement(target, lambda recorder, function, _: without_rows(recorder, target, function))


class Names:
    """Names each model once. Twins are told apart while both live, so one that is made anew keeps its row."""

    def __init__(self, describe: Callable[[Any], str]) -> None:
        self._describe = describe
        self._known: dict[int, tuple[str, int]] = {}
        self._taken: set[tuple[str, int]] = set()

    def of(self, model: Any, method: str | None) -> str:
        name, number = self._known.get(id(model)) or self._add(model)
        name = name if method in (None, "__call__") else f"{name}.{method}"
        return name if number <= 1 else f"{name} #{number}"

    def _add(self, model: Any) -> tuple[str, int]:
        name = self._describe(model)
        number = next((n for n in range(1, _MODELS_TOLD_APART + 1) if (name, n) not in self._taken), 0)
        weakref.finalize(model, self._forget, id(model)).atexit = False
        self._taken.add((name, number))
        self._known[id(model)] = name, number
        return name, number

    def _forget(self, model_id: int) -> None:
        self._taken.discard(self._known.pop(model_id, ("", 0)))
