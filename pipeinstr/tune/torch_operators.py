"""Keeps torch's operators that are defined in Python until the trials are over.

torch removes them in an exit hook that runs before ours. Models may call them, and exporting and compiling do.
"""

from __future__ import annotations

import atexit
import sys
from typing import Any

from pipeinstr.common.interrupts import ignoring


class OperatorRemovals:
    def __init__(self) -> None:
        self._is_waiting = False
        self._put_off: list[tuple[Any, ...]] = []

    def put_off(self) -> None:
        """Call this once torch is imported. The latest exit hook runs first, and so this one before torch's."""
        if not self._is_waiting:
            self._is_waiting = True
            atexit.register(self._detach)

    def run(self) -> None:
        while self._put_off:
            _, function, args, kwargs = self._put_off.pop()
            with ignoring(Exception):
                function(*args, **kwargs)

    def _detach(self) -> None:
        with ignoring(Exception):
            for finalizer, entry in list(sys.modules["weakref"].finalize._registry.items()):
                if getattr(entry.func, "__module__", "") == "torch.library" and (detached := finalizer.detach()):
                    self._put_off.append(detached)
