"""Puts the times at which one device passed its events on the host's clock."""

from __future__ import annotations

from typing import Any

from pipeinstr.devices.backends import Backend

_TIE_EVERY_NS = 200_000_000
_DRIFT = 2e-4  # the most by which the rates of two crystals are taken to differ
# `elapsed_time` is a float32 of milliseconds, so it is exact only from a recent event.
_REFERENCE_AGE_NS = 1_000_000_000


class DeviceClock:
    """An event fires after it is recorded, and before it is seen to have fired. That bounds the clocks' offset.

    One that is recorded on an idle stream fires at once, and so gives the offset itself: it is a tie. A program whose
    device is always behind has no such event, so ties go on a stream of our own.
    """

    def __init__(self, backend: Backend, device: int) -> None:
        self._backend, self._device = backend, device
        self._own_stream = backend.new_stream(device)
        self._spare_events: list[Any] = []  # an event is bound to its first device
        self._reference: Any = None
        self._reference_ns = 0
        self._offset_ns: int | None = None
        self._tie_recorded_at: int | None = None
        self._tied_at: int | None = None

    def record(self, stream: Any) -> Any:
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = self._backend.new_event()
        event.record(stream)
        return event

    def record_tie(self, programs_stream: Any, now: int) -> Any:
        """None if no tie is due, or none can be made now."""
        if self._tie_recorded_at is not None and now - self._tie_recorded_at < _TIE_EVERY_NS:
            return None
        stream = programs_stream if self._own_stream is None else self._own_stream
        if not stream.query():
            return None
        self._tie_recorded_at = now
        return self.record(stream)

    def read(self, event: Any, recorded_at: int, seen_at: int, is_tie: bool) -> tuple[int, int]:
        """When an event fired, on the device's clock and on the host's. The event is then ours to use again."""
        fired_ns = self._device_time_of(event)
        least, most = recorded_at - fired_ns, seen_at - fired_ns
        offset = most if self._offset_ns is None else self._offset_ns
        if is_tie:
            # A tie can be held up too, so a later one lowers the offset only as far as the clocks may have drifted.
            offset = least if self._tied_at is None else offset - round(_DRIFT * (recorded_at - self._tied_at))
            self._tied_at = recorded_at
        self._offset_ns = min(max(offset, least), most)
        return fired_ns, fired_ns + self._offset_ns

    def _device_time_of(self, event: Any) -> int:
        if self._reference is None:
            self._reference = event
            return 0
        since_ns: int = round(self._reference.elapsed_time(event) * 1e6)
        fired_ns = self._reference_ns + since_ns
        if since_ns > _REFERENCE_AGE_NS:
            self._reference, self._reference_ns, event = event, fired_ns, self._reference
        self._spare_events.append(event)
        return fired_ns
