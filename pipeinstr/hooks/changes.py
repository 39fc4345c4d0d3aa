"""Changes to a library that stand or fall together. Half of a hook may break what the whole would leave working."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pipeinstr.common.interrupts import ignoring

_undo: ContextVar[list[Callable[[], None]] | None] = ContextVar("undo", default=None)


@contextmanager
def all_or_none() -> Iterator[None]:
    """Takes back each `put` if the block raises. A block inside it is another hook's, and stands on its own."""
    steps: list[Callable[[], None]] = []
    token = _undo.set(steps)
    try:
        yield
    except BaseException:
        for step in reversed(steps):
            with ignoring(Exception):
                step()
        raise
    finally:
        _undo.reset(token)


def put(owner: Any, name: str, value: Any) -> None:
    """`setattr`, for the attributes of a library."""
    if (steps := _undo.get()) is not None:
        own = getattr(owner, "__dict__", None)
        if own is None or name in own:
            steps.append(partial(setattr, owner, name, getattr(owner, name) if own is None else own[name]))
        else:
            steps.append(partial(delattr, owner, name))
    setattr(owner, name, value)
