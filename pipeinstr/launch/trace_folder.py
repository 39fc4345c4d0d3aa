"""Names the files in traces/, and removes those that earlier launches left there."""

from __future__ import annotations

import os
import re
from pathlib import Path

from pipeinstr.common import own_files
from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.launch.membership import launch_started_ns

_DEFAULT_FOLDER = os.path.abspath(own_files.DEFAULT_FOLDER)
_OUR_NAME = re.compile(r"[\w-]+\.pid\d+(\.pipeinstr[-\d]*)?\.json|memory\.pid\d+(\.pipeinstr[-\d]*)?\.pickle")
_STARTED_NS = time.time_ns()


class TraceFolder:
    def __init__(self, output_dir: str | None) -> None:
        self.path = Path(output_dir or _DEFAULT_FOLDER, "traces")

    def path_for(self, name: str, suffix: str) -> Path:
        """Where this process may write a trace or a snapshot."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._remove_earlier_launches()
        safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[-80:] or "call"
        return own_files.place_for(self.path / f"{safe}.pid{os.getpid()}{suffix}")

    def _remove_earlier_launches(self) -> None:
        for path in self.path.iterdir():
            with ignoring(OSError):
                is_earlier = _OUR_NAME.fullmatch(path.name) and path.stat().st_mtime_ns < launch_started_ns(_STARTED_NS)
                if is_earlier and own_files.is_ours(path):
                    path.unlink()
