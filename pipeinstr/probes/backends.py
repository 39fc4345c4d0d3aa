"""CUDA and ROCm, XPU and MPS behind one interface. Nothing here initialises a device that the program has not."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from threading import get_ident
from typing import Any

_CAPTURE_WAIT_S = 5


class Backend:
    """torch.cuda, which also serves ROCm, or torch.xpu."""

    def __init__(self, name: str, torch: Any) -> None:
        self.name = name
        self.torch = torch
        self.api = getattr(torch, name)
        self._captures: set[int] = set()
        self._users: set[int] = set()
        self._watch_captures(getattr(self.api, "CUDAGraph", None) or getattr(self.api, "XPUGraph", None))
        self._watch_captures(getattr(getattr(torch, "accelerator", None), "Graph", None))

    @contextmanager
    def usable_devices(self) -> Iterator[list[int]]:
        """The devices that this thread may be using. None during graph capture, which any call could break."""
        self._users.add(get_ident())
        try:
            yield [] if self._captures or not self._is_ready() else self._devices()
        finally:
            self._users.discard(get_ident())

    def wait(self, device: int) -> None:
        self.api.current_stream(device).synchronize()

    def new_event(self) -> Any:
        return self.api.Event(enable_timing=True)

    def record(self, event: Any, device: int) -> None:
        event.record(self.api.current_stream(device))

    def allocated(self, device: int) -> int:
        return int(self.api.memory_allocated(device))

    def take_peak(self, device: int) -> int:
        """The most that was allocated since this was last called."""
        peak = int(self.api.max_memory_allocated(device))
        self.api.reset_peak_memory_stats(device)
        return peak

    def _is_ready(self) -> bool:
        is_capturing = getattr(self.api, "is_current_stream_capturing", bool)
        return self.api.is_initialized() and not is_capturing()

    def _devices(self) -> list[int]:
        current = int(self.api.current_device())
        has_context = getattr(self.torch._C, f"_{self.name}_hasPrimaryContext", None)
        if current or has_context is None:
            return [current]
        # Device 0 is current by default, even for a model that was moved to another.
        return [device for device in range(self.api.device_count()) if has_context(device)]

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


class _Mps(Backend):
    """One device and one stream, and no record of peaks."""

    def wait(self, device: int) -> None:
        self.api.synchronize()

    def record(self, event: Any, device: int) -> None:
        event.record()

    def allocated(self, device: int) -> int:
        return int(self.api.current_allocated_memory())

    take_peak = allocated

    def _is_ready(self) -> bool:
        return True

    def _devices(self) -> list[int]:
        return [0]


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
        elif sys.platform == "darwin" and torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
            name = "mps"
        else:
            return None
    except AttributeError:  # still being imported
        return None
    if name not in _backends or _backends[name].api is not getattr(torch, name):
        _backends[name] = (_Mps if name == "mps" else Backend)(name, torch)
    return _backends[name]
