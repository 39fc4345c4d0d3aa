"""INFER_BENCHMARK_MEMORY: each call's peak memory above its start."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from pathlib import Path
from threading import RLock

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.private_imports import privately
from pipeinstr.devices.backends import Backend
from pipeinstr.record.core import Span

# Gives the bytes in use now, and the most in use since it was last called.
Gauge = Callable[[], tuple[int, int]]


class _Usage:
    """The bytes in use at a call's start, and the most since."""

    def __init__(self, at_start: int) -> None:
        self.at_start = self.most = at_start


class Peaks:
    """There is one peak counter for the process. Each reading resets it, so it is passed on to all open calls."""

    def __init__(self) -> None:
        self._open: dict[Span, _Usage] = {}
        self._lock = RLock()

    def enter(self, span: Span, gauge: Gauge) -> None:
        with self._lock:
            self._open[span] = _Usage(self._read(gauge))

    def leave(self, span: Span, gauge: Gauge | None) -> int | None:
        with self._lock:
            if gauge is not None and span in self._open:
                self._read(gauge)
            usage = self._open.pop(span, None)
            return None if usage is None else usage.most - usage.at_start

    def restart_from_zero(self) -> None:
        """A device has just come into use, with nothing on it when the open calls began."""
        with self._lock:
            self._open = {span: _Usage(0) for span in self._open}

    def _read(self, gauge: Gauge) -> int:
        now, peak = gauge()
        for usage in self._open.values():
            usage.most = max(usage.most, peak, now)
        return now


def device_gauge(backend: Backend, devices: list[int]) -> Gauge:
    return lambda: (sum(map(backend.allocated, devices)), sum(map(backend.take_peak, devices)))


def process_gauge() -> tuple[int, int]:
    """Resident memory. Without /proc only the process's peak is read, and it cannot be reset."""
    try:
        sizes = dict(re.findall(rb"(VmHWM|VmRSS):\s*(\d+)", Path("/proc/self/status").read_bytes()))
        now = peak = int(sizes[b"VmRSS"]) * 1024
    except (OSError, KeyError):
        now = peak = _peak_on_windows() if sys.platform == "win32" else _peak_on_unix()
    else:
        with ignoring(OSError, KeyError):
            Path("/proc/self/clear_refs").write_bytes(b"5")
            peak = int(sizes[b"VmHWM"]) * 1024
    return now, peak


def _peak_on_unix() -> int:
    with privately:
        import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _peak_on_windows() -> int:
    with privately:
        import ctypes

    # PROCESS_MEMORY_COUNTERS is two 32-bit words and then eight sizes, of which the first is the peak.
    at = 8 // ctypes.sizeof(ctypes.c_size_t)
    counters = (ctypes.c_size_t * (at + 8))()
    this_process = ctypes.c_void_p(-1)
    read = ctypes.windll.kernel32.K32GetProcessMemoryInfo  # type: ignore[attr-defined]
    if not read(this_process, counters, ctypes.sizeof(counters)):
        raise OSError("Windows did not give the process's memory")
    return int(counters[at])
