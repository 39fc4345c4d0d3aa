"""Compares what the unchanged call gave with what a remedy gave."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from pipeinstr.model.trials import CLOSE, DIFFERENT, IDENTICAL, UNKNOWN_OUTPUTS
from pipeinstr.tune.copies import is_a
from pipeinstr.tune.inputs import is_tensor

TOLERANCE = 1e-4
TOKENS = "tokens"
_MAX_DEPTH = 8
_NO_CLASSES = re.compile("embed|hidden|pool|feature")
_CACHES = ("transformers.cache_utils:Cache",)


class Leaf(NamedTuple):
    """One array, number or label in a result."""

    name: str  # the nearest key above it
    values: np.ndarray | None  # None for an object that cannot be read


class Output(NamedTuple):
    """One call's result."""

    leaves: list[Leaf]
    mask: np.ndarray | None = None  # of the tokens that the model was given for it


def leaves_of(value: Any, name: str = "", depth: int = 0) -> Iterator[Leaf]:
    if value is None or is_a(value, *_CACHES):
        return
    if is_tensor(value):
        tensor = value.detach().cpu()
        yield Leaf(name, (tensor.float() if tensor.element_size() == 2 else tensor).numpy().copy())
    elif isinstance(value, np.ndarray | np.generic | str | bytes | int | float) or is_a(
        value, "pandas:DataFrame", "pandas:Series", "PIL.Image:Image"
    ):
        yield Leaf(name, np.array(value))
    elif depth > _MAX_DEPTH:
        yield Leaf(name, None)
    elif isinstance(value, Mapping):
        for key, element in value.items():
            yield from leaves_of(element, str(key), depth + 1)
    elif isinstance(value, list | tuple):
        for element in value:
            yield from leaves_of(element, name, depth + 1)
    elif getattr(value, "__dict__", None):
        yield from leaves_of(vars(value), name, depth + 1)
    else:
        yield Leaf(name, None)


class Comparison:
    """Sums up the differences over many calls."""

    def __init__(self) -> None:
        self._largest: dict[str, float] = {}  # by the leaves' name, since each has its own scale
        self._furthest: dict[str, float] = {}
        self._labels = self._labels_changed = self._compared = 0
        self._has_other_shape = self._has_unknown_object = False

    def add_all(self, expected: list[Output], found: list[Output]) -> None:
        for one, other in zip(expected, found, strict=True):
            self.add(one, other)

    def add(self, expected: Output, found: Output) -> None:
        if len(expected.leaves) != len(found.leaves):
            self._has_other_shape = True
            return
        for (name, before), (_, after) in zip(expected.leaves, found.leaves, strict=True):
            if before is None or after is None:
                self._has_unknown_object = True
                continue
            self._compared += 1
            if name == TOKENS:
                self._add_tokens(before, after)
                continue
            if before.shape != after.shape:
                before, after = _at_real_tokens(before, expected.mask), _at_real_tokens(after, found.mask)
            if before.shape != after.shape:
                self._has_other_shape = True
            elif before.dtype.kind in "fc":
                self._add_numbers(name, before, after)
            else:
                self._add_labels(before, after)

    @property
    def error(self) -> float | None:
        """The largest difference over the largest value."""
        errors = [self._furthest[name] / (largest or 1) for name, largest in self._largest.items()]
        return max(errors, default=None)

    @property
    def labels_changed(self) -> float | None:
        return self._labels_changed / self._labels if self._labels else None

    @property
    def is_unreadable(self) -> bool:
        return not self._differs and (self._has_unknown_object or not self._compared)

    @property
    def is_close(self) -> bool:
        return self.verdict == CLOSE

    @property
    def verdict(self) -> str:
        if self._differs:
            return DIFFERENT
        if self.is_unreadable:
            return UNKNOWN_OUTPUTS
        return CLOSE if self.error else IDENTICAL

    @property
    def _differs(self) -> bool:
        return self._has_other_shape or self._labels_changed > 0 or (self.error or 0) > TOLERANCE

    def _add_numbers(self, name: str, before: np.ndarray, after: np.ndarray) -> None:
        is_finite = np.isfinite(before)
        # An infinity or a NaN has no distance to anything, so it has to be the very same.
        is_rest_same = np.array_equal(before[~is_finite], after[~is_finite], equal_nan=True)
        if not is_rest_same or not np.isfinite(after[is_finite]).all():
            self._has_other_shape = True
            return
        largest = float(np.abs(before[is_finite]).max(initial=0))
        furthest = float(np.abs(before[is_finite] - after[is_finite]).max(initial=0))
        self._largest[name] = max(self._largest.get(name, 0), largest)
        self._furthest[name] = max(self._furthest.get(name, 0), furthest)
        if _holds_class_scores(name, before):
            self._add_labels(before.argmax(-1), after.argmax(-1))

    def _add_labels(self, before: np.ndarray, after: np.ndarray) -> None:
        self._labels += before.size
        self._labels_changed += int(np.count_nonzero(before != after))

    def _add_tokens(self, before: np.ndarray, after: np.ndarray) -> None:
        pairs = list(zip_longest(before.ravel().tolist(), after.ravel().tolist()))
        self._labels += len(pairs)
        self._labels_changed += sum(one != other for one, other in pairs)


def _at_real_tokens(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """What a model gives for each token can be compared whatever the padding was."""
    if mask is None or values.shape[:2] != mask.shape:
        return values
    chosen: np.ndarray = values[mask != 0]
    return chosen


def _holds_class_scores(name: str, values: np.ndarray) -> bool:
    if values.ndim < 2 or values.shape[-1] < 2 or not values.size:
        return False
    return "logit" in name or (values.ndim == 2 and not _NO_CLASSES.search(name))
