"""Makes the events on each thread of a Chrome trace nest, since Perfetto drops one that partly overlaps another.

An annotation begins inside one Python frame and ends inside another, and those of concurrent tasks cross each other.
"""

from __future__ import annotations

from collections import defaultdict
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

_Event = dict[str, Any]
# Of two events that cross, the less firm is cut in two. Operators and kernels never are, since they get counted.
_FIRMNESS = {"python_function": 0, "user_annotation": 1}
_FIRM = 2


def nested(events: list[_Event]) -> list[_Event]:
    """The same time under the same names. On each thread, an event comes before those inside it."""
    others = []
    threads: defaultdict[tuple[Any, Any], list[_Event]] = defaultdict(list)
    for event in events:
        if event.get("cat") == "cpu_instant_event":  # torch's export in Python has these last to the trace's end
            others.append({key: value for key, value in event.items() if key != "dur"} | {"ph": "i", "s": "t"})
        elif event.get("ph") == "X":
            threads[event.get("pid"), event.get("tid")].append(event)
        else:
            others.append(event)
    return others + [event for on_thread in threads.values() for event in _nested_on_thread(on_thread)]


def _nested_on_thread(events: list[_Event]) -> list[_Event]:
    order = count()
    waiting = [(_start(event), -_end(event), next(order), event) for event in events]
    heapify(waiting)
    placed: list[_Event] = []
    open_now: list[tuple[int, int]] = []  # the end of each, and its index in `placed`

    def put_back(*pieces: _Event) -> None:
        for piece in pieces:
            heappush(waiting, (_start(piece), -_end(piece), next(order), piece))

    while waiting:
        start, negated_end, _, event = heappop(waiting)
        while open_now and open_now[-1][0] <= start:
            open_now.pop()
        if open_now and open_now[-1][0] < -negated_end:
            outer_end, at = open_now[-1]
            if _firmness(placed[at]) < _firmness(event):
                placed[at], rest = _cut(placed[at], start)
                open_now.pop()
                put_back(event, rest)
                continue
            if _firmness(event) < _FIRM:
                event, rest = _cut(event, outer_end)
                negated_end = -outer_end
                put_back(rest)
        open_now.append((-negated_end, len(placed)))
        placed.append(event)
    return placed


def _cut(event: _Event, at: int) -> tuple[_Event, _Event]:
    ts = _as_us(at)
    if _as_ns(ts) < at:  # times are so large that a float can be a nanosecond out
        ts = _as_us(at + 1)
    rest = {"ts": ts, "dur": _as_us(max(_end(event) - _as_ns(ts), 0))}
    return event | {"dur": _as_us(at - _start(event))}, event | rest


def _firmness(event: _Event) -> int:
    return _FIRMNESS.get(event.get("cat", ""), _FIRM)


def _start(event: _Event) -> int:
    return _as_ns(event["ts"])


def _end(event: _Event) -> int:
    return _start(event) + _as_ns(event.get("dur", 0))


def _as_ns(microseconds: float) -> int:
    return round(microseconds * 1000)


def _as_us(nanoseconds: int) -> float:
    return nanoseconds / 1000 if nanoseconds % 1000 else nanoseconds // 1000
