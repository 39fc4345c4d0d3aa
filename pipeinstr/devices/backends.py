"""CUDA and ROCm, XPU and MPS behind one interface. Nothing here initialises a device that the program has not."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.private_imports import privately
from pipeinstr.devices import metal

_CAPTURE_WAIT_S = 5


class Backend:
    """torch.cuda, which also serves ROCm. The others are told by how they differ from it."""

    def __init__(self, name: str, torch: Any) -> None:
        self.name = name
        self.torch = torch
        self.api = getattr(torch, name)
        self._captures: set[int] = set()
        self._users: set[object] = set()
        self._watch_captures(getattr(self.api, "CUDAGraph", None) or getattr(self.api, "XPUGraph", None))
        self._watch_captures(getattr(getattr(torch, "accelerator", None), "Graph", None))

    @contextmanager
    def usable_devices(self) -> Iterator[list[int]]:
        """The devices that this thread may be using. None during graph capture, which any call could break."""
        self._users.add(user := object())  # as in `holding_off_captures`, which would add to the cost of every call
        try:
            is_usable = not self.is_capturing() and self._is_initialized()
            yield self._devices() if is_usable else []
        finally:
            self._users.discard(user)

    @contextmanager
    def holding_off_captures(self) -> Iterator[None]:
        """A graph capture that another thread begins meanwhile waits for this block."""
        self._users.add(user := object())
        try:
            yield
        finally:
            self._users.discard(user)

    @property
    def counts_memory(self) -> bool:
        """XPU in torch 2.3 does not."""
        return hasattr(self.api, "memory_allocated")

    @property
    def times_events(self) -> bool:
        """Whether its events give their times, and without waiting."""
        return True

    def is_capturing(self) -> bool:
        on_this_thread = getattr(self.api, "is_current_stream_capturing", bool)
        return bool(self._captures or (self._is_initialized() and on_this_thread()))

    def wait(self, device: int) -> None:
        self.current_stream(device).synchronize()

    def wait_for_all_streams(self, device: int) -> None:
        self.api.synchronize(device)

    def new_event(self) -> Any:
        """It is never destroyed, even as Python ends: that could abort a forked child, or warn of a failed device."""
        event = self.api.Event(enable_timing=True)
        _reference_adder()(event)
        return event

    def current_stream(self, device: int) -> Any:
        return self.api.current_stream(device)

    def handle_of(self, stream: Any) -> int:
        return int(stream.cuda_stream)

    def new_stream(self, device: int) -> Any:
        """None if there can be none. It is from torch's pool of high priority, which programs seldom share."""
        with ignoring(RuntimeError):
            return self.api.Stream(device, priority=-1)
        return None

    def allocated(self, device: int) -> int:
        return int(self.api.memory_allocated(device))

    def take_peak(self, device: int) -> int:
        """The most that was allocated since this was last called."""
        peak = int(self.api.max_memory_allocated(device))
        self.api.reset_peak_memory_stats(device)
        return peak

    def _is_initialized(self) -> bool:
        return bool(self.api.is_initialized())

    def _devices(self) -> list[int]:
        current, count = int(self.api.current_device()), self.api.device_count()
        if current:
            return [current]
        # Device 0 is current by default, even for a model that was moved to another.
        return [device for device in range(count) if self._is_in_use(device)]

    def _is_in_use(self, device: int) -> bool:
        return bool(self.torch._C._cuda_hasPrimaryContext(device))

    def _watch_captures(self, graph: Any) -> None:
        """torch says only whether this thread is capturing, but a call from any thread can break a capture."""
        if not hasattr(graph, "capture_begin"):
            return
        begin, end = graph.capture_begin, graph.capture_end

        @wraps(begin)
        def capture_begin(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._captures.add(id(instance))
            deadline = time.monotonic() + _CAPTURE_WAIT_S
            while self._users and time.monotonic() < deadline:
                time.sleep(0.001)
            try:
                return begin(instance, *args, **kwargs)
            except BaseException:
                self._captures.discard(id(instance))
                raise

        @wraps(end)
        def capture_end(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return end(instance, *args, **kwargs)
            finally:
                self._captures.discard(id(instance))

        graph.capture_begin, graph.capture_end = capture_begin, capture_end


class _Xpu(Backend):
    """All devices share one context, so only a device's memory tells that it is in use."""

    def __init__(self, name: str, torch: Any) -> None:
        super().__init__(name, torch)
        self._used: set[int] = set()

    @property
    def times_events(self) -> bool:
        """torch 2.3 has neither those times nor figures of memory."""
        return self.counts_memory

    def handle_of(self, stream: Any) -> int:
        return int(stream.sycl_queue)

    def _is_in_use(self, device: int) -> bool:
        if device in self._used:
            return True
        if self.api.device_count() == 1 or not self.counts_memory or self.api.memory_reserved(device):
            self._used.add(device)
            return True
        return False


class _Mps(Backend):
    """One device and one stream, and no record of peaks."""

    times_events = False  # reading one waits for all that is on the stream, even once it has passed
    counts_memory = True

    def wait(self, device: int) -> None:
        self.api.synchronize()

    wait_for_all_streams = wait

    def allocated(self, device: int) -> int:
        return int(self.api.current_allocated_memory())

    take_peak = allocated

    def _is_initialized(self) -> bool:
        return True

    def _devices(self) -> list[int]:
        return [0]


_KINDS = {"cuda": Backend, "xpu": _Xpu, "mps": _Mps}
_backends: dict[str, Backend] = {}


def backend_in_use() -> Backend | None:
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    try:
        if torch.cuda.is_initialized():
            name = "cuda"
        elif torch.xpu.is_initialized():
            name = "xpu"
        elif metal.is_started(torch) and _holds_mps_memory(torch):
            name = "mps"
        else:
            return None
    except AttributeError:  # still being imported
        return None
    return backend_named(name, torch)


def backend_named(name: str, torch: Any) -> Backend | None:
    """None for a kind of device that we do not know."""
    if name not in _KINDS:
        return None
    if name not in _backends or _backends[name].api is not getattr(torch, name):
        _backends[name] = _KINDS[name](name, torch)
    return _backends[name]


@cache
def _reference_adder() -> Callable[[object], None]:
    with privately:
        import ctypes

    return ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


def _holds_mps_memory(torch: Any) -> bool:
    mps = torch.mps
    return not mps._is_in_bad_fork() and torch.backends.mps.is_available() and bool(mps.current_allocated_memory())
