"""Works out which launch this process belongs to, and its part in it."""

from __future__ import annotations

import os
import sys
from zlib import crc32

from pipeinstr.common.unpatched import time
from pipeinstr.launch.identity import identity_of, was_forked_without_exec

LAUNCH_VARIABLE = "PIPEINSTR_LAUNCH"


class Membership:
    """A first process and all that it starts, as seen from one of them. Children inherit it in LAUNCH_VARIABLE.

    Not a dataclass, nor sent as JSON: importing either would take longer than all else that we do as Python starts.
    """

    def __init__(self, id: str, me: str, output_dir: str | None, started_ns: int, temporary_dir: str = "") -> None:
        self.id = id  # the identity of its first process
        self.me = me  # the identity of this process
        self.output_dir = output_dir
        self.started_ns = started_ns
        self.temporary_dir = temporary_dir or _temporary_dir()
        # If the first process never imported pipeinstr, it will not report, and another must.
        self.first_is_untimed = False
        self.ancestors: list[str] = []  # the timed processes above this one
        self.rank: int | None = None
        self.is_rank = False  # rather than a worker that a rank started
        self.local_ranks = 0  # how many ranks torchrun started on this host
        self.job = ""  # shared by all ranks of a distributed job

    @property
    def is_first(self) -> bool:
        return self.me == self.id

    @property
    def prints(self) -> bool:
        """Whether `collect` and the `print_*` calls print here."""
        return self.rank == 0 if self.is_rank else self.is_first

    def forked(self) -> Membership:
        """The launch as seen from a child that was just forked."""
        return _published(self._of_child(identity_of(os.getpid())))

    def _of_child(self, me: str) -> Membership:
        child = Membership(self.id, me, self.output_dir, self.started_ns, self.temporary_dir)
        child.first_is_untimed = self.first_is_untimed
        child.local_ranks = self.local_ranks
        child.job = self.job
        child.ancestors = [ancestor for ancestor in (*self.ancestors, self.me) if ancestor != me]
        child.rank = self.rank
        return child


def join_launch(output_dir: str | None) -> Membership:
    """The launch that a parent process began, or a new one."""
    me = identity_of(os.getpid())
    rank = _number("RANK")
    inherited = _inherited()
    if inherited is not None:
        launch = inherited._of_child(me)
        launch.rank = rank
        launch.is_rank = rank is not None and inherited.rank is None
        return _published(launch)
    local_ranks = (_number("LOCAL_WORLD_SIZE") or 0) if "TORCHELASTIC_RUN_ID" in os.environ else 0
    worker_of = _worker_of()
    if worker_of:
        first_pid = worker_of
    elif local_ranks > 1:  # the parent is torchrun
        first_pid = os.getppid()
    else:
        first_pid = None
    launch_id = me if first_pid is None else identity_of(first_pid)
    launch = Membership(launch_id, me, output_dir, time.time_ns())
    launch.first_is_untimed = first_pid is not None
    launch.local_ranks = local_ranks
    launch.rank = rank
    launch.is_rank = rank is not None and worker_of is None
    launch.job = "" if rank is None else _job()
    return _published(launch)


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
    if "--multiprocessing-fork" in sys.orig_argv or was_forked_without_exec():
        return os.getppid()
    return None


def _published(launch: Membership) -> Membership:
    """`launch`, once it is in the environment for children to find."""
    folders = [os.fsencode(path).hex() for path in (_folder_setting(), launch.output_dir or "", launch.temporary_dir)]
    numbers = launch.started_ns, int(launch.first_is_untimed), launch.local_ranks, launch.rank
    fields = [*folders, *map(str, numbers), launch.job, launch.id, launch.me, *launch.ancestors]
    os.environ[LAUNCH_VARIABLE] = ",".join(fields)
    return launch


def _inherited() -> Membership | None:
    """What `_published` wrote, in a parent or in this process."""
    try:
        fields = os.environ[LAUNCH_VARIABLE].split(",")
        folder_setting, output_dir, temporary_dir = (os.fsdecode(bytes.fromhex(field)) for field in fields[:3])
        started_ns, first_is_untimed, local_ranks, rank, job, launch_id, me, *ancestors = fields[3:]
        launch = Membership(launch_id, me, output_dir or None, int(started_ns), temporary_dir)
        launch.first_is_untimed = first_is_untimed == "1"
        launch.local_ranks = int(local_ranks)
        launch.rank = None if rank == "None" else int(rank)
        launch.job = job
        launch.ancestors = ancestors
    except (KeyError, ValueError):
        return None
    # A child that was given a folder of its own is a launch of its own.
    return launch if folder_setting == _folder_setting() else None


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
