"""LightGBM makes a new Booster and loads a saved one with the same call. The rest is in its row of the table."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.loading import load_unless_training
from pipeinstr.hooks.patch import Patches
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [load_unless_training("lightgbm.basic:Booster.__init__", "lightgbm.Booster()", _is_saved_booster)]


def _is_saved_booster(_: Any, /, *args: Any, **kwargs: Any) -> bool:
    sources = (*args[2:], kwargs.get("model_file"), kwargs.get("model_str"))
    return any(source is not None for source in sources)
