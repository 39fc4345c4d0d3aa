"""Quantizes the weights of linear layers to 8 bits. That nearly always changes the outputs."""

from __future__ import annotations

import sys

from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.variant import Variant

_WORTH_TRYING = 0.2  # of the weights, apart from embeddings, are in linear layers


def settings(replay: Replay) -> list[None]:
    if replay.network is None or not replay.is_plain_float32:
        return []
    nn = sys.modules["torch"].nn
    linear = total = 0
    for layer in replay.network.modules():
        if not isinstance(layer, nn.Embedding):
            size = sum(parameter.numel() for parameter in layer.parameters(recurse=False))
            total += size
            linear += size if type(layer) is nn.Linear else 0
    return [None] if linear > _WORTH_TRYING * total else []


def apply(variant: Variant, _: None) -> Variant:
    torch = sys.modules["torch"]
    network = torch.ao.quantization.quantize_dynamic(variant.copy_of_network(), {torch.nn.Linear}, inplace=True)
    line = f"torch.ao.quantization.quantize_dynamic({variant.replay.network_name}, {{torch.nn.Linear}}, inplace=True)"
    change = variant.change.importing("import torch").with_once(line)
    return variant.but("int8", model=variant.with_network(network), change=change)


REMEDY = Remedy(
    "int8",
    settings,
    apply,
    loses_precision=True,
    is_slow_to_set_up=True,
    replaces=("bfloat16", "onnxruntime", "compile"),
)
