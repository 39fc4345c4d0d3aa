"""A recording's pages in a file, so that other processes can read them and a killed process loses nothing.

Where it can be, the file is mapped onto the mirror of the pages' memory, and a call makes no system call: see
record/_core_chunks.h. Elsewhere `save` copies what has changed. The file is only ever written, so the process keeps its
figures whatever becomes of it.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pipeinstr.common import atomic
from pipeinstr.common.interrupts import ignoring
from pipeinstr.model.runfile import BadFile, read_bytes
from pipeinstr.record import core
from pipeinstr.record.rows import CHUNK_BYTES, RESET_WORD

# These are local, so all processes see the same pages, and they never need more room for a block that was reserved.
_SAFE_TO_MAP = ("ext2", "ext3", "ext4", "xfs", "tmpfs", "overlay")
_ID_BYTES = _COUNT_BYTES = 8


@dataclass
class _Chunk:
    memory: memoryview
    mirrored: Any = None  # the core's object that holds the memory, if it has a mirror
    saved: bytes = b""

    def is_mapped(self) -> bool:
        return self.mirrored is not None and bool(self.mirrored.is_mapped())


class RowsFile:
    """The file begins with the recording's id and the number of chunks, which follow from CHUNK_BYTES on.

    So a reader cannot take it for an earlier recording's, and sees if it was cut short.
    """

    def __init__(self, owner: core.Core) -> None:
        self.id = os.urandom(_ID_BYTES // 2).hex()
        self.path: Path | None = None
        self._owner = owner
        self._chunks: list[_Chunk] = []

    @property
    def is_mapped(self) -> bool:
        return self.path is not None and bool(self._chunks) and all(chunk.is_mapped() for chunk in self._chunks)

    @property
    def has_chunks(self) -> bool:
        return bool(self._chunks)

    @property
    def mapped_start(self) -> memoryview | None:
        """The first chunk as other processes see it and change it."""
        return memoryview(self._chunks[0].mirrored)[CHUNK_BYTES:] if self.is_mapped else None

    def is_whole(self) -> bool:
        """Raises OSError if it is gone."""
        return self.path is not None and self.path.stat().st_size == self._size()

    def create(self, path: Path) -> None:
        """A new file takes the name, since an earlier recording may still have the old one mapped."""
        self.path = None
        atomic.write_bytes(path, self.id.encode() + bytes(_COUNT_BYTES))
        self._extend(path, 0)
        self.path = path

    def new_chunk(self) -> memoryview:
        if core.Chunk is None:
            chunk = _Chunk(memoryview(bytearray(CHUNK_BYTES)))
        else:
            mirrored = core.Chunk()
            chunk = _Chunk(memoryview(mirrored)[:CHUNK_BYTES], mirrored)
        self._chunks.append(chunk)
        with ignoring(OSError):  # then it is not whole, and is made anew at the next write
            if self.path is not None:
                self._extend(self.path, len(self._chunks) - 1)
        return chunk.memory

    def save(self) -> None:
        """Write the chunks that are not mapped and have changed."""
        for number, chunk in enumerate(self._chunks[:], 1):
            if self.path is None or chunk.is_mapped():
                continue
            data = bytes(chunk.memory)
            if data != chunk.saved:
                with self.path.open("r+b") as file:
                    file.seek(number * CHUNK_BYTES)
                    file.write(data)
                chunk.saved = data

    def _size(self) -> int:
        return (1 + len(self._chunks)) * CHUNK_BYTES

    def _extend(self, path: Path, first_new: int) -> None:
        """Make room for the chunks from `first_new` on, and map them if they can be."""
        with path.open("r+b", buffering=0) as file:
            if first_new and file.seek(0, os.SEEK_END) < (1 + first_new) * CHUNK_BYTES:
                return  # it was cut short, which growing it would hide
            file.truncate(self._size())
            file.seek(_ID_BYTES)
            file.write(len(self._chunks).to_bytes(_COUNT_BYTES, "little"))
            for number, chunk in enumerate(self._chunks[first_new:], 1 + first_new):
                chunk.saved = b""
                if chunk.mirrored is not None and _is_safe_to_map(os.fstat(file.fileno()).st_dev):
                    os.posix_fallocate(file.fileno(), number * CHUNK_BYTES, CHUNK_BYTES)
                    chunk.mirrored.map_file(file.fileno(), number * CHUNK_BYTES, self._owner)


def read_rows(path: Path, recording_id: str) -> bytes:
    """The pages in a rows file, or none if it is another recording's. Raises BadFile if it was cut short."""
    data = read_bytes(path)
    chunks = int.from_bytes(data[_ID_BYTES : _ID_BYTES + _COUNT_BYTES], "little")
    if len(data) < _ID_BYTES + _COUNT_BYTES or (chunks and len(data) < (1 + chunks) * CHUNK_BYTES):
        raise BadFile(path, "cut short")
    return data[CHUNK_BYTES:] if data.startswith(recording_id.encode()) else b""


def set_reset_flag(path: Path) -> None:
    """Have the process that owns this file look for a reset before its next outermost call."""
    with ignoring(OSError), path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > CHUNK_BYTES:
            file.seek(CHUNK_BYTES + 8 * RESET_WORD)
            file.write(b"\1")


def _is_safe_to_map(device: int) -> bool:
    return f"{os.major(device)}:{os.minor(device)}" in mappable_devices()


@cache
def mappable_devices() -> set[str]:
    """`major:minor` of each file system that is safe to map."""
    with ignoring(OSError):
        mounts = (line.split() for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines())
        return {fields[2] for fields in mounts if fields[fields.index("-") + 1] in _SAFE_TO_MAP}
    return set()
