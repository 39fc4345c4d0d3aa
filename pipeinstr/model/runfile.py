"""run.json: a Run with a format version."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from pipeinstr.common.stderr import printable
from pipeinstr.model import codec
from pipeinstr.model.evidence import Evidence, Scope
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.stacks import NONE

RUN_FILE = "run.json"
FORMAT_VERSION = 2  # format 1 is the same without the keys and trees for the whole run
MAX_BYTES = 256_000_000
_PIECE_BYTES = 1 << 16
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
    """The file's content. Raises BadFile if it is too large, as a device or a pipe that never ends is."""
    with path.open("rb") as file:
        if path.stat().st_size > MAX_BYTES or len(data := read_past(file, MAX_BYTES)) > MAX_BYTES:
            raise BadFile(path, f"larger than the limit of {MAX_BYTES // 1_000_000} MB")
    return bytes(data)


def read_past(file: BufferedIOBase, limit: int) -> bytearray:
    """Read to the end, or to just past `limit` bytes. In pieces, since `read(n)` reserves n bytes at once."""
    data = bytearray()
    while len(data) <= limit and (piece := file.read(_PIECE_BYTES)):
        data += piece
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
    for shard in run.shards:
        shard.evidence = [_with_a_site(piece, shard) for piece in shard.evidence]
    return run


def _with_a_site(piece: Evidence, shard: Shard) -> Evidence:
    """A file may name only the operation. A sum must count once, so it goes to the place that calls that most."""
    if piece.site != NONE or piece.scope is not Scope.CALL_SITE or not piece.is_a_sum:
        return piece
    calls: Counter[int] = Counter()
    for key, top in shard.trees.items():
        calls[key.site] += sum(root.calls for root in top.children if root.name == piece.operation)
    return replace(piece, site=calls.most_common(1)[0][0]) if calls.total() else piece
