"""One call's arguments, and what can be done to the arrays among them: torch's and numpy's alike."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeinstr.tune.copies import Copier, is_a

_MASKS = ("attention_mask", "input_mask", "mask")


def is_tensor(value: object) -> bool:
    return is_a(value, "torch:Tensor")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: tuple[str, ...] = ()  # of the positional parameters, as far as they are known
    number: int = 0  # of the call, in the program

    def copied(self) -> Inputs:
        args, kwargs = Copier().copy((self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def with_first(self, value: Any) -> Inputs:
        return replace(self, args=(value, *self.args[1:]))

    def shortened(self, length: int) -> Inputs:
        """With an evenly spread part of the list that is its first argument."""
        if not self.args or not isinstance(self.args[0], list) or len(self.args[0]) <= length:
            return self
        whole = self.args[0]
        return self.with_first([whole[at * len(whole) // length] for at in range(length)])

    def named(self) -> dict[str, Any]:
        """Every argument. One whose name is not known has its position."""
        names = [*self.names, *map(str, range(len(self.names), len(self.args)))]
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def mapped(self, change: Callable[[str, Any], Any]) -> Inputs:
        """With `change(name, array)` in the place of each array, also inside dicts and lists."""
        changed = list(_mapped(self.named(), "", change).values())
        count = len(self.args)
        return replace(self, args=tuple(changed[:count]), kwargs=dict(zip(self.kwargs, changed[count:], strict=True)))

    def arrays(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        self.mapped(found.setdefault)
        return found

    def settings(self) -> str:
        """All but the arrays. Two calls can be joined only if they agree in this."""
        rest = self.mapped(lambda name, array: None)
        return repr((rest.args, rest.kwargs))

    def mask(self) -> Any:
        """The array that says which tokens are real, or None."""
        for name, array in self.arrays().items():
            if name in _MASKS and array.ndim == 2:
                return array
        return None


def _mapped(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    if is_array(value):
        return change(name, value)
    if isinstance(value, dict):
        return {key: _mapped(element, str(key), change) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([_mapped(element, f"{name}[{at}]", change) for at, element in enumerate(value)])
    return value


def concatenated(arrays: Sequence[Any], axis: int = 0) -> Any:
    if is_tensor(arrays[0]):
        return sys.modules["torch"].cat(list(arrays), axis)
    return np.concatenate(arrays, axis)


def padded(array: Any, length: int, value: int, on_left: bool) -> Any:
    """With columns of `value` added, up to `length`."""
    shape = (array.shape[0], length - array.shape[1], *array.shape[2:])
    if not shape[1]:
        return array
    filler = array.new_full(shape, value) if is_tensor(array) else np.full(shape, value, array.dtype)
    return concatenated([filler, array] if on_left else [array, filler], 1)


def on_host(array: Any) -> np.ndarray:
    return np.asarray(array.cpu() if is_tensor(array) else array)


def real_columns(mask: Any) -> slice:
    """From the first column that has a real token to the last."""
    used = np.flatnonzero(on_host(mask).any(axis=0))
    return slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, mask.shape[1])
