"""Compiles a torch module. The program pays for that each time that it starts."""

from __future__ import annotations

import os
import sys
import tempfile

from pipeinstr.tune.keeper import GENERATE, MODULE, PIPELINE
from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.timing import take_turn
from pipeinstr.tune.variant import Variant

_QUICKEST_COMPILING_S = 15


def settings(replay: Replay) -> list[None]:
    """`generate` runs Python between its steps and needs a static cache, so it is left alone."""
    kept = replay.kept
    generates = kept.kind == GENERATE or (kept.kind == PIPELINE and replay.network.can_generate())
    if replay.network is None or generates or not replay.is_plain_float32:
        return []
    if kept.kind == MODULE and kept.method not in ("__call__", "forward"):
        return []
    if not replay.plan.is_service and replay.plan.total_s < _QUICKEST_COMPILING_S:
        raise Skip(f"compiling at each start would take longer than the {replay.plan.total_s:.2g} s of all these calls")
    return [None]


def apply(variant: Variant, _: None) -> Variant:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(tempfile.gettempdir(), "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool of compilers would take cores from the turns
    network, name = variant.copy_of_network(), variant.replay.network_name
    network.forward = sys.modules["torch"].compile(network.forward)
    change = variant.change.importing("import torch").with_once(f"{name}.forward = torch.compile({name}.forward)")
    compiled = variant.but("torch.compile", model=variant.with_network(network), change=change)
    turn = take_turn(compiled, variant.replay.samples)  # it compiles again for new shapes, which is set-up too
    return compiled.but(start_s=turn.seconds)


REMEDY = Remedy("compile", settings, apply, is_slow_to_set_up=True, replaces=("onnxruntime",))
