"""Finds in a failed launch's log what the program itself said last.

Our report and warnings are in the same log, and usually come after that. They are known by the copy that each process
keeps of them (see `stderr.COPY_VARIABLE`), and not by their wording.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

from pipeinstr.common.own_files import LOG_FIRST_LINE

_TAIL_BYTES = 200_000  # of the program's own output
_MAX_LENGTH = 200
_ERROR_LINE = re.compile(r"[\w.]*(Error|Exception)\b|\S+: error:")  # an exception, or argparse's complaint


def last_words(log: Path, copy_of_ours: IO[bytes]) -> str | None:
    """The program's last line that looks like an error, or else its last line. None if it printed nothing."""
    # The log first: a process that is still writing adds to the copy before it adds to the log.
    output = _tail(log, _TAIL_BYTES + os.fstat(copy_of_ours.fileno()).st_size).removeprefix(LOG_FIRST_LINE.encode())
    lines = _lines_without(output, _texts_in(copy_of_ours))
    errors = [line for line in lines if _ERROR_LINE.match(line)]
    candidates = errors or lines
    if not candidates:
        return None
    return candidates[-1].strip()[:_MAX_LENGTH]


def _lines_without(output: bytes, our_texts: set[bytes]) -> list[str]:
    """The lines that are neither blank nor ours."""
    not_found_whole = [text for text in our_texts if text not in output]
    for text in sorted(our_texts, key=len, reverse=True):  # a text that was passed on holds shorter ones
        output = output.replace(text, b"\n")
    return _without_prefixed(_lines_of(output), _lines_of(b"\n".join(not_found_whole)))


def _without_prefixed(lines: list[str], our_lines: list[str]) -> list[str]:
    """A logger or a launcher may have put something before each of our lines, the empty ones too."""
    endings = tuple(our_lines)
    kept, prefixes = [], set()
    for line in lines:
        if line.endswith(endings):
            ending = next(filter(line.endswith, endings))
            prefixes.add(line.removesuffix(ending).rstrip())
        else:
            kept.append(line)
    return [line for line in kept if line not in prefixes]


def _lines_of(data: bytes) -> list[str]:
    lines = data.decode("utf-8", "replace").splitlines()
    return [line.rstrip() for line in lines if line.strip()]


def _texts_in(copy: IO[bytes]) -> set[bytes]:
    texts = set()
    for line in copy.read().splitlines():
        with suppress(ValueError):  # it was cut short
            texts.add(bytes.fromhex(line.decode()))
    return {text for text in texts if text.strip()}


def _tail(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - size, 0))
        return file.read()
