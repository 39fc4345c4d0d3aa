"""Closes a window of time when the first call after its end is about to be recorded."""

from __future__ import annotations

from pipeinstr.record.core import Span
from pipeinstr.record.recorder import NEVER, Probe, Recorder

# It waits for the end of an outermost call, where its own time is in no figure, but only through so many inner ones.
_PATIENCE = 32


class WindowProbe(Probe):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.watch_at, self._passed_over = -NEVER, 0

    def after_call(self, span: Span, now: int) -> int:
        if now < self.watch_at:
            return now
        if span.parent is not None and self._passed_over < _PATIENCE:
            self._passed_over += 1
        else:
            self._recorder.turn_window(now)
            recording = self._recorder.recording
            self.watch_at, self._passed_over = recording.windows.end_ns - recording.epoch_ns, 0
        return now

    def after_discard(self) -> None:
        self.watch_at = -NEVER
        self._recorder.heed_probes()

    after_fork = after_discard
