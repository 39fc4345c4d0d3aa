"""Calls a torch module without recording gradients."""

from __future__ import annotations

import sys

from pipeinstr.tune.keeper import MODULE
from pipeinstr.tune.remedy import CPU, GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    """Pipelines, `generate` and `encode` switch gradients off themselves."""
    modes = replay.kept.modes
    if replay.kept.kind != MODULE or modes is None or not modes.has_gradients:
        return []
    return [None] if any(parameter.requires_grad for parameter in replay.network.parameters()) else []


def apply(variant: Variant, _: None) -> Variant:
    """Not `inference_mode`: the lines after it could neither change its outputs in place nor pass them to a module."""
    change = variant.change.importing("import torch").inside("torch.no_grad()")
    return variant.but("no_grad", contexts=(*variant.contexts, sys.modules["torch"].no_grad), change=change)


REMEDY = Remedy("inference-mode", settings, apply, depends_on_others=True, runs_on=(CPU, GPU))
