"""The start or the end of a timed call, as it waits for the device to pass it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeinstr.devices.attribution import Flow, Stream
from pipeinstr.devices.clock import DeviceClock
from pipeinstr.record.paths import Path

# A step is quiet once so many of its calls in a row have left next to nothing for the device to do.
_QUIET_CALLS = 8
_QUIET_LOOK_EVERY_NS = 20_000_000
_LITTLE_WORK_NS, _LITTLE_WORK_SHARE = 50_000, 0.02


class Step:
    """One call path, and which of its calls get events."""

    def __init__(self, path: Path, may_launch: bool, is_in_model: bool) -> None:
        self.path, self.may_launch, self.is_in_model = path, may_launch, is_in_model
        self._quiet_calls = 0
        self._looked_at = 0

    def takes_events(self, now: int) -> bool:
        """The host's time is right for a quiet step, and events would only slow it. So it has them now and then."""
        if self._quiet_calls >= _QUIET_CALLS and now - self._looked_at < _QUIET_LOOK_EVERY_NS:
            return False
        self._looked_at = now
        return True

    def count_call(self, host_ns: int, work_ns: int) -> None:
        is_quiet = work_ns < _LITTLE_WORK_NS + _LITTLE_WORK_SHARE * host_ns
        self._quiet_calls = self._quiet_calls + 1 if is_quiet else 0


class Track:
    """A flow, with what ties it to the recording."""

    def __init__(self, now: int) -> None:
        self.flow = Flow(now)
        self.latest: Mark | None = None  # until it is read
        # No mark may ever end the gap after its latest call, so that is credited in advance: the row, and how much.
        self.advance: tuple[Any, int] | None = None

    def may_be_behind(self) -> bool:
        """If not, a mark without events would change nothing."""
        flow = self.flow
        return self.latest is not None or flow.done_at > flow.began_at or flow.is_in_model


class OpenCall(NamedTuple):
    flow_key: Hashable
    began_at: int
    start: Mark | None


class Recorded(NamedTuple):
    event: Any
    clock: DeviceClock
    stream: Stream | None  # None for a tie
    after: int  # a host time before it was recorded


@dataclass(slots=True, eq=False)
class Mark:
    track: Track
    step: Step
    caller: Step | None
    at: int  # the host's time when the stretch before it ended
    call: OpenCall | None = None  # for an end
    gap: Any = None  # for the start of an outermost call: the row of the gap before it
    timeline: Any = None  # for the end of one
    events: Sequence[Recorded] = ()
    recorded_by: int = 0  # the host's time when the next stretch began
    # Once it is read:
    fired_ns: dict[DeviceClock, int] | None = None
    work_ns: int = 0
    reached_at: int = 0  # when both the host and the flow's work on the device had got here
