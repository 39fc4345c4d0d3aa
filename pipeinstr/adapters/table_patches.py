"""Turns the calls that a row of the table names into patches."""

from __future__ import annotations

from pipeinstr.adapters.loading import constructor, load_unless_training
from pipeinstr.adapters.nested_models import training
from pipeinstr.adapters.predictions import prediction
from pipeinstr.adapters.table import Adapter
from pipeinstr.hooks.patch import Patch
from pipeinstr.hooks.timed_calls import timed, timed_load


def patches_of(adapter: Adapter) -> list[Patch]:
    patches = [timed(target, name=name, stage=stage) for target, name, stage in adapter.steps]
    patches += map(prediction, adapter.predicts)
    patches += map(training, adapter.trains)
    patches += map(constructor, adapter.constructors)
    load = load_unless_training if adapter.trains else timed_load
    patches += [load(target, name) for target, name in adapter.loads.items()]
    return patches
