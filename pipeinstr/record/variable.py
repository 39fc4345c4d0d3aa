"""A context variable that a finalizer may set.

Before Python 3.12 the garbage collector can start in the middle of `ContextVar.set`. If a finalizer then sets any
variable, the first call goes on with freed memory and the process crashes. Closing an abandoned timed generator is such
a finalizer. So while a thread collects garbage, what it sets is kept aside, and dropped when the collection ends.
"""

from __future__ import annotations

import gc
import sys
from contextvars import ContextVar
from functools import partial
from operator import methodcaller
from typing import Any

from pipeinstr.common.unpatched import thread

# Empty, but during a collection: then it holds the collecting thread's id, and each variable that this has set.
collecting: dict[object, Any] = {}


class Variable:
    """Its value is None until it is set."""

    def __init__(self) -> None:
        self.variable: ContextVar[Any] = ContextVar("pipeinstr", default=None)

    def get(self) -> Any:
        if collecting and thread.get_ident() in collecting and self in collecting:
            return collecting[self]
        return self.variable.get()

    def set(self, value: Any) -> None:
        if collecting and thread.get_ident() in collecting:
            collecting[self] = value
        else:
            self.variable.set(value)


class _CollectionPhases(map):  # type: ignore[type-arg]
    """Reading `start` adds this thread to `collecting`, and reading `stop` empties it.

    No Python code runs for either. If any did, a signal could be handled there, and its exception would be lost.
    """

    start = property(next)
    stop = property(methodcaller("clear"))
    clear = collecting.clear


if sys.version_info < (3, 12):
    # The collector calls this with the phase's name and a dict, which getattr takes for a default.
    gc.callbacks.append(partial(getattr, _CollectionPhases(collecting.setdefault, iter(thread.get_ident, None))))
