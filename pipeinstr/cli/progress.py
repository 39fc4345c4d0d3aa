"""The progress line of `ab` and `sweep`."""

from __future__ import annotations

import time

from pipeinstr.common import stderr

_BAR_WIDTH = 24


class ProgressLine:
    def __init__(self, total: int, may_end_early: bool = False) -> None:
        self._total = total
        self._at_most = "at most " if may_end_early else ""
        self._started = time.monotonic()

    def show(self, done: int, label: str) -> None:
        """On a terminal it replaces the line before."""
        bar = "#" * (_BAR_WIDTH * done // self._total)
        line = f"[{bar:<{_BAR_WIDTH}}] {done + 1} of {self._at_most}{self._total}{self._time_left(done)}: {label}"
        if not stderr.show_status(line):
            stderr.write(f"{stderr.printable(line)}\n")

    def clear(self) -> None:
        stderr.show_status("")

    def _time_left(self, done: int) -> str:
        if not done:
            return ""
        seconds_each = (time.monotonic() - self._started) / done
        minutes, seconds = divmod(round(seconds_each * (self._total - done)), 60)
        return f", {self._at_most}{minutes}:{seconds:02} left"
