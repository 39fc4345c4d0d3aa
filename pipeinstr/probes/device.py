"""Device timing and peak memory, around each timed call."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pipeinstr.probes.backends import Backend, backend_in_use
from pipeinstr.probes.events import EventTimer
from pipeinstr.probes.peaks import Gauge, Peaks, device_gauge, process_gauge
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import NEVER, Probe, Recorder
from pipeinstr.stderr import warn_of_fault

if TYPE_CHECKING:
    from pipeinstr.probes.tracer import Tracer

_LOOK_EVERY_NS = 500_000


class DeviceProbe(Probe):
    """Until there is work to do, it only looks now and then for a device that has come into use."""

    def __init__(self, recorder: Recorder, tracer: Tracer | None) -> None:
        self._recorder = recorder
        self._config = recorder.config
        self._tracer = tracer
        self._start()

    def before_call(self, span: Span) -> None:
        try:
            if self._backend is None:
                self._look_for_device()
            if self._backend is None:
                if self._peaks is not None:
                    self._peaks.enter(span, process_gauge)
                return
            with self._backend.usable_devices() as devices:
                self._wait(self._backend, span, devices)
                if self._peaks is not None and devices:
                    self._peaks.enter(span, device_gauge(self._backend, devices))
                if self._events is not None:
                    self._events.enter(span, devices)
        except Exception as error:
            self._give_up(error)

    def after_call(self, span: Span, now: int) -> int:
        try:
            if self._backend is None:
                self._look_for_device()
            if not self.sees_every_call:
                self.watch_at = NEVER if self._is_broken or self._backend else now + _LOOK_EVERY_NS
            elif self._backend is None:
                self._add_peak(span, process_gauge)
            else:
                with self._backend.usable_devices() as devices:
                    if self._wait(self._backend, span, devices):
                        now = self._recorder.clock()
                    if self._events is not None:
                        self._events.leave(span, devices)
                    self._add_peak(span, device_gauge(self._backend, devices) if devices else None)
        except Exception as error:
            self._give_up(error)
        return now

    def before_report(self, final: bool) -> None:
        """Never called on our own thread, where a query could break a graph capture."""
        try:
            if self._backend is not None:
                with self._backend.usable_devices() as devices:
                    if self._events is not None and devices:
                        self._events.resolve()
                        self._recorder.probe_results = replace(
                            self._recorder.probe_results, unresolved=self._events.unresolved
                        )
                    if self._peaks is not None and self._backend.name == "cuda" and devices:
                        self._save_snapshot(self._backend)
        except Exception as error:
            self._give_up(error)

    def after_fork(self) -> None:
        self._start()

    def _start(self) -> None:
        self._backend: Backend | None = None
        self._events: EventTimer | None = None
        self._peaks = Peaks() if self._config.memory else None
        self._is_broken = False
        self._recorder.probe_results = replace(
            self._recorder.probe_results, memory="process" if self._config.memory else ""
        )
        self._watch_every_call(self._config.memory or self._config.trace)
        self._look_for_device()

    def _watch_every_call(self, watching: bool) -> None:
        self.sees_every_call, self.watch_at = watching, -NEVER
        self._recorder.heed_probes()

    def _look_for_device(self) -> None:
        backend = None if self._is_broken else backend_in_use()
        if backend is None:
            return
        self._backend, mode = backend, self._config.device_timing
        self._recorder.probe_results = replace(self._recorder.probe_results, device=backend.name, device_timing=mode)
        if mode != "off":
            self._watch_every_call(True)
        if mode == "events":
            self._events = EventTimer(self._recorder, backend)
        if self._peaks is not None:
            from pipeinstr.probes.snapshots import start_history

            self._peaks.restart_from_zero()
            self._recorder.probe_results = replace(self._recorder.probe_results, memory=backend.name)
            if backend.name == "cuda":
                start_history(backend.torch)

    def _wait(self, backend: Backend, span: Span, devices: list[int]) -> bool:
        waits = self._config.device_timing == "sync" or (self._tracer is not None and self._tracer.blocks(span))
        for device in devices if waits else ():
            backend.wait(device)
        return waits

    def _add_peak(self, span: Span, gauge: Gauge | None) -> None:
        peak = None if self._peaks is None else self._peaks.leave(span, gauge)
        if peak is not None:
            span.path.add_peak(peak)

    def _save_snapshot(self, backend: Backend) -> None:
        from pipeinstr.probes.snapshots import save_cuda_snapshot
        from pipeinstr.probes.trace_files import TraceFolder

        try:
            path = TraceFolder(self._config.output_dir).path_for("memory", ".pickle")
            save_cuda_snapshot(backend.torch, path)
        except Exception as error:
            warn_of_fault("save the memory snapshot", error)
        else:
            self._recorder.probe_results = replace(self._recorder.probe_results, snapshot=str(path))

    def _give_up(self, error: Exception) -> None:
        """A device's errors stay with it, so the program still meets them at its own next call."""
        warn_of_fault("measure the device or memory", error)
        self._recorder.note(
            f"Device timing and memory stopped at a {type(error).__name__}, so later times are the host's alone. "
            "See the warning above."
        )
        self._backend = self._events = self._peaks = None
        self._is_broken = True
        self._watch_every_call(False)
