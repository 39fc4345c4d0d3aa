"""Converts weights to float32, for which a CPU has its fastest routines."""

from __future__ import annotations

import sys
from typing import Any

from pipeinstr.tune.inputs import is_tensor
from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    if replay.network is None:
        return []
    torch = sys.modules["torch"]
    others = (torch.float64, torch.float16, torch.bfloat16)
    return [None] if any(parameter.dtype in others for parameter in replay.network.parameters()) else []


def apply(variant: Variant, _: None) -> Variant:
    replay, sample = variant.replay, variant.replay.samples[0]
    change = variant.change.with_once(f"{replay.network_name}.float()")
    transforms = variant.transforms
    if any(is_tensor(array) and array.is_floating_point() for array in sample.arrays().values()):
        cast = "feed = {name: value.float() if value.is_floating_point() else value for name, value in feed.items()}"
        change = change.with_feed(sample).with_before(cast)
        transforms = (*transforms, lambda inputs: inputs.mapped(_as_float32))
    model = variant.with_network(variant.copy_of_network().float())
    return variant.but("float32", model=model, transforms=transforms, change=change)


def _as_float32(_: str, array: Any) -> Any:
    return array.float() if is_tensor(array) and array.is_floating_point() else array


REMEDY = Remedy("float32", settings, apply)
