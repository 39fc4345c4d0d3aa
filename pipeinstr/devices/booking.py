"""Reads a mark that the device has passed, and adds what it shows to the rows."""

from __future__ import annotations

from pipeinstr.devices.attribution import Charge
from pipeinstr.devices.marks import Mark, OpenCall, Step
from pipeinstr.model.roles import Role
from pipeinstr.record.device_figures import add_device_figure, extend_period


def book(mark: Mark, now: int) -> None:
    """Marks must come in the order in which they were recorded."""
    track, flow = mark.track, mark.track.flow
    streams = []
    mark.fired_ns = {}
    for event, clock, stream, recorded_after in mark.events:
        fired_ns, fired_at = clock.read(event, recorded_after, now, is_tie=stream is None)
        if stream is not None:
            mark.work_ns = max(mark.work_ns, stream.add_event(flow, fired_ns, fired_at, mark.recorded_by))
            mark.fired_ns[clock] = fired_ns
            streams.append(stream)
    charge = flow.end_stretch(mark.at, streams)
    mark.reached_at = max(mark.at, flow.done_at)
    if track.advance is not None:
        (row, hidden_ns), track.advance = track.advance, None
        add_device_figure(row, "hidden_ns", -hidden_ns)
    running: Step | None
    if mark.call is None:
        _book_start(mark, charge)
        running = mark.step
    else:
        _book_end(mark, mark.call, charge)
        running = mark.caller
    flow.begin_stretch(mark.recorded_by, streams, running is not None and running.is_in_model)
    if track.latest is mark:
        track.latest = None
        _credit_open_gap(mark)


def _book_start(mark: Mark, charge: Charge) -> None:
    """The stretch before it is its caller's own time, or a gap."""
    path, caller = mark.step.path, mark.caller
    row = mark.gap if caller is None else caller.path
    if row is not None:
        add_device_figure(row, "hidden_ns", charge.hidden_ns)
    if caller is not None and (caller.is_in_model or caller.path.is_staged):
        add_device_figure(caller.path, "launched_ns", charge.launched_ns)
    else:
        add_device_figure(path, "launched_before_ns", charge.launched_ns)
    add_device_figure(path, "device_queue_ns", charge.queue_ns)


def _book_end(mark: Mark, call: OpenCall, charge: Charge) -> None:
    path, flow = mark.step.path, mark.track.flow
    add_device_figure(path, "hidden_ns", charge.hidden_ns)
    add_device_figure(path, "launched_ns", charge.launched_ns)
    add_device_figure(path, "device_queue_ns", charge.queue_ns)
    if mark.caller is None and path.role is not Role.REQUEST and flow.done_at > mark.at:
        extend_period(path, flow.done_at)
    if mark.step.may_launch:
        _book_whole_call(mark, call)


def _book_whole_call(end: Mark, call: OpenCall) -> None:
    step, start = end.step, call.start
    if start is not None and start.fired_ns and end.fired_ns:
        both = start.fired_ns.keys() & end.fired_ns.keys()
        took_ns = max((end.fired_ns[clock] - start.fired_ns[clock] for clock in both), default=0)
        step.count_call(end.at - start.at, start.work_ns + end.work_ns)
    else:
        took_ns = end.reached_at - (call.began_at if start is None else start.reached_at)
    step.path.add_device_time(max(took_ns, 0))


def _credit_open_gap(mark: Mark) -> None:
    flow = mark.track.flow
    if mark.timeline is not None and flow.done_at > flow.began_at:
        row, hidden_ns = mark.track.advance = mark.timeline.open_gap, flow.done_at - flow.began_at
        add_device_figure(row, "hidden_ns", hidden_ns)
