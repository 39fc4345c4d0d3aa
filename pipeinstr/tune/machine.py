"""Notices when other programs take the cores during a trial. What wins then may lose on a quiet machine."""

from __future__ import annotations

import os

from pipeinstr.common.unpatched import time
from pipeinstr.launch.metadata import usable_cores

_ENOUGH = 0.7  # of the usable cores were ours or idle
_SHORTEST_S = 0.2  # the system counts idle time in hundredths of a second


class LoadWatch:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._free_before_s = _free_seconds()

    def was_busy(self) -> bool:
        """Since this was made. False where the system does not tell."""
        free_s, seconds = _free_seconds(), time.monotonic() - self._began
        if free_s is None or self._free_before_s is None or seconds < _SHORTEST_S:
            return False
        return free_s - self._free_before_s < _ENOUGH * usable_cores() * seconds


def _free_seconds() -> float | None:
    """The time that our cores have been idle, or at work for this process."""
    try:
        names = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        with open("/proc/stat", encoding="ascii") as file:
            rows = [line.split() for line in file]
        ticks = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in names)
    except (OSError, AttributeError, ValueError, IndexError):
        return None
    return ticks / os.sysconf("SC_CLK_TCK") + time.process_time() if ticks else None
