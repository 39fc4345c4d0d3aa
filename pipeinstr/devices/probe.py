"""Device timing and peak memory, around each timed call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.devices import metal
from pipeinstr.devices.backends import Backend, backend_in_use
from pipeinstr.devices.events import EventTimer, may_launch
from pipeinstr.devices.peaks import Gauge, Peaks, device_gauge, process_gauge
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import NEVER, Probe, Recorder

_LOOK_EVERY_NS = 500_000
_NO_TORCH_NS = 20_000_000  # importing it takes far longer


class DeviceProbe(Probe):
    """Until there is work to do, it only looks now and then for a device that has come into use.

    Timing and memory each stop at their own first error, and the other goes on.
    """

    def __init__(self, recorder: Recorder, must_wait: Callable[[Span], bool] | None) -> None:
        """`must_wait` says whether a trace needs the device's work of a call to be done."""
        self._recorder = recorder
        self._config = recorder.config
        self._must_wait = must_wait
        self._start()

    def before_call(self, span: Span) -> None:
        try:
            if self._backend is None:
                self._look_for_device()
            if self._backend is None:
                self._start_peak(span, [])
                return
            if (waits := self._waits_at(span)) or self._peaks is not None:
                with self._backend.usable_devices() as devices:
                    if waits:
                        self._wait(self._backend, devices)
                    self._start_peak(span, devices)
            if self._events is not None:
                self._recorder.as_own_time(self._use_events, EventTimer.enter, span)
        except Exception as error:
            self._lose_device(error)

    def after_call(self, span: Span, now: int) -> int:
        try:
            if self._backend is None:
                self._look_for_device()
            if not self.sees_every_call:
                pause_ns = _LOOK_EVERY_NS if "torch" in sys.modules else _NO_TORCH_NS
                self.watch_at = NEVER if self._is_lost or self._backend else now + pause_ns
            elif self._backend is None:
                self._add_peak(span, [])
            else:
                if (waits := self._waits_at(span)) or self._peaks is not None:
                    with self._backend.usable_devices() as devices:
                        if waits:
                            self._wait(self._backend, devices)
                            now = self._recorder.clock()
                        self._add_peak(span, devices)
                self._use_events(EventTimer.leave, span, now)
        except Exception as error:
            self._lose_device(error)
        return now

    def before_report(self, final: bool) -> None:
        try:
            self._use_events(self._read_events)
            if self._backend is not None and self._backend.name == "cuda" and self._peaks is not None:
                with self._backend.usable_devices() as devices:
                    if devices:
                        self._save_snapshot(self._backend)
        except Exception as error:
            self._lose_device(error)

    def after_discard(self) -> None:
        if self._events is not None:
            self._events.forget_paths()

    def after_fork(self) -> None:
        metal.after_fork()
        self._start()

    def _start(self) -> None:
        self._backend: Backend | None = None
        self._events: EventTimer | None = None
        self._peaks = Peaks() if self._config.memory else None
        self._is_lost = False
        self._may_wait = True
        self._mode = ""
        self._recorder.probe_results = replace(
            self._recorder.probe_results, memory="process" if self._config.memory else ""
        )
        self._watch_every_call(self._config.memory or self._config.trace)
        self._look_for_device()

    def _watch_every_call(self, watching: bool) -> None:
        self.sees_every_call = watching
        self.watch_at = -NEVER
        self._recorder.heed_probes()

    def _look_for_device(self) -> None:
        backend = None if self._is_lost else backend_in_use()
        if backend is None:
            return
        self._backend = backend
        mode = self._mode = self._choose_mode(backend)
        self._recorder.probe_results = replace(self._recorder.probe_results, device=backend.name, device_timing=mode)
        if mode != "off":
            self._watch_every_call(True)
        if mode == "events":
            self._events = EventTimer(self._recorder, backend)
        if self._peaks is not None and backend.counts_memory:
            from pipeinstr.devices.snapshots import start_history

            self._peaks.restart_from_zero()
            self._recorder.probe_results = replace(self._recorder.probe_results, memory=backend.name)
            if backend.name == "cuda":
                start_history(backend)

    def _choose_mode(self, backend: Backend) -> str:
        """Where events are of no use, only waiting gives right stages."""
        asked = self._config.device_timing
        if asked == "auto" and not backend.times_events:
            self._recorder.note(
                f"On this {backend.name} device, events cannot be timed without waiting. So each step waits for the "
                "device, and the two no longer overlap. INFER_BENCHMARK_DEVICE_TIMING=off leaves it alone."
            )
            return "sync"
        if asked in ("auto", "events"):
            return "events" if backend.times_events else "off"
        return asked

    def _waits_at(self, span: Span) -> bool:
        if not self._may_wait:
            return False
        if self._mode == "sync" and (self._config.device_timing == "sync" or may_launch(span)):
            return True
        return self._must_wait is not None and self._must_wait(span)

    def _wait(self, backend: Backend, devices: list[int]) -> None:
        try:
            for device in devices:
                backend.wait(device)
        except Exception as error:
            self._stop_timing(error)

    def _use_events(self, step: Callable[..., None], *args: object) -> None:
        try:
            if self._events is not None:
                step(self._events, *args)
        except Exception as error:
            self._stop_timing(error)

    def _read_events(self, events: EventTimer) -> None:
        events.resolve_for_report()
        self._recorder.probe_results = replace(self._recorder.probe_results, unresolved=events.unresolved)

    def _start_peak(self, span: Span, devices: list[int]) -> None:
        try:
            if self._peaks is not None and (gauge := self._gauge(devices)) is not None:
                self._peaks.enter(span, gauge)
        except Exception as error:
            self._stop_memory(error)

    def _add_peak(self, span: Span, devices: list[int]) -> None:
        try:
            if self._peaks is not None and (peak := self._peaks.leave(span, self._gauge(devices))) is not None:
                span.path.add_peak(peak)
        except Exception as error:
            self._stop_memory(error)

    def _gauge(self, devices: list[int]) -> Gauge | None:
        if self._recorder.probe_results.memory == "process":
            return process_gauge
        return device_gauge(self._backend, devices) if self._backend is not None and devices else None

    def _save_snapshot(self, backend: Backend) -> None:
        from pipeinstr.devices.snapshots import save_snapshot
        from pipeinstr.launch.trace_folder import TraceFolder

        try:
            path = TraceFolder(self._config.output_dir).path_for("memory", ".pickle")
            save_snapshot(backend, path)
        except Exception as error:
            warn_of_fault("save the memory snapshot", error)
        else:
            self._recorder.probe_results = replace(self._recorder.probe_results, snapshot=str(path))

    def _stop_timing(self, error: Exception) -> None:
        """A device's errors stay with it, so the program still meets them at its own next call."""
        warn_of_fault("time the device", error)
        self._recorder.note(
            f"Device timing stopped at a {type(error).__name__}, so later times are the host's alone. "
            "See the warning above."
        )
        self._events = None
        self._may_wait = False

    def _stop_memory(self, error: Exception) -> None:
        warn_of_fault("measure memory", error)
        self._recorder.note(
            f"Memory was no longer measured after a {type(error).__name__}, so later calls have no peak. "
            "See the warning above."
        )
        self._peaks = None

    def _lose_device(self, error: Exception) -> None:
        """It cannot even be asked which devices are in use."""
        self._stop_timing(error)
        if self._peaks is not None and self._recorder.probe_results.memory != "process":
            self._stop_memory(error)
        self._backend = None
        self._is_lost = True
        self._watch_every_call(self._peaks is not None)
