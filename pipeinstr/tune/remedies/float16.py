"""Computes in float16 on a GPU where torch thinks it safe. That nearly always changes the outputs."""

from __future__ import annotations

import sys
from functools import partial

from pipeinstr.tune.remedy import GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    modes = replay.kept.modes
    return [None] if modes is not None and modes.autocast is None and replay.is_plain_float32 else []


def apply(variant: Variant, _: None) -> Variant:
    torch = sys.modules["torch"]
    autocast = partial(torch.autocast, "cuda", dtype=torch.float16)
    change = variant.change.importing("import torch").inside("torch.autocast('cuda', dtype=torch.float16)")
    return variant.but("float16", contexts=(*variant.contexts, autocast), change=change)


REMEDY = Remedy("float16", settings, apply, loses_precision=True, replaces=("tf32",), runs_on=(GPU,))
