"""Computes in bfloat16 where torch thinks it safe. That nearly always changes the outputs."""

from __future__ import annotations

import sys
from functools import partial

from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    modes = replay.kept.modes
    if modes is None or modes.autocast is not None or not replay.is_plain_float32:
        return []
    if not sys.modules["torch"].ops.mkldnn._is_mkldnn_bf16_supported():
        raise Skip("this CPU has no instructions for it")
    return [None]


def apply(variant: Variant, _: None) -> Variant:
    torch = sys.modules["torch"]
    autocast = partial(torch.autocast, "cpu", dtype=torch.bfloat16)
    change = variant.change.importing("import torch").inside("torch.autocast('cpu', dtype=torch.bfloat16)")
    return variant.but("bfloat16", contexts=(*variant.contexts, autocast), change=change)


REMEDY = Remedy("bfloat16", settings, apply, loses_precision=True, is_slow_to_set_up=True, replaces=("onnxruntime",))
