"""CatBoost, whose models also take a single row in place of a batch. The rest is in its row of the table."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import first_argument, rows_given
from pipeinstr.adapters.predictions import prediction
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.patch import Patches
from pipeinstr.record.recorder import Recorder

_METHODS = (
    "CatBoost.predict",
    "CatBoost.virtual_ensembles_predict",
    "CatBoostClassifier.predict_proba",
    "CatBoostClassifier.predict_log_proba",
)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [prediction(f"catboost.core:{method}", items=_rows) for method in _METHODS]


def _rows(model: Any, /, *args: Any, **kwargs: Any) -> int:
    data = first_argument(args, kwargs, "data", "X")
    with ignoring(Exception):
        if _is_one_row(data):
            return 1
        if hasattr(type(data), "get_object_count"):  # FeaturesData
            return int(data.get_object_count())
    return rows_given(model, data)


def _is_one_row(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return isinstance(data[0], str | bytes) or not hasattr(type(data[0]), "__len__")
    # A Series or an object array may hold a list for each row.
    return getattr(data, "ndim", None) == 1 and _is_one_row([next(iter(data))])
