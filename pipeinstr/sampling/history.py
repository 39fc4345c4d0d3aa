"""When each stack was sampled, for the fallback sampler. The native twin is _sampler_history.h.

It holds each stack's time in periods of Unix time. The latest are a second long, and older ones are joined. They have
the lengths of the windows in model/windows.py, and so line up with those. A period has all its stacks or is dropped,
since a stack that was missing from old ones would seem to have become slower.
"""

from __future__ import annotations

from itertools import chain

LENGTHS_S = (10, 60, 300, 1800, 10_800, *(43_200 << doublings for doublings in range(16)))
_PATIENCE = 4  # periods are joined to a length once they are this many times as old
_MAX_TIMES, _MAX_PERIODS = 50_000, 400


class _Period:
    def __init__(self, start_s: int) -> None:
        self.start_s = start_s
        self.length_s = 1
        self.times_ns: dict[int, int] = {}  # by twice the stack's number, plus 1 for a coroutine at an await


class History:
    def __init__(self) -> None:
        self.epoch_ns: int | None = None  # Unix time when the samples' clock read 0. Nothing is kept without it
        self.clear()

    def clear(self) -> None:
        self._periods: list[_Period] = []
        self._patience = _PATIENCE

    def move_on_to(self, time_ns: int) -> None:
        if self.epoch_ns is None:
            return
        now_s = (time_ns + self.epoch_ns) // 10**9
        if self._periods and now_s <= self._periods[-1].start_s:
            return
        self._join_old_periods(now_s)
        while len(self._periods) >= _MAX_PERIODS or sum(len(one.times_ns) for one in self._periods) > _MAX_TIMES:
            if self._patience:
                self._patience //= 2
                self._join_old_periods(now_s)
            else:
                del self._periods[0]
        self._periods.append(_Period(now_s))

    def add(self, stack: int, is_awaiting: bool, time_ns: int) -> None:
        if stack and self._periods:
            times_ns = self._periods[-1].times_ns
            key = 2 * stack + is_awaiting
            times_ns[key] = times_ns.get(key, 0) + time_ns

    def as_numbers(self) -> list[list[int]]:
        return [[one.start_s, one.length_s, *chain.from_iterable(one.times_ns.items())] for one in self._periods]

    def _join_old_periods(self, now_s: int) -> None:
        kept: list[_Period] = []
        for period in self._periods:
            for longer in LENGTHS_S:
                start_s = period.start_s - period.start_s % longer
                if now_s - start_s - longer < self._patience * longer:
                    break
                if longer > period.length_s:
                    period.start_s, period.length_s = start_s, longer
            if kept and kept[-1].start_s == period.start_s:
                for key, time_ns in period.times_ns.items():
                    kept[-1].times_ns[key] = kept[-1].times_ns.get(key, 0) + time_ns
            else:
                kept.append(period)
        self._periods = kept
