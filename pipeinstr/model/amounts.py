"""Checks on the numbers that users pass in. They accept numpy's and torch's scalars."""

from __future__ import annotations


def unwrapped(value: object) -> object:
    """A numpy or torch scalar as Python's own; anything else as it is."""
    return value.item() if hasattr(value, "item") and getattr(value, "shape", None) == () else value


def as_amount(value: object, what: str, *, signed: bool = False) -> float:
    """`value` as a finite int or float."""
    value = unwrapped(value)
    if not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    if not (abs(value) < 1e18 and (signed or value >= 0)):
        raise ValueError(f"{what} must be finite{'' if signed else ' and not negative'}, not {value!r}")
    return int(value) if value == int(value) else float(value)


def as_batch_size(value: object) -> int:
    value = unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"batch_size must be a positive integer, not {value!r}")
    return value
