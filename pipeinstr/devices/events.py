"""`events` mode: marks the start and the end of each timed call, and reads the marks once the device has passed them.

Nothing here waits for the device, and it is asked only from the program's own threads, at their timed calls.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Hashable
from typing import Any
from weakref import ref

from pipeinstr.common.unpatched import thread
from pipeinstr.devices.attribution import Stream
from pipeinstr.devices.backends import Backend
from pipeinstr.devices.booking import book
from pipeinstr.devices.clock import DeviceClock
from pipeinstr.devices.marks import Mark, OpenCall, Recorded, Step, Track
from pipeinstr.instrument.tasks import current_task
from pipeinstr.model.labels import INFERENCE, get_inference_operations
from pipeinstr.model.names import is_named_like_inference
from pipeinstr.model.roles import Role
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Recorder

MAX_PENDING = 2048  # calls
_MAX_TRACKS, _MAX_STREAMS = 10_000, 256


class _ThisThread(thread._local):
    def __init__(self) -> None:
        self.has_recorded = False
        self.flow_key = object()


def may_launch(span: Span) -> bool:
    """A wait, a call over the network and a web framework's own steps give the device no work."""
    return span.path.role in (Role.STEP, Role.LOADING, Role.BATCH) and not span.site.is_frameworks


class EventTimer:
    def __init__(self, recorder: Recorder, backend: Backend) -> None:
        self._recorder = recorder
        self._backend = backend
        self._open: dict[Span, OpenCall] = {}
        self._steps: dict[Path, Step] = {}
        self._tracks: dict[Hashable, Track] = {}
        self._clocks: dict[int, DeviceClock] = {}
        self._streams: dict[tuple[int, int], Stream] = {}
        self._pending: deque[Mark] = deque()
        # Marks must be in the order of their events. A signal handler may run timed code while it is held.
        self._recording = thread.RLock()
        self._reading = thread.allocate_lock()
        self._this_thread = _ThisThread()

    @property
    def unresolved(self) -> int:
        return sum(mark.call is not None and bool(mark.events) for mark in list(self._pending))

    def enter(self, span: Span) -> None:
        now, step = self._recorder.clock(), self._step_of(span)
        outer = self._open.get(span.parent) if span.parent is not None else None
        key = self._flow_key(span) if outer is None else outer.flow_key
        start = None
        if len(self._pending) >= 2 * MAX_PENDING:
            self._recorder.note(
                f"The device fell over {MAX_PENDING:,} calls behind, so the work of some counts as untimed device "
                "work. Time fewer, larger operations."
            )
            self.resolve()
            return
        takes_events = step.may_launch and step.takes_events(now)
        if (track := self._track(key, now, takes_events)) is not None:
            start = Mark(track, step, self._caller_of(span), now)
            if (timeline := self._timeline_of(span)) is not None:
                start.gap = timeline.gap
            self._add(start, takes_events)
        self._open[span] = OpenCall(key, now, start)

    def leave(self, span: Span, now: int) -> None:
        call, step = self._open.pop(span, None), self._step_of(span)
        if call is not None:
            takes_events = bool(call.start and call.start.events)
        elif len(self._pending) >= 2 * MAX_PENDING:
            return
        else:  # it has brought the device into use
            call, takes_events = OpenCall(self._flow_key(span), span.start, None), step.may_launch
        key = call.flow_key
        if (track := self._track(key, now, takes_events)) is not None:
            mark = Mark(track, step, self._caller_of(span), now, call)
            mark.timeline = self._timeline_of(span)
            # Before its events, so that the time that reading takes is in no stretch.
            if takes_events:
                self.resolve()
            self._add(mark, takes_events)
        elif step.may_launch:
            span.path.add_device_time(now - call.began_at)  # the device keeps pace with a quiet step
        if key is span and self._tracks.pop(key, None) is not None:
            self.resolve()

    def resolve(self) -> None:
        """Read the marks that the device has passed."""
        if not self._pending or self._reading.locked():
            return
        with self._backend.usable_devices() as devices:
            if devices and not self._reading.locked():
                with self._reading:
                    self._read_passed_marks()

    def resolve_for_report(self) -> None:
        """A thread that only serves metrics has never touched the device, and asking could give it a context there."""
        threading = sys.modules.get("threading")
        if self._this_thread.has_recorded or threading is None or threading.main_thread().ident == thread.get_ident():
            self.resolve()

    def forget_paths(self) -> None:
        self._steps = {}

    def _read_passed_marks(self) -> None:
        while self._pending and all(recorded.event.query() for recorded in self._pending[0].events):
            book(self._pending.popleft(), self._recorder.clock())

    def _add(self, mark: Mark, takes_events: bool) -> None:
        if takes_events:
            self._this_thread.has_recorded = True
            with self._backend.usable_devices() as devices, self._recording:
                mark.events = [recorded for device in devices for recorded in self._record(device)]
                self._append(mark)
        else:
            self._append(mark)

    def _append(self, mark: Mark) -> None:
        mark.recorded_by, mark.track.latest = self._recorder.clock(), mark
        self._pending.append(mark)

    def _record(self, device: int) -> list[Recorded]:
        if device not in self._clocks:
            self._clocks[device] = DeviceClock(self._backend, device)
        clock, stream = self._clocks[device], self._backend.current_stream(device)
        key = device, self._backend.handle_of(stream)
        if key not in self._streams:
            if len(self._streams) >= _MAX_STREAMS:
                self._streams.clear()
            self._streams[key] = Stream()
        now, recorded = self._recorder.clock(), []
        if (tie := clock.record_tie(stream, now)) is not None:
            recorded.append(Recorded(tie, clock, None, now))
        now = self._recorder.clock()
        recorded.append(Recorded(clock.record(stream), clock, self._streams[key], now))
        return recorded

    def _track(self, key: Hashable, now: int, takes_events: bool) -> Track | None:
        """None if a mark could show nothing, since the device has no work of this flow's to do."""
        track = self._tracks.get(key)
        if not takes_events:
            if track is not None and track.latest is not None:
                self.resolve()  # or each unread mark would call for the next
            return track if track is not None and track.may_be_behind() else None
        if track is None:
            if len(self._tracks) >= _MAX_TRACKS:  # most are of threads and tasks that have ended
                by_age = sorted(self._tracks.copy().items(), key=lambda pair: pair[1].flow.began_at)
                self._tracks = dict(by_age[_MAX_TRACKS // 2 :])
            track = self._tracks[key] = Track(now)
        return track

    def _flow_key(self, span: Span) -> Hashable:
        """Not the id of a thread or a task, which goes to a new one as soon as it has ended."""
        root: Span = span.root or span
        if root.path.role is Role.REQUEST:  # it may move between threads
            return root
        task = current_task()
        return self._this_thread.flow_key if task is None else ref(task)

    def _step_of(self, span: Span) -> Step:
        path = span.path
        if (step := self._steps.get(path)) is None:
            step = self._steps[path] = Step(path, may_launch(span), _is_in_model(path))
        return step

    def _caller_of(self, span: Span) -> Step | None:
        return None if span.parent is None else self._step_of(span.parent)

    def _timeline_of(self, span: Span) -> Any:
        """That of an outermost call, if the gaps around it are measured."""
        locator = self._recorder.locator
        if span.parent is not None or locator is None:
            return None
        timeline = locator.own_timeline()
        return timeline if timeline.call is span else None


def _is_in_model(path: Path) -> bool:
    """Stages are settled only for a report, so this goes by what is known now."""
    names = get_inference_operations()
    while path.parent is not None:
        op = path.op
        if op.label is not None:
            return op.label == INFERENCE
        if op.has_parameters or op.name in names or is_named_like_inference(op.name):
            return True
        path = path.parent
    return False
