"""Memory snapshots, in the shape that torch's CUDA allocator gives them: a pickle of plain data."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from pipeinstr import atomic
from pipeinstr.model.runfile import BadFile, read_bytes


class Allocation(NamedTuple):
    size: int
    source: str


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is allowed")


def write_snapshot(path: Path, snapshot: dict[str, Any]) -> None:
    atomic.write_bytes(path, pickle.dumps(snapshot))
    read_snapshot(path)


def read_snapshot(path: Path) -> dict[str, Any]:
    data = read_bytes(path)
    try:
        snapshot = _PlainData(io.BytesIO(data)).load()
    except Exception as error:  # unpickling can raise nearly anything
        raise BadFile(path, f"not a memory snapshot ({error})") from None
    if not isinstance(snapshot, dict) or not isinstance(snapshot.get("device_traces"), list):
        raise BadFile(path, "not a memory snapshot: it has no device_traces")
    return snapshot


def replay(snapshot: dict[str, Any]) -> tuple[list[int], list[Allocation]]:
    """The bytes in use after each allocation and release, and the allocations that were alive at the peak."""
    entries = [entry for trace in snapshot["device_traces"] for entry in trace]
    entries = [entry for entry in entries if entry["action"] in ("alloc", "free_completed")]
    sizes, alive = [0], {}
    for entry in entries:
        if entry["action"] == "alloc":
            alive[entry["addr"]] = int(entry["size"])
            sizes.append(sizes[-1] + alive[entry["addr"]])
        else:
            sizes.append(sizes[-1] - alive.pop(entry["addr"], 0))
    last_for_address = {entry["addr"]: entry for entry in entries[: sizes.index(max(sizes))]}
    at_peak = [Allocation(int(e["size"]), _source(e)) for e in last_for_address.values() if e["action"] == "alloc"]
    return sizes, sorted(at_peak, reverse=True)


def _source(entry: dict[str, Any]) -> str:
    frames = entry.get("frames") or [{"name": "unknown"}]
    frame = next((frame for frame in frames if str(frame.get("filename")).endswith(".py")), frames[0])
    return (
        f"{frame['name']} ({Path(frame['filename']).name}:{frame['line']})" if frame.get("line") else str(frame["name"])
    )
