"""The traces/ folder."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from pipeinstr.launch.membership import launch_started_ns

_DEFAULT_FOLDER = os.path.abspath("pipeinstr-out")
_OURS = re.compile(r".+\.pid\d+\.(json|pickle)")
_STARTED_NS = time.time_ns()


class TraceFolder:
    def __init__(self, output_dir: str | None) -> None:
        self.path = Path(output_dir or _DEFAULT_FOLDER, "traces")

    def path_for(self, name: str, suffix: str) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        self._remove_earlier_launches()
        safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[-80:] or "call"
        return self.path / f"{safe}.pid{os.getpid()}{suffix}"

    def _remove_earlier_launches(self) -> None:
        for path in self.path.iterdir():
            with suppress(OSError):
                ours = _OURS.fullmatch(path.name)
                if ours and path.stat().st_mtime_ns < launch_started_ns(_STARTED_NS):
                    path.unlink()
