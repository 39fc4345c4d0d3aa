"""Frames as they are captured, before anybody has read their source, and whose code they are in."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeinstr.model.stacks import IMPORT, OWN

# What a frame's instruction is doing.
CALLING, ITERATING = "call", "next"
JOB_PREFIX = "job from site "  # and its number: see program/jobs.py

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]([^/\\.]*)")
_GENERATED = re.compile(r"[/\\]torchinductor_|^<(frozen|eval_with_key|attrs|@)")
# What runs below these is a job of its own. The frames above are machinery, or after a fork the parent's.
_JOB_RUNNERS = (
    *("/concurrent/futures/thread.py", "/concurrent/futures/process.py", "/multiprocessing/pool.py"),
    *("/billiard/pool.py", "/loky/process_executor.py", "/socketserver.py"),
)
_JOB_RUNNER_FOLDER = "/gunicorn/workers"
_STARTERS = ("/process.py", "/asyncio/events.py", "/IPython/core/interactiveshell.py")
_JOB_FUNCTIONS = (
    *("run", "worker", "workloop", "mapstar", "starmapstar"),
    *("_process_worker", "_process_chunk", "finish_request"),
)
_START_FUNCTIONS = ("_bootstrap", "_run", "run_code", "handle_request", "serve_forever")
_LIBRARY_FRAMES = 12  # of a run of them, this many of each package and the last are kept
_MAX_LIBRARY_DEPTH, _MAX_DEPTH = 100, 200
_MAX_FILES = 10_000
_PYTHONS_FOLDERS = 2


class Frame(NamedTuple):
    """One instruction of one function."""

    file: str
    function: str  # its qualified name, where this Python has those
    first_line: int = 0
    line: int = 0
    end_line: int = 0
    column: int | None = None  # in bytes. Python 3.10 has no columns
    end_column: int | None = None
    order: int = 0  # of two instructions in one function, the lower runs first
    action: str = ""  # CALLING, ITERATING or nothing
    is_coroutine: bool = False
    is_marked: bool = False  # in a sample: a timed call has been made from this frame, or from below it


Frames = tuple[Frame, ...]  # outermost first


class Shortened(NamedTuple):
    frames: Frames
    depths: list[int]  # for each frame given, the last kept one that is it or is above it; -1 above the beginning
    is_job: bool
    is_in_task: bool


@dataclass
class Origins:
    """Where one process had pipeinstr and the standard library, which tells whose code a frame is in."""

    own_folder: str  # each folder ends with a separator
    library_folders: list[str]  # Python's library and its scripts, then packages that are installed elsewhere
    runs_a_command: bool  # python -c
    timing_lines: list[int]  # those of instrument/wrappers.py that a wrapper is at while its call is timed
    own_packages: list[str] = field(default_factory=list)  # the user's, though they are installed
    _yours: dict[str, bool] = field(default_factory=dict, init=False, repr=False, compare=False)
    _packages: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def is_ours(self, file: str) -> bool:
        return file.startswith(self.own_folder)

    def is_yours(self, file: str) -> bool:
        answer = self._yours.get(file)
        if answer is None:
            if installed := _INSTALLED.match(file):
                answer = installed[1] in self.own_packages and not self.is_ours(file)
            elif file == "<string>":  # also what dataclasses and the like make
                answer = self.runs_a_command
            else:
                answer = not file.startswith((self.own_folder, *self.library_folders)) and not _GENERATED.search(file)
            if len(self._yours) < _MAX_FILES:
                self._yours[file] = answer
        return answer

    def installed_package_of(self, file: str) -> str:
        """Its name as it is imported. Nothing for the standard library's files, or for the user's."""
        package = self._packages.get(file)
        if package is None:
            package = self._find_package(file)
            if len(self._packages) < _MAX_FILES:
                self._packages[file] = package
        return package

    def _find_package(self, file: str) -> str:
        if installed := _INSTALLED.match(file):
            return installed[1]
        folder = next((folder for folder in self.library_folders[_PYTHONS_FOLDERS:] if file.startswith(folder)), "")
        return os.path.basename(folder.rstrip(os.sep)).removesuffix(".py")

    def own_file(self, frame: Frame) -> str:
        """The frame's file as pipeinstr names it, such as `record/paths.py`. Nothing if it is not ours."""
        return frame.file[len(self.own_folder) :].replace(os.sep, "/") if self.is_ours(frame.file) else ""

    def is_timing(self, frame: Frame) -> bool:
        """Whether the frames below this one are a timed call."""
        file = self.own_file(frame)
        if file == "instrument/wrappers.py":
            return frame.line in self.timing_lines
        if file == "instrument/generators.py":
            return frame.function.endswith(("step", "__next__"))
        return bool(file) and self.runs_request(frame)

    def runs_remote_call(self, frame: Frame) -> bool:
        return frame.function.endswith("step") and self.own_file(frame) == "adapters/http/remote_calls.py"

    def runs_request(self, frame: Frame) -> bool:
        file = self.own_file(frame)
        if file == "instrument/web/event_loop.py":
            return frame.function == "drive"
        return file == "instrument/web/wsgi.py" and frame.function.endswith(("serve", "_timed"))

    def shorten(self, frames: Sequence[Frame]) -> Shortened:
        """The stack that a run keeps. One that ends in an import or in our own code gets a last frame that says so."""
        yours = [self.is_yours(frame.file) for frame in frames]
        start, is_job = _beginning(frames, yours)
        last_yours = max((at for at in range(start, len(frames)) if yours[at]), default=start - 1)
        kept: list[Frame] = []
        depths = [-1] * start
        in_a_row: dict[str, int] = {}  # how many frames of each package have come since the user's last
        for at in range(start, len(frames)):
            frame = frames[at]
            is_import = frame.file.startswith("<frozen importlib")
            is_hidden = is_import or frame.file.startswith(self.own_folder)
            if is_hidden and at > last_yours:
                kept.append(Frame("", IMPORT if is_import else OWN))
                break
            if yours[at]:
                in_a_row.clear()
                is_shown = len(kept) < _MAX_DEPTH
            else:
                package = self.installed_package_of(frame.file)
                in_a_row[package] = in_a_row.get(package, 0) + 1
                is_shown = in_a_row[package] <= _LIBRARY_FRAMES or at + 1 == len(frames) or yours[at + 1]
                is_shown = is_shown and not is_hidden and len(kept) < _MAX_LIBRARY_DEPTH
            if is_shown:
                kept.append(frame)
            depths.append(len(kept) - 1)
        depths += [len(kept) - 1] * (len(frames) - len(depths))
        is_in_task = any(frames[at].is_coroutine and yours[at] for at in range(start, len(frames)))
        return Shortened(tuple(kept), depths, is_job, is_in_task)


def handed_from(functions: Iterable[str]) -> int | None:
    """For the names of a stack's functions: the site that handed this thread its job, if one did."""
    return next((int(name.removeprefix(JOB_PREFIX)) for name in functions if name.startswith(JOB_PREFIX)), None)


def _beginning(frames: Sequence[Frame], yours: list[bool]) -> tuple[int, bool]:
    """Where the thread's job, task or cell begins, and whether it is a job."""
    start, is_job = 0, False
    for at, frame in enumerate(frames):
        name = frame.function.rpartition(".")[2]
        if yours[at] or (name not in _JOB_FUNCTIONS and name not in _START_FUNCTIONS):
            continue
        path = frame.file.replace(os.sep, "/")
        if path.endswith(_JOB_RUNNERS) or path.rpartition("/")[0].endswith(_JOB_RUNNER_FOLDER):
            start, is_job = at + 1, True
        elif name in _START_FUNCTIONS and path.endswith(_STARTERS):
            start, is_job = at + 1, False
    # Not every event loop is written in Python.
    first = next((at for at in range(start, len(frames)) if frames[at].is_coroutine), start)
    while first > start and yours[first - 1]:  # an async generator that awaits it
        first -= 1
    return first, is_job
