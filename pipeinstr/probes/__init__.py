"""Observers that measure more than host time: devices, memory and torch traces."""

from __future__ import annotations

from pipeinstr.probes.device import DeviceProbe
from pipeinstr.record.recorder import Recorder


def install_probes(recorder: Recorder) -> None:
    """The first is told first of a call's start, and last of its end."""
    tracer = None
    if recorder.config.trace:
        from pipeinstr.probes.tracer import Tracer

        recorder.probes.append(tracer := Tracer(recorder))
    recorder.probes.append(DeviceProbe(recorder, tracer))
    recorder.heed_probes()
