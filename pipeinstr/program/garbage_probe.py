"""Notes how long the garbage collector ran while each outermost operation was in use."""

from __future__ import annotations

from dataclasses import dataclass

from pipeinstr.model.evidence import CollectorTime
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import NONE
from pipeinstr.record.collector_times import collecting_ns
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import NEVER, Probe, Recorder

_LOOK_EVERY_NS = 5_000_000


@dataclass(slots=True)
class _Readings:
    """Of the collector's total time."""

    first: int
    last: int
    largest_step: int = 0


class GarbageProbe(Probe):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.after_discard()

    def after_call(self, span: Span, now: int) -> int:
        """Imports collect much garbage, so only what comes between the first call of a path and its last counts."""
        self.watch_at = now + _LOOK_EVERY_NS
        path = (span.root or span).path
        if path.is_measured and (span.root is None or path in self._collected or path.word("calls")):
            collected = collecting_ns()
            if collected is not None:
                readings = self._collected.get(path) or self._collected.setdefault(
                    path, _Readings(collected, collected)
                )
                readings.largest_step = max(readings.largest_step, collected - readings.last)
                readings.last = collected
        return now

    def describe(self, shard: Shard) -> None:
        for path, readings in list(self._collected.items()):
            if readings.last > readings.first and self._recorder.has_real_clock:
                site = NONE if path.parent is None else path.parent.site
                time_ns = readings.last - readings.first
                shard.evidence.append(CollectorTime(time_ns, readings.largest_step, operation=path.op.name, site=site))

    def after_discard(self) -> None:
        self._collected: dict[Path, _Readings] = {}
        self.watch_at = -NEVER

    after_fork = after_discard
