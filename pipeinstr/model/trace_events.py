"""One event of a torch.profiler trace, and which events lie inside which."""

from __future__ import annotations

from typing import Any, NamedTuple


class TraceEvent(NamedTuple):
    name: str
    thread: str
    start: float  # microseconds
    duration: float
    args: dict[str, Any]

    @property
    def end(self) -> float:
        return self.start + self.duration


def containers_of(events: list[TraceEvent], containers: list[TraceEvent]) -> list[list[TraceEvent]]:
    """For each event, the other containers on its thread that it lies inside, outermost first."""
    found: list[list[TraceEvent]] = [[] for _ in events]
    asked = {id(event) for event in events}
    sweep = [(event, at) for at, event in enumerate(events)]
    sweep += [(event, -1) for event in containers if id(event) not in asked]
    is_container = {id(event) for event in containers}
    open_now: list[TraceEvent] = []
    for event, at in sorted(sweep, key=lambda pair: (pair[0].thread, pair[0].start, -pair[0].duration, pair[1])):
        open_now = [other for other in open_now if other.thread == event.thread and other.end >= event.start]
        if at >= 0:
            found[at] = [other for other in open_now if other.end + 0.002 >= event.end]  # times are rounded to 1 ns
        if id(event) in is_container:
            open_now.append(event)
    return found
