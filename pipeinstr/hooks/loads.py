"""Counts how often the same thing is loaded. What it was is kept as a hash only."""

from __future__ import annotations

import io
import os
from typing import Any
from zlib import crc32

from pipeinstr.common.interrupts import ignoring
from pipeinstr.model.evidence import Loads
from pipeinstr.record.core import Span

_BYTES_HASHED = 65_536


def count_load(span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    name, sources = span.site.op.name, [_identity(value) for value in (*args, *kwargs.values())]
    if any(sources) or name.endswith("()"):  # a constructor may know its own files
        span.site.recorder.observe(Loads(name, f"{crc32(ascii(sources).encode()):08x}"))


def _identity(value: Any) -> tuple[object, ...]:
    """A file that has changed is another file."""
    if type(value) is bytes:
        return len(value), crc32(value[:_BYTES_HASHED]), crc32(value[-_BYTES_HASHED:])
    path = value.name if type(value) is io.BufferedReader else value
    if not isinstance(path, str | os.PathLike):
        return ()
    with ignoring(OSError, ValueError, TypeError):
        status = os.stat(path)
        return status.st_dev, status.st_ino, status.st_mtime_ns
    return (str(path),)
