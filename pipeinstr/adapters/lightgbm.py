"""LightGBM: a Booster's predictions, but not those that training makes."""

from __future__ import annotations

from pipeinstr.adapters.boosters import prediction
from pipeinstr.adapters.nested_models import training

HOOKS = [
    prediction("lightgbm.basic:Booster.predict"),
    *(training(f"lightgbm.basic:Booster.{method}") for method in ("update", "refit")),
    *(training(f"lightgbm.engine:{function}") for function in ("train", "cv")),
]
