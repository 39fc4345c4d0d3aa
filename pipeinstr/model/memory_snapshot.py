"""Memory snapshots, in the shape that torch's CUDA allocator gives them: a pickle of plain data."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pipeinstr.common import atomic
from pipeinstr.model.runfile import BadFile, read_bytes

LAYER_MARK = "layer: "  # starts an entry's `user_metadata` that names the module which was running


class Allocation(NamedTuple):
    size: int  # negative for its release
    layer: str  # empty if it is not known, as is the source
    source: str


@dataclass
class History:
    """The allocations and releases on one device."""

    events: list[Allocation] = field(default_factory=list)
    sizes: list[int] = field(default_factory=lambda: [0])  # the bytes in use at first, and after each event
    peak_at: int = 0  # in `sizes`
    at_peak: list[Allocation] = field(default_factory=list)

    def add(self, event: Allocation) -> None:
        self.events.append(event)
        self.sizes.append(self.sizes[-1] + event.size)
        if self.sizes[-1] > self.peak:
            self.peak_at = len(self.events)

    @property
    def peak(self) -> int:
        return self.sizes[self.peak_at]

    @property
    def allocations(self) -> list[Allocation]:
        return [event for event in self.events if event.size > 0]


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


def histories(snapshot: dict[str, Any]) -> dict[int, History]:
    """By the number of each device on which anything was allocated."""
    found = {number: _replay(trace) for number, trace in enumerate(snapshot["device_traces"])}
    return {number: history for number, history in found.items() if history.peak}


def peak_bytes(snapshot: dict[str, Any]) -> int:
    return max((history.peak for history in histories(snapshot).values()), default=0)


def _replay(trace: list[dict[str, Any]]) -> History:
    """The release of what was allocated before the trace began is left out."""
    history = History()
    alive: dict[int, int] = {}  # the number of each address's event
    released: dict[int, int] = {}
    for entry in trace:
        if entry["action"] in ("alloc", "free_completed") and entry["addr"] in alive:
            made = alive.pop(entry["addr"])  # if it is allocated again, its release was not recorded
            released[made] = len(history.events)
            history.add(history.events[made]._replace(size=-history.events[made].size))
        if entry["action"] == "alloc" and int(entry["size"]) > 0:
            alive[entry["addr"]] = len(history.events)
            history.add(Allocation(int(entry["size"]), _layer(entry), _source(entry)))
    end = history.peak_at
    history.at_peak = [e for at, e in enumerate(history.events[:end]) if e.size > 0 and released.get(at, end) >= end]
    return history


def _layer(entry: dict[str, Any]) -> str:
    """Its name, if that was recorded. Otherwise the lines of the `forward` methods that led to it, outermost first."""
    if (metadata := str(entry.get("user_metadata"))).startswith(LAYER_MARK):
        return metadata.removeprefix(LAYER_MARK)
    forwards = [frame for frame in entry.get("frames") or () if frame["name"] == "forward" and frame.get("line")]
    return " > ".join(map(_place, reversed(forwards)))


def _source(entry: dict[str, Any]) -> str:
    frames = entry.get("frames") or [{"name": ""}]
    frame = next((frame for frame in frames if str(frame.get("filename")).endswith(".py")), frames[0])
    return f"{frame['name']} ({_place(frame)})" if frame.get("line") else str(frame["name"])


def _place(frame: dict[str, Any]) -> str:
    return f"{Path(frame['filename']).name}:{frame['line']}"
