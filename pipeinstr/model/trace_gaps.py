"""Finds the times in a trace at which the device was idle, and what the host was doing about it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipeinstr.model.device_use import DeviceUse
from pipeinstr.model.trace_events import TraceEvent, containers_of

_SHORT_GAP_US = 500  # Python takes less from one operator to the next. A longer gap is other work of the host's
_LARGE_COPY_BYTES = 1_000_000
_BLOCKING_COPIES = ("cudaMemcpy", "hipMemcpy", "hipMemcpyWithStream")
_MOST = 1 << 62  # a run file holds no larger number


@dataclass(frozen=True)
class HostEvents:
    launches: dict[str, TraceEvent]  # by correlation
    runtime: list[TraceEvent]  # all calls of the device's runtime and driver
    operators: list[TraceEvent]
    calls: list[TraceEvent]  # in which waits are counted. With none, the whole trace is one call
    are_models: bool  # those calls are known to be a model's
    within: list[TraceEvent]  # if there are any, only the launches inside them count

    def launch_of(self, event: TraceEvent) -> TraceEvent | None:
        return self.launches.get(str(event.args.get("correlation")))


class _Gap(NamedTuple):
    duration: float
    launch: TraceEvent  # of the event that ended it
    wait: TraceEvent | None  # that the launching thread ended during the gap


class _Wait(NamedTuple):
    event: TraceEvent
    call: TraceEvent | None
    kernels_before: int  # since the call's start or its wait before


def measure_device_use(device: list[TraceEvent], kernels: list[TraceEvent], host: HostEvents) -> DeviceUse:
    """`device` are all device events, of which there must be one."""
    device = sorted(device, key=lambda event: event.start)
    waits = sorted((event for event in host.runtime if _is_wait(event)), key=lambda event: event.end)
    busy_us, gaps = _sweep(device, _by_thread(waits), host)
    pageable = [event for event in device if "Pageable -> Device" in event.name]
    use = DeviceUse(
        span_ns=_ns(max(event.end for event in device) - device[0].start),
        busy_ns=_ns(busy_us),
        kernels=len(kernels),
        median_kernel_ns=_ns(_median([kernel.duration for kernel in kernels])),
        launch_gaps_ns=_ns(_launch_gaps_us(gaps, host)),
        pageable_copies=len(pageable),
        pageable_bytes=min(sum(map(_bytes, pageable)), _MOST),
        large_pageable_ns=_ns(sum(event.duration for event in pageable if _bytes(event) >= _LARGE_COPY_BYTES)),
    )
    return _with_waits(use, _waits_between_kernels(waits, kernels, host), gaps, host)


def _sweep(device: list[TraceEvent], waits: dict[str, list[TraceEvent]], host: HostEvents) -> tuple[float, list[_Gap]]:
    """The busy time, and the short gaps whose next work had not been launched when the device fell idle."""
    busy_us, busy_until = 0.0, device[0].start
    gaps = []
    for event in device:
        launch, idle_us = host.launch_of(event), event.start - busy_until
        if launch is not None and launch.start > busy_until and 0 < idle_us <= _SHORT_GAP_US:
            earlier = waits.get(launch.thread, [])
            ended = bisect_right(earlier, launch.start, key=lambda wait: wait.end)
            has_waited = ended > 0 and earlier[ended - 1].end >= busy_until
            gaps.append(_Gap(idle_us, launch, earlier[ended - 1] if has_waited else None))
        busy_us += max(event.end - max(busy_until, event.start), 0)
        busy_until = max(busy_until, event.end)
    return busy_us, gaps


def _launch_gaps_us(gaps: list[_Gap], host: HostEvents) -> float:
    """Those that a graph could close: not after a wait, and not before the launch of a graph."""
    gaps = [gap for gap in gaps if gap.wait is None and "Graph" not in gap.launch.name]
    if host.within:
        places = containers_of([gap.launch for gap in gaps], host.within)
        gaps = [gap for gap, around in zip(gaps, places, strict=True) if around]
    return sum(gap.duration for gap in gaps)


def _waits_between_kernels(waits: list[TraceEvent], kernels: list[TraceEvent], host: HostEvents) -> list[_Wait]:
    """A wait at a call's start or end, or just after another, stalls nothing that the call could have gone on with."""
    launches = [launch for launch in map(host.launch_of, kernels) if launch is not None]
    by_thread = _by_thread(sorted(launches, key=lambda launch: launch.start))
    counted: dict[tuple[str, int], int] = {}  # how many of its thread's launches came before a call's latest wait
    found = []
    for wait, around in zip(waits, containers_of(waits, host.calls), strict=True):
        if host.calls and not around:
            continue
        call, on_thread = around[-1] if around else None, by_thread.get(wait.thread, [])
        first = 0 if call is None else _count_before(on_thread, call.start)
        last = len(on_thread) if call is None else _count_before(on_thread, call.end)
        before = _count_before(on_thread, wait.start)
        since = before - counted.get((wait.thread, id(call)), first)
        counted[wait.thread, id(call)] = before
        if since > 0 and before < last:
            found.append(_Wait(wait, call, since))
    return found


def _with_waits(use: DeviceUse, waits: list[_Wait], gaps: list[_Gap], host: HostEvents) -> DeviceUse:
    by_name: defaultdict[str, list[_Wait]] = defaultdict(list)
    for wait in waits:
        by_name["" if wait.call is None else wait.call.name].append(wait)
    if not by_name:
        return use
    name, chosen = max(by_name.items(), key=lambda item: len(item[1]))
    events = [wait.event for wait in chosen]
    ids = {id(event) for event in events}
    operators = Counter(around[0].name for around in containers_of(events, host.operators) if around)
    return replace(
        use,
        waiting_call=name,
        waiting_calls=max(sum(call.name == name for call in host.calls), 1),
        is_waiting_call_a_model=host.are_models,
        waits=len(chosen),
        kernels_between_waits=round(_median([wait.kernels_before for wait in chosen])),
        wait_gaps_ns=_ns(sum(gap.duration for gap in gaps if id(gap.wait) in ids)),
        waiting_operator=max(operators, key=operators.__getitem__, default=""),
    )


def _is_wait(event: TraceEvent) -> bool:
    return event.name.endswith("Synchronize") or event.name in _BLOCKING_COPIES


def _by_thread(events: list[TraceEvent]) -> dict[str, list[TraceEvent]]:
    by_thread: dict[str, list[TraceEvent]] = {}
    for event in events:
        by_thread.setdefault(event.thread, []).append(event)
    return by_thread


def _count_before(events: list[TraceEvent], time: float) -> int:
    return bisect_left(events, time, key=lambda event: event.start)


def _median(values: list[float]) -> float:
    """Not that of `statistics`, which would be one more import in the program."""
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 if ordered else 0


def _bytes(event: TraceEvent) -> int:
    size = event.args.get("bytes")
    return max(size, 0) if type(size) is int else 0


def _ns(microseconds: float) -> int:
    return min(round(microseconds * 1000), _MOST)
