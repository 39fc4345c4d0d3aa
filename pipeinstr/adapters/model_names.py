"""Tells models of the same name apart: the first is `name`, the next `name #2`, and so on."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

_MODELS_TOLD_APART = 16  # any further ones share the first's name


class ModelName(NamedTuple):
    base: str
    number: int

    def text(self, method: str | None = None) -> str:
        """The name of a row: of the model's call, or of another of its methods."""
        name = self.base if method in (None, "__call__") else f"{self.base}.{method}"
        return name if self.number == 1 else f"{name} #{self.number}"


class ModelNames:
    """The names of one library's models."""

    def __init__(self) -> None:
        self.living: dict[int, ModelName] = {}  # by the id of each model that `by_instance` has named
        self._numbers: dict[str, dict[Hashable, int]] = {}  # by base name, then by source
        self._taken: set[ModelName] = set()

    def by_source(self, base: str, source: Hashable) -> ModelName:
        """Models from the same source, such as a file, share a name."""
        numbers = self._numbers.setdefault(base, {})
        if len(numbers) < _MODELS_TOLD_APART:
            numbers.setdefault(source, len(numbers) + 1)
        return ModelName(base, numbers.get(source, 1))

    def by_instance(self, model: Any, base: str, kind: Hashable = None, twins: int = _MODELS_TOLD_APART) -> ModelName:
        """Name a model that is not in `living` yet. Models of another `kind` never get its number.

        Up to `twins` models of one kind are told apart while they live. So one that is made anew keeps its row.
        """
        candidates = (self.by_source(base, (kind, twin)) for twin in range(twins))
        free = next((name for name in candidates if name not in self._taken), None)
        weakref.finalize(model, self._forget, id(model), free).atexit = False
        if free is not None:
            self._taken.add(free)
        name = self.living[id(model)] = free or ModelName(base, 1)
        return name

    def _forget(self, model_id: int, taken: ModelName | None) -> None:
        self.living.pop(model_id, None)
        self._taken.discard(taken)
