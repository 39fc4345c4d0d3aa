"""A recording's pages in a file, so that other processes can read them and a killed process loses nothing.

Where that is safe, the pages are the file itself, mapped into memory, and a call writes nothing else. Elsewhere they
are ordinary memory, and `save` copies what has changed.
"""

from __future__ import annotations

import os
import weakref
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pipeinstr.interrupts import ignoring
from pipeinstr.record.rows import CHUNK_BYTES, RESET_WORD

# Writing to a mapped page kills the process if the file system then has no room for it, or has lost the file. These
# are local, and never need more room for a block that was reserved.
_SAFE_TO_MAP = ("ext2", "ext3", "ext4", "xfs", "tmpfs", "overlay")
_READ_WRITE, _SHARED = 3, 1
_ID_BYTES = 8


@dataclass
class _Chunk:
    memory: Any
    mapped_to: Path | None
    saved: bytes = b""


class RowsFile:
    """The file begins with the recording's id, so that a reader cannot take it for an earlier recording's."""

    def __init__(self) -> None:
        self.id = os.urandom(_ID_BYTES // 2).hex()
        self.path: Path | None = None
        self._chunks: list[_Chunk] = []

    @property
    def is_mapped(self) -> bool:
        return bool(self._chunks) and all(chunk.mapped_to == self.path is not None for chunk in self._chunks)

    @property
    def has_chunks(self) -> bool:
        return bool(self._chunks)

    def create(self, path: Path) -> None:
        path.unlink(missing_ok=True)  # never cut short, since an earlier recording may still have it mapped
        path.write_bytes(self.id.encode().ljust(CHUNK_BYTES, b"\0"))
        self.path = path
        for chunk in self._chunks:
            chunk.mapped_to, chunk.saved = None, b""

    def new_chunk(self) -> Any:
        chunk = _Chunk(bytearray(CHUNK_BYTES), None)
        self._chunks.append(chunk)
        with ignoring(OSError, ImportError, AttributeError):
            if self.path is not None and _is_safe_to_map(self.path.parent):
                offset = (1 + [known is chunk for known in self._chunks].index(True)) * CHUNK_BYTES
                chunk.memory, chunk.mapped_to = _map(self.path, offset), self.path
        return chunk.memory

    def save(self) -> None:
        for number, chunk in enumerate(self._chunks[:], 1):
            if self.path is not None and chunk.mapped_to != self.path and (data := bytes(chunk.memory)) != chunk.saved:
                with self.path.open("r+b") as file:
                    file.seek(number * CHUNK_BYTES)
                    file.write(data)
                chunk.saved = data


def read_rows(data: bytes, recording_id: str) -> bytes:
    """The pages in a rows file's content, or none if it is another recording's."""
    return data[CHUNK_BYTES:] if data.startswith(recording_id.encode()) else b""


def set_reset_flag(path: Path) -> None:
    """Have the process that owns this file look for a reset before its next outermost call."""
    with ignoring(OSError), path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > CHUNK_BYTES:
            file.seek(CHUNK_BYTES + 8 * RESET_WORD)
            file.write(b"\1")


def _map(path: Path, offset: int) -> Any:
    """Not with the mmap module: that keeps a descriptor, and would close the program's if it took over the number."""
    import ctypes

    libc = _libc()
    with path.open("r+b", buffering=0) as file:
        os.posix_fallocate(file.fileno(), offset, CHUNK_BYTES)
        address = libc.mmap(None, CHUNK_BYTES, _READ_WRITE, _SHARED, file.fileno(), offset)
    if address == ctypes.c_void_p(-1).value:
        raise OSError("mmap failed")
    memory = (ctypes.c_char * CHUNK_BYTES).from_address(address)
    weakref.finalize(memory, libc.munmap, address, CHUNK_BYTES).atexit = False
    return memory


@cache
def _libc() -> Any:
    from ctypes import CDLL, c_int, c_long, c_size_t, c_void_p

    libc = CDLL(None)
    libc.mmap.argtypes, libc.mmap.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_long), c_void_p
    libc.munmap.argtypes = (c_void_p, c_size_t)
    return libc


@cache
def _is_safe_to_map(folder: Path) -> bool:
    device = folder.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text("latin-1").splitlines())
    return any(fields[2] == number and fields[fields.index("-") + 1] in _SAFE_TO_MAP for fields in mounts)
