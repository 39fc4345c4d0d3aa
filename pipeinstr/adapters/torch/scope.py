"""Says how the torch modules that are called from here on are to be timed. Other libraries' adapters set it too."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pipeinstr.record.core import Variable


class Scope(NamedTuple):
    """How to treat the module calls inside the current one."""

    levels_left: int = 0
    layer_names: dict[int, str] = {}  # noqa: RUF012
    name_outermost: Callable[[Any], str | None] | None = None


QUIET = Scope()
current_scope = Variable()  # None outside any model


@contextmanager
def modules_untimed(*_: Any, **__: Any) -> Iterator[None]:
    with _scoped(QUIET):
        yield


@contextmanager
def modules_named(name: Callable[[Any], str | None]) -> Iterator[None]:
    """Give the outermost module calls inside a row each, with `name(module)` or else the usual name."""
    with _scoped(Scope(name_outermost=name)):
        yield


@contextmanager
def _scoped(scope: Scope) -> Iterator[None]:
    before = current_scope.get()
    try:
        current_scope.set(scope)
        yield
    finally:
        current_scope.set(before)
