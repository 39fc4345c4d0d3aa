"""Gives an estimator an array in the place of a DataFrame, whose columns it would check at each call."""

from __future__ import annotations

import warnings

import numpy as np

from pipeinstr.tune.copies import is_a
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.keeper import ESTIMATOR
from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant

_WARNING = "X does not have valid feature names"


def settings(replay: Replay) -> list[None]:
    args = replay.samples[0].args
    if replay.kept.kind != ESTIMATOR or not args or not is_a(args[0], "pandas:DataFrame"):
        return []
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in args[0].dtypes):
        return []
    parameters = replay.kept.model.get_params().values() if hasattr(replay.kept.model, "get_params") else ()
    picks_columns = any(type(step).__name__ == "ColumnTransformer" for step in parameters)
    return [] if picks_columns else [None]


def apply(variant: Variant, _: None) -> Variant:
    change = variant.change
    change = change.but(new_call=change.call.with_first(f"{change.call.args[0]}.to_numpy()"))
    if hasattr(variant.model, "feature_names_in_") and not type(variant.model).__module__.startswith("xgboost"):
        change = change.importing("import warnings").with_once(f"warnings.filterwarnings('ignore', {_WARNING!r})")
        warnings.filterwarnings("ignore", _WARNING)
    return variant.but("plain array", transforms=(*variant.transforms, _as_array), change=change)


def _as_array(inputs: Inputs) -> Inputs:
    return inputs.with_first(inputs.args[0].to_numpy())


REMEDY = Remedy("plain-array", settings, apply)
