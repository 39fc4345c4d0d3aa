"""`events` mode: device time from pairs of events, read once the device has passed them.

It never waits, except on MPS, where reading does. There the events are read only for a report, or to make room.
"""

from __future__ import annotations

from collections import defaultdict, deque
from threading import Lock
from typing import Any, NamedTuple

from pipeinstr.devices.backends import Backend
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Recorder

MAX_PENDING = 2048


class _EventPair(NamedTuple):
    device: int
    start: Any
    end: Any


class EventTimer:
    def __init__(self, recorder: Recorder, backend: Backend) -> None:
        self._recorder = recorder
        self._backend = backend
        self._open: dict[Span, list[_EventPair]] = {}
        self._pending: deque[tuple[Path, list[_EventPair]]] = deque()
        self._pool: defaultdict[int, list[Any]] = defaultdict(list)  # an event is bound to its first device
        self._resolving = Lock()

    @property
    def unresolved(self) -> int:
        return len(self._pending)

    def enter(self, span: Span, devices: list[int]) -> None:
        if devices and self._backend.reading_events_waits and self._is_full():
            self.resolve()
        if self._is_full():
            self._recorder.note(
                f"The device fell over {MAX_PENDING:,} calls behind, so some have no device time. "
                "Time fewer, larger operations."
            )
        elif devices:
            pairs = self._open[span] = [
                _EventPair(device, self._event(device), self._event(device)) for device in devices
            ]
            for pair in pairs:
                self._backend.record(pair.start, pair.device)

    def leave(self, span: Span, devices: list[int]) -> None:
        pairs = self._open.pop(span, None)
        if devices:
            if pairs is not None:
                for pair in pairs:
                    self._backend.record(pair.end, pair.device)
                self._pending.append((span.path, pairs))
            if not self._backend.reading_events_waits:
                self.resolve()

    def resolve(self) -> None:
        """Give their device time to the calls whose events the device has passed."""
        if not self._resolving.acquire(blocking=False):
            return
        try:
            while self._pending and self._has_passed_oldest():
                path, pairs = self._pending.popleft()
                took_ms = max(self._backend.elapsed_ms(pair.start, pair.end) for pair in pairs)
                path.add_device_time(max(round(took_ms * 1e6), 0))
                # On MPS, an event that is recorded again can be read with its earlier time.
                if not self._backend.reading_events_waits:
                    for pair in pairs:
                        self._pool[pair.device] += pair.start, pair.end
        finally:
            self._resolving.release()

    def _has_passed_oldest(self) -> bool:
        _, pairs = self._pending[0]
        return all(pair.end.query() and pair.start.query() for pair in pairs)

    def _is_full(self) -> bool:
        return len(self._pending) + len(self._open) >= MAX_PENDING

    def _event(self, device: int) -> Any:
        try:
            return self._pool[device].pop()
        except IndexError:
            return self._backend.new_event()
