"""Gives a recorder the probes that its settings call for."""

from __future__ import annotations

from pipeinstr.devices.probe import DeviceProbe
from pipeinstr.record.recorder import Recorder
from pipeinstr.record.window_probe import WindowProbe
from pipeinstr.sampling.start import Sampling


def install_probes(recorder: Recorder, sampling: Sampling | None) -> None:
    """The first is told first of a call's start, and last of its end."""
    must_wait = None
    add_whole_run_probes(recorder, sampling)
    if recorder.config.trace:
        from pipeinstr.traces.tracer import Tracer

        tracer = Tracer(recorder)
        recorder.probes.append(tracer)
        must_wait = tracer.blocks
    recorder.probes.append(WindowProbe(recorder))
    recorder.probes.append(DeviceProbe(recorder, must_wait))
    recorder.heed_probes()


def add_whole_run_probes(recorder: Recorder, sampling: Sampling | None = None) -> None:
    """Put them first, if the settings call for them and they are not there yet. `sampling` may have begun already."""
    if recorder.config.locates_calls and recorder.locator is None:
        from pipeinstr.program.core_wait_probe import CoreWaitProbe
        from pipeinstr.program.garbage_probe import GarbageProbe
        from pipeinstr.program.locator import Locator

        locator = Locator(recorder, sampling)
        recorder.probes[:0] = [locator, GarbageProbe(recorder), CoreWaitProbe(recorder)]
        recorder.locator = locator
