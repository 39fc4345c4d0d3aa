"""Chooses the core: the compiled one, or its Python twin if that was not built or PIPEINSTR_PURE_PYTHON is on."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeinstr.config import is_switched_on
from pipeinstr.model.sample import KEY_BITS, MAX_EVENTS
from pipeinstr.record.collector_times import collected_at
from pipeinstr.record.marks import seen_before
from pipeinstr.record.rows import LATEST_CALLS, MAX_PENDING, ROW_WORDS
from pipeinstr.record.variable import collecting

__all__ = ["RECORDER", "Block", "Core", "Path", "Site", "Span", "Stepper", "Timeline", "Variable"]


def _load_compiled() -> Any:
    if is_switched_on("PIPEINSTR_PURE_PYTHON"):
        return None
    try:
        compiled = import_module("pipeinstr.record._core")
    except ImportError:
        return None
    if compiled.ROW_WORDS.split() != list(ROW_WORDS):  # built from other sources than these
        return None
    limits = (MAX_EVENTS, MAX_PENDING, LATEST_CALLS, KEY_BITS)
    shared = (collecting, collected_at, seen_before)
    compiled.configure(*shared, True, *limits)
    compiled.configure(*shared, Context().run(_copies_keep_their_value, compiled.Variable()), *limits)
    return compiled


def _copies_keep_their_value(variable: Any) -> bool:
    """The compiled variable is changed in place, which rests on how this Python builds its contexts."""
    variable.set("first")
    shared, changed = copy_context(), copy_context()
    changed.run(type(variable)().set, "a map of its own")
    for value in ("second", "third"):
        variable.set(value)
    return (shared.run(variable.get), changed.run(variable.get), variable.get()) == ("first", "first", "third")


_compiled = _load_compiled()
RECORDER = "python" if _compiled is None else "compiled"

if TYPE_CHECKING or _compiled is None:
    from pipeinstr.record.python_core import Block, Core, Site, Span, Stepper
    from pipeinstr.record.python_gaps import Timeline
    from pipeinstr.record.python_rows import Path
    from pipeinstr.record.variable import Variable
else:
    Block, Core, Path, Site, Span, Stepper, Timeline, Variable = (getattr(_compiled, name) for name in __all__[1:])

# Memory with a mirror for a file, which only the compiled core keeps up to date.
Chunk: Any = getattr(_compiled, "Chunk", None)
update_mirror: Callable[[memoryview], None] = getattr(_compiled, "update_mirror", lambda part: None)
