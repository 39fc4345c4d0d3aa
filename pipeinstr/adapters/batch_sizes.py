"""Reads batch sizes and token counts from a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.call import Call
from pipeinstr.model.labels import EMPTY_SLOTS, PADDED_TOKENS, PAST_THE_LONGEST, REAL_TOKENS

_BATCH_KEYS = ("input_ids", "pixel_values", "input_features", "input_values", "attention_mask")
_SHORT_MASK = 2048  # up to here, a list is several times quicker than two tensor operations on cold caches


def batch_of(inputs: Any, depth: int = 3) -> int | None:
    """The leading dimension of the first batched array in `inputs`."""
    if isinstance(inputs, Mapping):
        usual = [inputs[key] for key in _BATCH_KEYS if key in inputs]
        inputs = [*usual, *inputs.values()]
    shape = getattr(inputs, "shape", None)
    if isinstance(shape, tuple):
        return int(shape[0]) if len(shape) > 1 else None
    if depth and isinstance(inputs, list | tuple):
        for element in inputs[:16]:
            if size := batch_of(element, depth - 1):
                return size
    return None


def token_counts(inputs: Any) -> dict[str, float]:
    """Only from a mask on the CPU: reading one on a device would wait for the device."""
    if not isinstance(inputs, Mapping) or "input_ids" not in inputs:
        return {}
    mask = inputs.get("attention_mask")
    if mask is None or getattr(mask, "ndim", 0) != 2 or not getattr(mask, "is_cpu", True):
        return {}
    padded = mask.shape[0] * mask.shape[1]
    if padded <= _SHORT_MASK:
        lengths = [len(row) - row.count(0) for row in mask.tolist()]
    else:
        lengths = (mask != 0).sum(1).tolist()
    counts = {REAL_TOKENS: sum(lengths), PADDED_TOKENS: padded}
    past_the_longest = padded - len(lengths) * max(lengths, default=0)
    if past_the_longest:
        counts[PAST_THE_LONGEST] = past_the_longest
    return counts


def add_to_callers_items(call: Call, items: int) -> None:
    """Counts inputs as a step consumes them."""
    if (caller := call.caller) is not None:
        caller.add_items(items)


def remember_batch_size(call: Call, asked: Any) -> None:
    if isinstance(asked, int):
        call.state["batch size"] = asked


def count_batch(call: Call, inputs: Any) -> None:
    """Record a model call's real batch size, and how far that falls short of what its caller was asked for."""
    size, caller = batch_of(inputs) or 1, call.caller
    call.add_items(size)
    # Only a short first batch counts: a short last one cannot be helped.
    if caller is not None and (asked := caller.state.pop("batch size", 0)) > size:
        call.count(EMPTY_SLOTS, asked - size)


def first_argument(args: tuple[Any, ...], kwargs: dict[str, Any], *keywords: str) -> Any:
    """By position, or else under one of the names that it has in a library's methods."""
    return args[0] if args else next((kwargs[keyword] for keyword in keywords if keyword in kwargs), None)


def rows_given(_: Any, /, *args: Any, **kwargs: Any) -> int:
    """The rows of a method's first argument, or 0 where only reading it would tell."""
    if args:
        data = args[0]
    else:
        first_keyword = next(iter(kwargs.values()), None)
        data = kwargs.get("X", kwargs.get("data", first_keyword))
    with ignoring(Exception):
        if isinstance(data, list | tuple):
            return len(data)
        rows = data.num_row() if hasattr(type(data), "num_row") else data.shape[0]
        return rows if isinstance(rows, int) else 0
    return 0
