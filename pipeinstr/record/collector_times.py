"""When the garbage collector ran.

Its callback here runs no Python code. If it did, a signal could be handled there, and its exception would be lost. So
the callback is `getattr`, which the collector calls with "start" or "stop", and those are properties written in C.
"""

from __future__ import annotations

import gc
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, repeat
from operator import methodcaller, setitem

from pipeinstr.common.unpatched import time

collected_at = memoryview(array("q", [0]))  # the end of the latest collection, by `time.perf_counter_ns`
_sum_of_starts, _sum_of_ends = [0], [0]


def collecting_ns() -> int | None:
    """The time that all collections have taken. None during one."""
    total = _sum_of_ends[0] - _sum_of_starts[0]
    return total if total >= 0 else None


def _stored_in(cell: object, values: Iterator[int]) -> Iterator[None]:
    return map(setitem, repeat(cell), repeat(0), values)  # type: ignore[arg-type]


def _sums_of_readings() -> Iterator[int]:
    return accumulate(iter(time.perf_counter_ns, None))


class _Phases:
    note_start = _stored_in(_sum_of_starts, _sums_of_readings()).__next__
    note_end = zip(
        _stored_in(_sum_of_ends, _sums_of_readings()),
        _stored_in(collected_at, iter(time.perf_counter_ns, None)),
        strict=False,
    ).__next__
    start, stop = property(methodcaller("note_start")), property(methodcaller("note_end"))


gc.callbacks.append(partial(getattr, _Phases()))
