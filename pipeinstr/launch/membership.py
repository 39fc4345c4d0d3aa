"""Works out which launch this process belongs to, and its part in it."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass, field, replace
from zlib import crc32

from pipeinstr.launch.identity import identity_of, was_forked_without_exec
from pipeinstr.unpatched import time

LAUNCH_VARIABLE = "PIPEINSTR_LAUNCH"


@dataclass(frozen=True)
class Launch:
    """A first process and all that it starts, as seen from one of them. Children inherit it in LAUNCH_VARIABLE."""

    id: str  # the identity of its first process
    me: str  # the identity of this process
    output_dir: str | None
    started_ns: int
    # If the first process never imported pipeinstr, it will not report, and another must.
    first_is_untimed: bool = False
    ancestors: list[str] = field(default_factory=list)  # the timed processes above this one
    rank: int | None = None
    is_rank: bool = False  # rather than a worker that a rank started
    local_ranks: int = 0  # how many ranks torchrun started on this host
    job: str = ""  # shared by all ranks of a distributed job
    temporary_dir: str = field(default_factory=lambda: _temporary_dir())

    @property
    def is_first(self) -> bool:
        return self.me == self.id

    @property
    def prints(self) -> bool:
        """Whether `collect` and the `print_*` calls print here."""
        return self.rank == 0 if self.is_rank else self.is_first

    def forked(self) -> Launch:
        """The launch as seen from a child that was just forked."""
        ancestors = [*self.ancestors, self.me]
        return _published(replace(self, me=identity_of(os.getpid()), ancestors=ancestors, is_rank=False))


def join_launch(output_dir: str | None) -> Launch:
    """The launch that a parent process began, or a new one."""
    me, rank = identity_of(os.getpid()), _number("RANK")
    inherited = _inherited()
    if inherited is not None:
        is_rank = rank is not None and inherited.rank is None
        ancestors = [ancestor for ancestor in (*inherited.ancestors, inherited.me) if ancestor != me]
        return _published(replace(inherited, me=me, ancestors=ancestors, rank=rank, is_rank=is_rank))
    local_ranks = (_number("LOCAL_WORLD_SIZE") or 0) if "TORCHELASTIC_RUN_ID" in os.environ else 0
    worker_of = _worker_of()
    first_pid = worker_of or (os.getppid() if local_ranks > 1 else None)
    is_rank = rank is not None and worker_of is None
    job = "" if rank is None else _job()
    launch_id = me if first_pid is None else identity_of(first_pid)
    return _published(
        Launch(launch_id, me, output_dir, time.time_ns(), first_pid is not None, [], rank, is_rank, local_ranks, job)
    )


def _worker_of() -> int | None:
    """The pid of the Python program that started this process as its worker."""
    process = sys.modules.get("multiprocessing.process")
    if process is not None:
        if process.parent_process() is not None:
            return int(process.parent_process().pid)
        if getattr(process.current_process(), "_inheriting", False):  # still importing the parent's modules
            return os.getppid()
    if os.environ.get("RUN_MAIN") == "true" and "runserver" in sys.orig_argv:  # under Django's reloader
        return os.getppid()
    return os.getppid() if "--multiprocessing-fork" in sys.orig_argv or was_forked_without_exec() else None


def _published(launch: Launch) -> Launch:
    """`launch`, once it is in the environment for children to find."""
    os.environ[LAUNCH_VARIABLE] = json.dumps([_folder_setting(), vars(launch)])
    return launch


def _inherited() -> Launch | None:
    try:
        folder_setting, values = json.loads(os.environ[LAUNCH_VARIABLE])
        # A child that was given a folder of its own is a launch of its own.
        return Launch(**values) if folder_setting == _folder_setting() else None
    except (KeyError, ValueError, TypeError):
        return None


def _temporary_dir() -> str:
    # Not gettempdir: it writes a test file, and caches its answer before the program can set TMPDIR.
    named = os.environ.get("TMPDIR") or os.environ.get("TEMP")
    return os.path.abspath(named) if named and os.path.isdir(named) else "/tmp"


def _folder_setting() -> str:
    return os.environ.get("INFER_BENCHMARK_OUTPUT_DIR", "")


def _job() -> str:
    """A key made from where the ranks meet, which is all that they have in common."""
    meeting_point = [os.environ.get(name) for name in ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT")]
    return f"{crc32(ascii(meeting_point).encode()):08x}" if any(meeting_point) else ""


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def launch_started_ns(default: int) -> int:
    """When this process's launch began, or `default` if it is in none."""
    launch = _inherited()
    return default if launch is None else launch.started_ns
