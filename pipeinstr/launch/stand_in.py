"""Starts the stand-in: a process that reports for a launch whose first process never imported pipeinstr.

The workers of such a launch (`uvicorn --workers`, say) are usually ended by a signal, so none of them can report. The
stand-in waits for the launch to end, and prints on the first process's stderr. It never keeps a pipe open that the
launch's processes have let go of, since whoever reads that pipe to its end would wait for the stand-in, and the
stand-in perhaps for them.
"""

from __future__ import annotations

import os
import sys

from pipeinstr.common.interrupts import ignoring
from pipeinstr.launch import own_python
from pipeinstr.launch.identity import pid_of
from pipeinstr.launch.live_folder import LiveFolder
from pipeinstr.launch.membership import Membership

STDERR = 2


def start_stand_in(launch: Membership, live: LiveFolder) -> None:
    """Start it, unless another process has. One that cannot reach the first process's stderr leaves it to others."""
    claim = live.path / "stand-in"
    if not own_python.can_start() or claim.exists():
        return
    shares = shares_stderr(launch.id)
    # Where there is no telling, the first process's own workers are taken to have its stderr.
    inherits = shares or (shares is None and not launch.ancestors)
    with ignoring(OSError):
        stderr = os.dup(STDERR) if inherits else open_stderr(launch.id)
        try:
            claim.touch(exist_ok=False)
            _spawn(launch, stderr)
        finally:
            os.close(stderr)


def _spawn(launch: Membership, stderr: int) -> None:
    posix = sys.modules["posix"]  # `subprocess` and `os` may be the program's mocks, or gevent's
    arguments = launch.id, launch.output_dir or "", launch.temporary_dir
    command = own_python.command_for("pipeinstr.reporting.stand_in", *arguments)
    environment = own_python.environment()
    streams = [
        (os.POSIX_SPAWN_DUP2, stderr, STDERR),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_RDWR, 0),
    ]
    # Through a shell that exits at once, so that the program has no child that it did not start.
    shell = ["/bin/sh", "-c", '"$@" &', "sh", *command]
    pid = posix.posix_spawn(shell[0], shell, environment, file_actions=streams, setpgroup=0, setsigmask=())
    posix.waitpid(pid, 0)


def shares_stderr(identity: str) -> bool | None:
    """Whether that process's stderr is the same file as ours. None if it cannot be told."""
    with ignoring(OSError):
        return os.path.samestat(os.stat(f"/proc/{pid_of(identity)}/fd/{STDERR}"), os.fstat(STDERR))
    return None


def open_stderr(identity: str) -> int:
    """Open that process's stderr anew. Raises OSError for a socket, and where there is no /proc."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK  # a pipe with no reader would block
    descriptor = os.open(f"/proc/{pid_of(identity)}/fd/{STDERR}", flags)
    os.set_blocking(descriptor, True)
    return descriptor
