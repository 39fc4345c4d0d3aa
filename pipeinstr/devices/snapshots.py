"""A device's allocation history."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.devices.backends import Backend
from pipeinstr.model.memory_snapshot import LAYER_MARK, write_snapshot

_MAX_ENTRIES = 20_000  # each takes kilobytes


def keeps_history(backend: Backend) -> bool:
    return hasattr(getattr(backend.api, "memory", None), "_record_memory_history")


def start_history(backend: Backend) -> bool:
    """Returns whether this call switched it on. The program's own settings are left as they are."""
    try:
        if getattr(backend.torch._C, f"_{backend.name}_isHistoryEnabled", bool)():
            return False
        backend.api.memory._record_memory_history(stacks="python", max_entries=_MAX_ENTRIES)
    except Exception as error:
        warn_of_fault("record the device's allocation history", error)
        return False
    return True


def stop_history(backend: Backend) -> None:
    backend.api.memory._record_memory_history(enabled=None)


@contextmanager
def in_layer(memory: Any, name: str) -> Iterator[None]:
    """Put a layer's name on the history's entries. Where torch cannot, their stacks stand in for it."""
    if not hasattr(memory, "_set_memory_metadata"):
        yield
        return
    outer = memory._get_memory_metadata()
    memory._set_memory_metadata(LAYER_MARK + name.encode("utf-8", "backslashreplace").decode())
    try:
        yield
    finally:
        memory._set_memory_metadata(outer)


def save_snapshot(backend: Backend, path: Path) -> None:
    write_snapshot(path, backend.api.memory._snapshot())


class LayerReadings:
    """Stands in for a history where torch keeps none: the allocator is read as each layer starts and ends."""

    def __init__(self, allocated: Callable[[], int]) -> None:
        self._allocated = allocated
        self._in_use = self.peak = allocated()
        self._layers = [""]
        self._live: list[dict[str, Any]] = []
        self.entries: list[dict[str, Any]] = []

    @contextmanager
    def in_layer(self, name: str) -> Iterator[None]:
        self.read()
        self._layers.append(LAYER_MARK + name)
        try:
            yield
        finally:
            self.read()
            self._layers.pop()

    def read(self) -> None:
        """A rise is an allocation by the running layer. A fall is taken from the oldest allocations."""
        now = self._allocated()
        change = now - self._in_use
        self._in_use = now
        self.peak = max(self.peak, now)
        if change > 0:
            self._live.append(self._allocate(change, self._layers[-1]))
        while change < 0 and self._live:
            oldest = self._live.pop(0)
            self.entries.append(oldest | {"action": "free_completed"})
            change += oldest["size"]
            if change > 0:
                self._live.insert(0, self._allocate(change, oldest["user_metadata"]))

    def _allocate(self, size: int, layer: str) -> dict[str, Any]:
        entry = {"action": "alloc", "addr": len(self.entries), "size": size, "stream": 0, "frames": []}
        self.entries.append(entry | {"user_metadata": layer})
        return self.entries[-1]
