"""Observers that measure more than host time: the code around timed calls, devices, memory and torch traces."""

from __future__ import annotations

from pipeinstr.probes.device import DeviceProbe
from pipeinstr.probes.windows import WindowProbe
from pipeinstr.record.recorder import Recorder


def install_probes(recorder: Recorder) -> None:
    """The first is told first of a call's start, and last of its end."""
    tracer = None
    add_whole_run_probes(recorder)
    if recorder.config.trace:
        from pipeinstr.probes.tracer import Tracer

        recorder.probes.append(tracer := Tracer(recorder))
    recorder.probes.append(WindowProbe(recorder))
    recorder.probes.append(DeviceProbe(recorder, tracer))
    recorder.heed_probes()


def add_whole_run_probes(recorder: Recorder) -> None:
    """Put them first, if the settings call for them and they are not there yet."""
    config = recorder.config
    # With repeats, most of the program's own passes are not recorded, so its loops cannot be accounted for.
    if (config.auto or config.samples) and not config.iters and recorder.locator is None:
        from pipeinstr.program.garbage import GarbageProbe
        from pipeinstr.program.locator import Locator

        recorder.probes[:0] = [locator := Locator(recorder), GarbageProbe(recorder)]
        recorder.locator = locator
