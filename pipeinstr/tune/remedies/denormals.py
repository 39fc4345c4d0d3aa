"""Sets denormal weights to zero. A CPU multiplies them many times slower than other numbers."""

from __future__ import annotations

import sys
from typing import Any

from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant

_TINY = 1.1754944e-38  # the least normal float32
_LOOKED_AT = 10_000  # of each tensor's weights
_WORTH_TRYING = 1e-4


def settings(replay: Replay) -> list[None]:
    denormal = total = 0
    for parameter in _float32_parameters(replay.network) if replay.network is not None else ():
        weights = parameter.detach().reshape(-1)
        sizes = weights[:: len(weights) // _LOOKED_AT + 1].abs()
        denormal += int(((sizes > 0) & (sizes < _TINY)).sum())
        total += len(sizes)
    return [None] if denormal > _WORTH_TRYING * total else []


def apply(variant: Variant, _: None) -> Variant:
    """Not `set_flush_denormal`, which does not reach the threads that torch has started already."""
    network = variant.copy_of_network()
    for parameter in _float32_parameters(network):
        parameter.data[parameter.abs() < _TINY] = 0
    change = variant.change.with_once(
        f"for parameter in {variant.replay.network_name}.parameters():",
        f"    parameter.data[parameter.abs() < {_TINY}] = 0",
    )
    return variant.but("denormal weights set to zero", model=variant.with_network(network), change=change)


def _float32_parameters(network: Any) -> list[Any]:
    return [parameter for parameter in network.parameters() if parameter.dtype == sys.modules["torch"].float32]


REMEDY = Remedy("flush-denormals", settings, apply)
