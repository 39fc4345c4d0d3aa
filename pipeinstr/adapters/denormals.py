"""Estimates how many of a model's float32 weights are denormal, from a small sample of them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

ENOUGH_PER_MILLION = 5000  # one in a vector register slows all of its lanes
MAX_TENSORS, SMALLEST_TENSOR = 48, 256  # in numbers
_NUMBERS_READ = 251  # of each tensor
_SMALLEST_NORMAL = 2.0**-126


def is_flushing() -> bool:
    """Whether this thread takes denormal numbers for zero."""
    return sys.float_info.min / 2 == 0


def spread(tensors: Sequence[Any]) -> Sequence[Any]:
    """As many as are worth reading, from all over the model."""
    return tensors[:: len(tensors) // MAX_TENSORS + 1]


def per_million(samples: Iterable[tuple[int, Sequence[float]]]) -> int:
    """Each sample is a tensor's size, and some of its numbers."""
    total, denormal = 0, 0.0
    for size, numbers in samples:
        total += size
        denormal += size * sum(0 < abs(number) < _SMALLEST_NORMAL for number in numbers) / (len(numbers) or 1)
    return round(1e6 * denormal / (total or 1))


def in_torch_module(module: Any, torch: Any) -> int:
    """An embedding's rows are only copied, and most of them never."""
    weights = []
    for layer in module.modules():
        if not isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
            weights += [weight for weight in layer.parameters(recurse=False) if _is_readable(weight, torch)]
    return per_million((weight.numel(), _numbers_of(weight)) for weight in spread(weights))


def _is_readable(weight: Any, torch: Any) -> bool:
    if type(weight) not in (torch.nn.Parameter, torch.Tensor) or weight.layout != torch.strided:
        return False
    return bool(weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= SMALLEST_TENSOR)


def _numbers_of(weight: Any) -> list[float]:
    """Read in the order of its memory, so that nothing is copied. An odd step does not keep to one column."""
    if 0 in weight.stride():
        return []
    step = weight.numel() // _NUMBERS_READ | 1
    numbers: list[float] = weight.detach().as_strided((weight.numel() // step,), (step,)).tolist()
    return numbers
