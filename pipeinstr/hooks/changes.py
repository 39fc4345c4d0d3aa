"""Changes to a library that stand or fall together. Half of a hook may break what the whole would leave working."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.private_wrapt import apply_patch

_undo: ContextVar[list[Callable[[], None]] | None] = ContextVar("undo", default=None)


@contextmanager
def all_or_none(*, is_part: bool = False) -> Iterator[None]:
    """Takes back each `put` if the block raises.

    A block inside it is another hook's and stands on its own, unless `is_part` says that it falls with this one too.
    """
    outer_steps = _undo.get()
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
    if is_part and outer_steps is not None:
        outer_steps.extend(steps)


def put(owner: Any, name: str, value: Any) -> None:
    """`setattr`, for the attributes of a library."""
    steps = _undo.get()
    if steps is not None:
        steps.append(_restorer(owner, name))
    apply_patch(owner, name, value)


def put_in_namespace(namespace: dict[str, Any], name: str, value: Any) -> None:
    """`put` for a name that a module has already, without asking the module."""
    steps = _undo.get()
    if steps is not None:
        steps.append(partial(namespace.__setitem__, name, namespace[name]))
    namespace[name] = value


def _restorer(owner: Any, name: str) -> Callable[[], None]:
    """A function that makes the attribute what it is now."""
    own = getattr(owner, "__dict__", None)
    if own is None:
        return partial(setattr, owner, name, getattr(owner, name))
    if name in own:
        return partial(setattr, owner, name, own[name])
    return partial(delattr, owner, name)
