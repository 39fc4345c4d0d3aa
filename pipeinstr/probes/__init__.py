"""Observers that measure more than host time: the code around timed calls, devices, memory and torch traces."""

from __future__ import annotations

from pipeinstr.probes.device import DeviceProbe
from pipeinstr.probes.windows import WindowProbe
from pipeinstr.record.recorder import Recorder
from pipeinstr.sampling.start import Sampling


def install_probes(recorder: Recorder, sampling: Sampling | None) -> None:
    """The first is told first of a call's start, and last of its end."""
    tracer = None
    add_whole_run_probes(recorder, sampling)
    if recorder.config.trace:
        from pipeinstr.probes.tracer import Tracer

        recorder.probes.append(tracer := Tracer(recorder))
    recorder.probes.append(WindowProbe(recorder))
    recorder.probes.append(DeviceProbe(recorder, tracer))
    recorder.heed_probes()


def add_whole_run_probes(recorder: Recorder, sampling: Sampling | None = None) -> None:
    """Put them first, if the settings call for them and they are not there yet. `sampling` may have begun already."""
    if recorder.config.locates_calls and recorder.locator is None:
        from pipeinstr.program.garbage import GarbageProbe
        from pipeinstr.program.locator import Locator

        recorder.probes[:0] = [locator := Locator(recorder, sampling), GarbageProbe(recorder)]
        recorder.locator = locator
