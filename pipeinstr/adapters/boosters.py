"""What XGBoost and LightGBM share. Their scikit-learn wrappers are estimators, which the sklearn adapter times."""

from __future__ import annotations

from functools import partial
from typing import Any

from pipeinstr.adapters.batch_sizes import rows_given
from pipeinstr.adapters.nested_models import choosing, estimators, naming_instances, timed_when_needed
from pipeinstr.hooks.hook import BuiltInHook
from pipeinstr.hooks.patcher import Replacement
from pipeinstr.instrument.wrappers import Function
from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.recorder import Recorder

# Both libraries call the class Booster.
_row_name = naming_instances(lambda booster: f"{type(booster).__module__.partition('.')[0]}.{type(booster).__name__}")


def prediction(target: str) -> Replacement:
    """A Booster's method is inference, unless an estimator or training calls it."""

    def name(booster: Any, /, *_: Any, **__: Any) -> str:
        return _row_name(booster, target.rpartition(".")[2])

    hook = BuiltInHook(target, name=name, stage=INFERENCE, items=rows_given, unless_staged=True)

    def wrap(recorder: Recorder, function: Function, method: str | None) -> Function:
        timed = timed_when_needed(recorder, hook, function, method)
        return choosing(
            recorder, target, function, lambda *_: None if estimators.is_inside() else partial(estimators.run, timed())
        )

    return Replacement(target, wrap)
