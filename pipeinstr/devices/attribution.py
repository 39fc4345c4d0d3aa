"""Says whose each moment is, from the times at which the device passed the starts and ends of timed calls.

A flow is a request, or else a thread or a task. Those starts and ends cut its time into stretches. A stretch is charged
for the device's work that it launched, and for its host time once the flow's earlier work is done. So a flow's charges
add up to the time from its start until both the host and the device have finished.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

# Even an idle stream takes some microseconds to pass an event.
_LEAST_WORK_NS = 20_000
_WORK_REMEMBERED = 256


class Charge(NamedTuple):
    """How a stretch's time differs from the host's."""

    hidden_ns: int  # host time that is not its own: the device was running the flow's earlier work, or it was queueing
    launched_ns: int  # its work on the device, after the host had moved on
    queue_ns: int  # for which other flows' work held it up


class _Work(NamedTuple):
    start: int
    end: int
    launchers: Sequence[Flow]


class Stream:
    """One of a device's queues."""

    def __init__(self) -> None:
        self.passed_ns: int | None = None  # when it passed its latest event, on the device's clock
        self.passed_at = 0  # and on the host's
        self.in_model: dict[Flow, None] = {}  # the flows that were inside a model's call at that event
        self.work: deque[_Work] = deque(maxlen=_WORK_REMEMBERED)

    def add_event(self, flow: Flow, fired_ns: int, fired_at: int, recorded_by: int) -> int:
        """An event that fires late had work before it, launched since the last event. Returns how long that took."""
        work_ns = fired_at - recorded_by
        if self.passed_ns is not None:
            work_ns = min(work_ns, fired_ns - self.passed_ns)
        self.passed_ns, self.passed_at = fired_ns, fired_at
        if work_ns < _LEAST_WORK_NS:
            return 0
        # Events do not say which thread launched a kernel. One that was in a model's call is the likeliest.
        launchers = list(self.in_model) or [flow]
        self.work.append(_Work(fired_at - work_ns, fired_at, launchers))
        for launcher in launchers:
            launcher.launched_until = max(launcher.launched_until, fired_at)
        return work_ns

    def others_work_ns(self, flow: Flow, start: int, end: int) -> int:
        """Flows that launched side by side share their work evenly."""
        total_ns = 0
        for work in reversed(self.work):
            if work.end <= start:
                break
            overlap_ns = max(min(work.end, end) - max(work.start, start), 0)
            total_ns += overlap_ns - (overlap_ns // len(work.launchers) if flow in work.launchers else 0)
        return total_ns


class Flow:
    """All its times are on the host's clock."""

    def __init__(self, now: int) -> None:
        self.began_at = now  # of the present stretch
        self.done_at = now  # when the device finishes the work of the earlier stretches
        self.launched_until = now  # the same, with what is known of the present one
        self._streams: Sequence[Stream] = ()
        self.is_in_model = False
        self._backlog_until = now  # when the device finishes all that any flow had launched before the present stretch

    def end_stretch(self, now: int, streams: Sequence[Stream]) -> Charge:
        """`streams` are those of the events that end it, if any."""
        self._streams = self._streams or streams
        began_at, done_at = self.began_at, self.done_at
        hidden_ns = max(min(done_at, now) - began_at, 0)
        shown_from = max(began_at, done_at)
        waited_ns = 0
        if self.is_in_model:
            waited_ns = self._others_work_ns(shown_from, now)
        elif began_at < done_at and self._backlog_until <= now:
            # It has probably read a result, which waits for all that is on the stream.
            waited_ns = self._others_work_ns(done_at, self._backlog_until)
        ahead_from = max(shown_from, now)
        ahead_ns = max(self.launched_until - ahead_from, 0)
        queued_ns = self._others_work_ns(ahead_from, self.launched_until)
        self.done_at = self.launched_until
        return Charge(hidden_ns + waited_ns, ahead_ns - queued_ns, waited_ns + queued_ns)

    def begin_stretch(self, now: int, streams: Sequence[Stream], is_in_model: bool) -> None:
        """Without `streams`, it is taken to be on the same ones as before."""
        for stream in self._streams:
            stream.in_model.pop(self, None)
        self.began_at = self._backlog_until = now
        self._streams, self.is_in_model = streams or self._streams, is_in_model
        for stream in self._streams:
            self._backlog_until = max(self._backlog_until, stream.passed_at)
            if is_in_model:
                stream.in_model[self] = None

    def _others_work_ns(self, start: int, end: int) -> int:
        if end <= start:
            return 0
        longest_ns = max((stream.others_work_ns(self, start, end) for stream in self._streams), default=0)
        return min(longest_ns, end - start)
