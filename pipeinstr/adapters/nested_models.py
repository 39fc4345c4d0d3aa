"""For libraries whose models call each other: only the outermost call gets a row, and none does during training."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.adapters.torch.scope import modules_untimed
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function
from pipeinstr.record.core import Variable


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


def without_rows(function: Function, placement: Placement) -> Function:
    untimed = partial(run_without_rows, function)
    return choosing(function, placement, lambda *_: untimed)


def training(target: str) -> Patch:
    """No model gets a row while `target` runs."""
    return Patch(target, without_rows)


def naming_instances(describe: Callable[[Any], str]) -> Callable[[Any, str], str]:
    """A function that names the row of a model's method. `describe` is asked once for each model."""
    names = ModelNames()

    def row_name(model: Any, method: str) -> str:
        name = names.living.get(id(model)) or names.by_instance(model, describe(model))
        return name.text(method)

    return row_name
