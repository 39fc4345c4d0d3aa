"""CUDA's allocation history."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeinstr.model.snapshot import LAYER_MARK, write_snapshot
from pipeinstr.stderr import warn_of_fault

_MAX_ENTRIES = 20_000  # each takes kilobytes


def start_history(torch: Any) -> bool:
    """Returns whether this call switched it on. The program's own settings are left as they are."""
    try:
        if getattr(torch._C, "_cuda_isHistoryEnabled", bool)():
            return False
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=_MAX_ENTRIES)
    except Exception as error:
        warn_of_fault("record CUDA's allocation history", error)
        return False
    return True


def stop_history(torch: Any) -> None:
    torch.cuda.memory._record_memory_history(enabled=None)


@contextmanager
def in_layer(torch: Any, name: str) -> Iterator[None]:
    """Put a layer's name on the history's entries. Where torch cannot, their stacks stand in for it."""
    memory = torch.cuda.memory
    if not hasattr(memory, "_set_memory_metadata"):
        yield
        return
    outer = memory._get_memory_metadata()
    memory._set_memory_metadata(LAYER_MARK + name.encode("utf-8", "backslashreplace").decode())
    try:
        yield
    finally:
        memory._set_memory_metadata(outer)


def save_cuda_snapshot(torch: Any, path: Path) -> None:
    write_snapshot(path, torch.cuda.memory._snapshot())
