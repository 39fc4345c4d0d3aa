"""Turns a thread's frames into the short stack that a run keeps, and says which timed call they are inside."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

from pipeinstr.instrument import generators, wrappers
from pipeinstr.instrument.web import event_loop, wsgi
from pipeinstr.model.stacks import IMPORT, OWN, REQUESTS, Place, Stack
from pipeinstr.sampling.frames import Frame
from pipeinstr.source.places import is_ours, is_yours, read

# What runs below these is a job of its own. The frames above are machinery, or after a fork the parent's.
_JOB_RUNNERS = (
    r"concurrent/futures/(thread|process)\.py|multiprocessing/pool\.py|socketserver\.py|gunicorn/workers/\w+\.py"
)
_STARTERS = r"multiprocessing/process\.py|asyncio/events\.py|IPython/core/interactiveshell\.py"
_JOB_FUNCTIONS = ("run", "worker", "mapstar", "starmapstar", "_process_worker", "_process_chunk", "finish_request")
_START_FUNCTIONS = ("_bootstrap", "_run", "run_code", "handle_request", "serve_forever")
_LIBRARY_FRAMES = 12  # of a run of them, this many and the last are kept
_MAX_DEPTH = 100
_TIMING_LINES = wrappers.timing_lines()


class Shortened(NamedTuple):
    stack: Stack
    depths: list[int]  # for each frame, the last place that is it or is above it; -1 above the stack's beginning
    is_job: bool
    is_in_task: bool


def shorten(frames: Sequence[Frame]) -> Shortened:
    start, is_job = _beginning(frames)
    last_yours = max((at for at in range(start, len(frames)) if is_yours(frames[at].file)), default=start - 1)
    places: list[Place] = []
    depths, library_frames = [-1] * start, 0
    for at in range(start, len(frames)):
        frame = frames[at]
        is_import = frame.file.startswith("<frozen importlib")
        if at > last_yours and (is_import or is_ours(frame.file)):
            places.append(Place("", IMPORT if is_import else OWN))
            break
        library_frames = 0 if is_yours(frame.file) else library_frames + 1
        is_shown = library_frames <= _LIBRARY_FRAMES or at + 1 == len(frames) or is_yours(frames[at + 1].file)
        if is_shown and not is_import and not is_ours(frame.file) and len(places) < _MAX_DEPTH:
            places.append(read(frame).place)
        depths.append(len(places) - 1)
    depths += [len(places) - 1] * (len(frames) - len(depths))
    return Shortened(tuple(places), depths, is_job, any(f.is_coroutine and is_yours(f.file) for f in frames[start:]))


def is_timing(frame: Frame) -> bool:
    """Whether the frames below this one are a timed call."""
    if frame.file == wrappers.__file__:
        return frame.line in _TIMING_LINES
    return _runs_request(frame) or (frame.file == generators.__file__ and frame.function.endswith(("step", "__next__")))


def _runs_request(frame: Frame) -> bool:
    if frame.file == event_loop.__file__:
        return frame.function == "drive"
    return frame.file == wsgi.__file__ and frame.function.endswith(("serve", "_timed"))


def inside_operation(frames: Sequence[Frame], locations: Container[str]) -> tuple[str, Stack] | None:
    """The location of the innermost timed operation, and the stack from its frame on. None if it is not listed."""
    wrapper = max((at for at, frame in enumerate(frames) if is_timing(frame)), default=-1)
    found = None
    for at in range(wrapper + 1, len(frames)):
        frame = frames[at]
        if found is None and wrapper >= 0 and (location := f"{frame.file}:{frame.first_line}") in locations:
            found = location, at
        if is_yours(frame.file):
            found = next(((block, at) for block in reversed(read(frame).blocks) if block in locations), found)
    if found is None and 0 <= wrapper < len(frames) - 1 and _runs_request(frames[wrapper]):
        found = None if any(map(is_timing, frames[:wrapper])) or REQUESTS not in locations else (REQUESTS, wrapper + 1)
    if found is None:
        return None
    # A hook that only passes the call on, as for super(), leaves our frames in the middle.
    below = frames[found[1] :]
    last_theirs = max(at for at, frame in enumerate(below) if not is_ours(frame.file) or not at)
    return found[0], shorten([f for at, f in enumerate(below) if at > last_theirs or not is_ours(f.file)]).stack


def _beginning(frames: Sequence[Frame]) -> tuple[int, bool]:
    start, is_job = 0, False
    for at, frame in enumerate(frames):
        if (kind := _runner_kind(frame.file, frame.function)) is not None:
            start, is_job = at + 1, kind
    # Not every event loop is written in Python.
    first = next((at for at in range(start, len(frames)) if frames[at].is_coroutine), start)
    while first > start and is_yours(frames[first - 1].file):  # an async generator that awaits it
        first -= 1
    return first, is_job


@lru_cache(maxsize=8192)
def _runner_kind(file: str, function: str) -> bool | None:
    """True for a frame that runs jobs, False for one that starts something else, and None for any other."""
    path, name = file.replace(os.sep, "/"), function.rpartition(".")[2]
    if name not in _JOB_FUNCTIONS + _START_FUNCTIONS or is_yours(file):
        return None
    if re.search(f"/({_JOB_RUNNERS})$", path):
        return True
    return False if name in _START_FUNCTIONS and re.search(f"/({_STARTERS})$", path) else None
