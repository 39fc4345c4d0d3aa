"""Methods that run a model. A row of the table names the simple ones, and an adapter's file those that need code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pipeinstr.adapters.batch_sizes import rows_given
from pipeinstr.adapters.nested_models import Family, estimators, naming_instances
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.hooks.timed_calls import Timing, timed_when_needed
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function
from pipeinstr.model.labels import INFERENCE


def _package_and_class(model: Any) -> str:
    """XGBoost and LightGBM both call their class Booster."""
    package = type(model).__module__.partition(".")[0]
    return f"{package}.{type(model).__name__}"


_row_name = naming_instances(_package_and_class)


def named_by_instance(target: str) -> Callable[..., str]:
    """A function of a call's arguments that gives `package.Class.method`, with a number for each further instance."""
    qualname = target.partition(":")[2]
    method = qualname.partition(".")[2] or "__call__"

    def name(model: Any, /, *_: Any, **__: Any) -> str:
        return _row_name(model, method)

    return name


def prediction(
    target: str,
    *,
    family: Family = estimators,
    name: Callable[..., str] | None = None,
    items: Callable[..., int] | None = rows_given,
    applies: Callable[..., bool] | None = None,
) -> Patch:
    """A model's method is inference, unless training or another model of its family calls it.

    `name`, `items` and `applies` get a call's arguments. A call for which `applies` is false gets no row.
    """
    timing = Timing(target, name=name or named_by_instance(target), stage=INFERENCE, items=items, unless_staged=True)

    def wrap(function: Function, placement: Placement) -> Function:
        with_row = timed_when_needed(placement.recorder, timing, function, placement.method)

        def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
            if family.is_inside() or (applies is not None and not applies(*args, **kwargs)):
                return None
            return partial(family.run, with_row())

        return choosing(function, placement, choose)

    return Patch(target, wrap)
