"""run.json: a Run with a format version."""

from __future__ import annotations

import json
import stat
from pathlib import Path
from typing import Any

from pipeinstr.model import codec
from pipeinstr.model.run import Run
from pipeinstr.stderr import printable

RUN_FILE = "run.json"
FORMAT_VERSION = 1
MAX_BYTES = 256_000_000
_VERSION_KEY = "pipeinstr_format"


class BadFile(ValueError):
    """A file that cannot be used. The message is one line."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(printable(f"{path}: {cause}"))


def dumps(run: Run) -> str:
    return json.dumps({_VERSION_KEY: FORMAT_VERSION, **codec.encode(run)}, separators=(",", ":")) + "\n"


def read(path: Path) -> Run:
    return from_document(parse_json(read_bytes(path), path), path)


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        status = path.stat()
        too_large = stat.S_ISREG(status.st_mode) and status.st_size > MAX_BYTES
        data = b"" if too_large else file.read(MAX_BYTES + 1)
    if too_large or len(data) > MAX_BYTES:
        raise BadFile(path, f"larger than the limit of {MAX_BYTES // 1_000_000} MB")
    return data


def parse_json(data: bytes | bytearray | str, source: object) -> Any:
    try:
        return json.loads(data)
    except RecursionError:
        raise BadFile(source, "nested too deeply") from None
    except ValueError as error:
        raise BadFile(source, f"not JSON, or cut short ({error})") from None


def from_document(document: Any, source: object) -> Run:
    version = document.get(_VERSION_KEY) if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise BadFile(source, f"not a pipeinstr run: it has no {_VERSION_KEY} number")
    if version > FORMAT_VERSION:
        raise BadFile(source, f"format {version} is newer than this pipeinstr reads ({FORMAT_VERSION}): upgrade it")
    if "shards" not in document:
        raise BadFile(source, "not a pipeinstr run: it has no shards")
    try:
        run: Run = codec.decode(Run, document)
    except codec.BadValue as error:
        raise BadFile(source, f"wrong shape at {str(error).lstrip('.')}") from None
    return run
