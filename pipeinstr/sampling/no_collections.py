"""Keeps the garbage collector off the fallback sampler's thread, where it would run the program's finalizers.

A collection starts on whichever thread allocates or, from Python 3.12, next runs any bytecode. So the thresholds are
out of reach whenever that thread runs, which is a fiftieth of the time. Not `gc.disable`: programs save and restore
that, and Python 3.12.1 runs a collection that is already due in spite of it.

Between waking and raising the thresholds, the thread may do neither of the two. So those steps are chained iterators,
which one call into C runs from the first to the last.
"""

from __future__ import annotations

from collections.abc import Iterator
from gc import get_threshold, set_threshold
from itertools import chain, starmap
from typing import Any

_OUT_OF_REACH = 1 << 30


class NoCollections:
    """Making one holds collections off. Do so before starting the thread, which then owns it."""

    def __init__(self) -> None:
        self._usual = get_threshold()
        set_threshold(_OUT_OF_REACH, _OUT_OF_REACH, _OUT_OF_REACH)

    def wait(self, lock: Any, seconds: float, release_first: Any = None) -> bool:
        """`lock.acquire`, with the collector as the program has it meanwhile. `release_first` is another lock."""
        # Python keeps a freed tuple for the next of its size, so reading the thresholds allocates nothing.
        spare = [(seconds, seconds, seconds)]
        steps: Iterator[Any] = chain(
            self.last_steps(),
            starmap(type(lock).release, [] if release_first is None else [(release_first,)]),
            starmap(lock.acquire, [(True, seconds)]),
            starmap(spare.clear, [()]),
            starmap(get_threshold, [()]),
            starmap(set_threshold, [(_OUT_OF_REACH, _OUT_OF_REACH, _OUT_OF_REACH)]),
        )
        *_, was_acquired, _, thresholds, _ = steps
        if thresholds[0] != _OUT_OF_REACH:  # or else the program saved ours, and has just put them back
            self._usual = thresholds
        return bool(was_acquired)

    def last_steps(self) -> Iterator[Any]:
        """Running these gives the program its thresholds back, unless it has set others."""
        is_ours = get_threshold()[0] == _OUT_OF_REACH
        return starmap(set_threshold, [self._usual] if is_ours else [])
