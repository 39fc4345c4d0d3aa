"""The class that a micro-benchmark derives from."""

from __future__ import annotations

from typing import Any

import torch

# Which inputs of a case need a gradient. Any other number picks one of them, counted from 1.
ALL_GRADIENTS, NO_GRADIENTS = 0, -1


class TorchBenchmarkBase(torch.nn.Module):  # type: ignore[misc]
    """Define `init(**config)`, which sets the dict `self.inputs`, and `forward`, which takes its values in order."""

    def __init__(self) -> None:
        super().__init__()
        self.user_given_name: Any = None
        self._wanted_gradient = NO_GRADIENTS
        self._auto_sets = 0

    def auto_set(self) -> bool:
        """Whether the next input needs a gradient in this variant of the case."""
        self._auto_sets += 1
        return self._wanted_gradient in (ALL_GRADIENTS, self._auto_sets)

    def set_module_name(self, name: str) -> None:
        self.user_given_name = name

    def module_name(self) -> str:
        return str(self.user_given_name or type(self).__name__)
