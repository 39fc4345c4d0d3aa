"""Lets a GPU's tensor cores do float32 matrix products, with fewer digits. That mostly changes the outputs."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeinstr.common.gpus import has_tf32, is_tf32_on
from pipeinstr.tune.remedy import GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    torch, modes = sys.modules["torch"], replay.kept.modes
    if modes is None or modes.autocast is not None or not replay.is_plain_float32 or is_tf32_on(torch):
        return []
    if not has_tf32(torch, replay.kept.gpu):
        raise Skip("this GPU has no TF32")
    return [None]


def apply(variant: Variant, _: None) -> Variant:
    change = variant.change.importing("import torch").with_once("torch.backends.cuda.matmul.allow_tf32 = True")
    return variant.but("TF32", modes=(*variant.modes, _with_tf32), change=change)


@contextmanager
def _with_tf32() -> Iterator[None]:
    matmul = sys.modules["torch"].backends.cuda.matmul
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False


REMEDY = Remedy("tf32", settings, apply, loses_precision=True, runs_on=(GPU,))
