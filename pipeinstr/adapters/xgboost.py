"""XGBoost: a Booster's predictions, but not those that training makes."""

from __future__ import annotations

from pipeinstr.adapters.boosters import prediction
from pipeinstr.adapters.nested_models import training

HOOKS = [
    *(prediction(f"xgboost.core:Booster.{method}") for method in ("predict", "inplace_predict")),
    *(training(f"xgboost.core:Booster.{method}") for method in ("update", "eval_set")),
    *(training(f"xgboost.training:{function}") for function in ("train", "cv")),
]
