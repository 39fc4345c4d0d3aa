"""For libraries whose models call each other: only the outermost call gets a row, and none does during training."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.adapters.torch.scope import modules_untimed
from pipeinstr.hooks.hook import Hook
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patcher import Replacement
from pipeinstr.hooks.timed_calls import hooked
from pipeinstr.instrument.compile_guard import guard
from pipeinstr.instrument.portable import OnlyHere
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.core import Variable
from pipeinstr.record.recorder import Recorder

# Gets a call's arguments, and gives what is to run in the function's place, or None for the function itself.
Choose = Callable[[tuple[Any, ...], dict[str, Any]], Function | None]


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


def naming_instances(describe: Callable[[Any], str]) -> Callable[[Any, str], str]:
    """A function that names the row of a model's method. `describe` is asked once for each model."""
    names = ModelNames()

    def row_name(model: Any, method: str) -> str:
        name = names.living.get(id(model)) or names.by_instance(model, describe(model))
        return name.text(method)

    return row_name
