"""Carries the current call to another thread."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from pipeinstr.record.recorder import Recorder


class Bound:
    """Calls a function as a child of the call that was current when it was bound, from any number of threads."""

    def __init__(self, recorder: Recorder, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._current = recorder.current
        self._parent = recorder.current_span()
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before = self._current.get()
        try:
            self._current.set(self._parent)
            return self._function(*args, **kwargs)
        finally:
            self._current.set(before)

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process there is no parent to join, so only the function goes."""
        return functools.partial, (self._function,)
