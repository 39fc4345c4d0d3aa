"""Lays out the weights of convolutions with their channels last, which a CPU's routines and tensor cores prefer."""

from __future__ import annotations

import sys

from pipeinstr.tune.remedy import CPU, GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant


def settings(replay: Replay) -> list[None]:
    if replay.network is None:
        return []
    torch = sys.modules["torch"]
    weights = [layer.weight for layer in replay.network.modules() if isinstance(layer, torch.nn.Conv2d)]
    return [] if all(weight.is_contiguous(memory_format=torch.channels_last) for weight in weights) else [None]


def apply(variant: Variant, _: None) -> Variant:
    network = variant.copy_of_network().to(memory_format=sys.modules["torch"].channels_last)
    line = f"{variant.replay.network_name}.to(memory_format=torch.channels_last)"
    change = variant.change.importing("import torch").with_once(line)
    return variant.but("channels_last", model=variant.with_network(network), change=change)


REMEDY = Remedy("channels-last", settings, apply, runs_on=(CPU, GPU))
