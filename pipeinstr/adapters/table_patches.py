"""Turns the calls that a row of the table names into patches."""

from __future__ import annotations

from functools import partial
from typing import Any

from pipeinstr.adapters.batch_sizes import rows_given
from pipeinstr.adapters.loading import constructor, load_unless_training
from pipeinstr.adapters.nested_models import estimators, naming_instances, training
from pipeinstr.adapters.table import Adapter
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.hooks.timed_calls import Timing, timed, timed_load, timed_when_needed
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function
from pipeinstr.model.labels import INFERENCE


def patches_of(adapter: Adapter) -> list[Patch]:
    patches = [timed(target, name=name, stage=stage) for target, name, stage in adapter.steps]
    patches += map(_prediction, adapter.predicts)
    patches += map(training, adapter.trains)
    patches += map(constructor, adapter.constructors)
    load = load_unless_training if adapter.trains else timed_load
    patches += [load(target, name) for target, name in adapter.loads.items()]
    return patches


def _package_and_class(model: Any) -> str:
    """XGBoost and LightGBM both call their class Booster."""
    package = type(model).__module__.partition(".")[0]
    return f"{package}.{type(model).__name__}"


_row_name = naming_instances(_package_and_class)


def _prediction(target: str) -> Patch:
    """A model's method is inference, unless an estimator or training calls it."""
    qualname = target.partition(":")[2]
    method = qualname.partition(".")[2] or "__call__"

    def name(model: Any, /, *_: Any, **__: Any) -> str:
        return _row_name(model, method)

    timing = Timing(target, name=name, stage=INFERENCE, items=rows_given, unless_staged=True)

    def wrap(function: Function, placement: Placement) -> Function:
        with_row = timed_when_needed(placement.recorder, timing, function, placement.method)

        def choose(*_: object) -> Function | None:
            return None if estimators.is_inside() else partial(estimators.run, with_row())

        return choosing(function, placement, choose)

    return Patch(target, wrap)
