"""Measures what the recorder adds to a call on this machine, for the note on operations that are too short."""

from __future__ import annotations

import time
from collections.abc import Callable

from pipeinstr.instrument.wrappers import Function

_CALLS, _ROUNDS = 200, 5


def added_ns(timed: Callable[[Function], Function]) -> int:
    """`timed` decorates with a recorder that is not reported."""

    def empty() -> None:
        pass

    def loop(function: Function) -> int:
        start = time.perf_counter_ns()
        for _ in range(_CALLS):
            function()
        return time.perf_counter_ns() - start

    timed_loop, timed_empty = timed(loop), timed(empty)
    slow, quick = min(timed_loop(timed_empty) for _ in range(_ROUNDS)), min(loop(empty) for _ in range(_ROUNDS))
    return max(int(slow - quick) // _CALLS, 0)
