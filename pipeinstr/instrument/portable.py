"""Lets a class that we hooked be pickled by value, and then loaded where pipeinstr is not installed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any


def reduce_portably(rebuild: Callable[..., Any] | None, arguments: tuple[Any, ...], methods: str) -> tuple[Any, ...]:
    """For `__reduce__`. Without pipeinstr, or if `rebuild` gives None, it loads with methods that do nothing."""

    def load(module: str | None, function: str, arguments: tuple[Any, ...], methods: str) -> Any:
        # Nested, so that cloudpickle sends its code and not its name.
        from importlib import import_module
        from types import SimpleNamespace

        try:
            rebuilt = module and getattr(import_module(module), function)(*arguments)
        except ImportError:
            rebuilt = None
        return rebuilt or SimpleNamespace(**dict.fromkeys(methods.split(), lambda *_: None))

    return load, (rebuild and rebuild.__module__, rebuild and rebuild.__name__, arguments, methods)


def portable_method(method: Any) -> Any:
    """A bound method that pickles by its name, as one written in C does."""
    return _MethodByName(method) if isinstance(method, MethodType) else method


class _MethodByName(partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.func.__self__, self.func.__name__)  # type: ignore[attr-defined]


class OnlyHere:
    """Holds a function that is left behind when this is pickled. `run` then does nothing, and gives None."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.run = function

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_portably(None, (), "run")
