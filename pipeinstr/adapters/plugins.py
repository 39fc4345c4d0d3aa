"""Adapters that other packages bring. Python imports this as it starts, so it uses only what is loaded by then."""

from __future__ import annotations

import os
import sys
from io import FileIO

from pipeinstr.common.interrupts import ignoring

ENTRY_POINT_GROUP = "pipeinstr.adapters"


def has_other_adapters() -> bool:
    """Whether any installed package may bring an adapter. `importlib.metadata` would take ten times as long to say."""
    for folder in sys.path:
        with ignoring(OSError):
            entries = [entry for entry in os.listdir(folder or ".") if entry.endswith((".dist-info", ".egg-info"))]
            if any(_names_our_group(os.path.join(folder, entry, "entry_points.txt")) for entry in entries):
                return True
    return False


def _names_our_group(path: str) -> bool:
    if not os.access(path, os.R_OK):
        return False
    with FileIO(path) as file:
        return ENTRY_POINT_GROUP.encode() in file.readall()
