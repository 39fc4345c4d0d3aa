"""Replaces files so that a reader never sees half of one."""

from __future__ import annotations

import os
from pathlib import Path

from pipeinstr.common.interrupts import ignoring


def write_text(path: Path, text: str) -> None:
    """Replaces whatever is there. For a name that we chose in a user's folder, use `own_files.write_text`."""
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        os.replace(temporary, path)
    finally:
        with ignoring(OSError):
            temporary.unlink()
