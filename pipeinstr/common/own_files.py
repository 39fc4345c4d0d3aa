"""Writes and removes files in a user's folder without ever destroying one that pipeinstr did not write.

A file is ours if its content shows it. Where another has the name that we need, ours goes beside it: `summary.csv`
becomes `summary.pipeinstr.csv`, or `summary.pipeinstr-2.csv` if that is taken too.
"""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pipeinstr.common import atomic, stderr
from pipeinstr.common.interrupts import ignoring

DEFAULT_FOLDER = "pipeinstr-out"
LOG_FIRST_LINE = "pipeinstr: the output of one launch\n"

_END_BYTES = 8192
# By suffix, what is found in the first and last bytes of our files. Those of earlier releases must go on matching.
_SIGNATURES = {
    ".csv": (
        rb"\AIters,Batch Size,Instances,(Operation|Type),Avg Time Per Iter \(ms\),Avg Time Per Instance \(ms\)\r\n",
        rb"\A(Step|Level),Operation,Time \(ms\)\r\n",
        rb"\Apath,stage,calls,errors,items,counters,total_ms,self_ms,",
        rb"\A[\w,]+,status,launches,preprocessing_ms,inference_ms,postprocessing_ms,other_ms,",
    ),
    ".json": (
        rb'\A\{"pipeinstr_format":',
        rb'\A\{"displayTimeUnit": "ms", "baseTimeNanoseconds": -?\d+, "traceEvents": \[(\]|\{"ph": "M", "name": "proc)',
        # torch puts the path of its export into a trace, and ours is a temporary one with the pid in it twice.
        rb'"traceName": ?"[^"]*\.pid(\d+)\.[^"/]*json\.\1\.tmp\.json"',
    ),
    ".html": (rb'(?s)\A<!doctype html>\n<html lang="en"><head>.*</main><p id="pointed" aria-hidden="true"></p>',),
    ".log": (rb"\Apipeinstr( sweep)?: the output of one launch\n",),
    ".pickle": (rb"(?s)\A\x80.{,32}(segments|device_traces)",),
}


def is_ours(path: Path) -> bool:
    """Whether pipeinstr wrote it. A link, a folder or a file that cannot be read is someone else's."""
    with ignoring(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                ends = file.read(_END_BYTES)
                file.seek(max(path.stat().st_size - _END_BYTES, len(ends)))
                ends += file.read(_END_BYTES)
            return any(re.search(pattern, ends) for pattern in _SIGNATURES.get(path.suffix, ()))
    return False


def place_for(path: Path, may_use: Callable[[Path], bool] = is_ours) -> Path:
    """`path` if it is free or ours. Otherwise the first such name beside it, with a warning."""
    place = next(place for place in _places_for(path) if not os.path.lexists(place) or may_use(place))
    if place != path:
        stderr.warn(f"{path} is kept, since pipeinstr did not write it. The new one is {place.name}.")
    return place


def _places_for(path: Path) -> Iterator[Path]:
    yield path
    yield path.with_name(f"{path.stem}.pipeinstr{path.suffix}")
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}.pipeinstr-{number}{path.suffix}")


def write_text(path: Path, text: str) -> Path:
    """Write atomically to `path`, or beside it, and return where."""
    place = place_for(path)
    atomic.write_text(place, text)
    for earlier in find(path):  # from a time when the name was taken
        if earlier != place:
            earlier.unlink(missing_ok=True)
    return place


def find(path: Path) -> list[Path]:
    """Our files that were written to `path`, or beside it because it was taken."""
    beside = sorted(path.parent.glob(f"{glob.escape(path.stem)}.pipeinstr*{path.suffix}"))
    places = [path, *(place for place in beside if re.search(r"\.pipeinstr(-\d+)?$", place.stem))]
    return [place for place in places if is_ours(place)]


def remove(path: Path) -> None:
    """Remove what `find` finds. Someone else's file is kept, with a warning."""
    for place in find(path):
        place.unlink(missing_ok=True)
    if os.path.lexists(path):
        stderr.warn(f"{path} is kept, since pipeinstr did not write it.")
