"""The stand-in's own side: it waits for its launch to end, and closes it. launch/stand_in.py starts it."""

from __future__ import annotations

import os

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.launch.identity import is_alive
from pipeinstr.launch.live_folder import LiveFolder, live_folders_of
from pipeinstr.launch.stand_in import STDERR, open_stderr, shares_stderr
from pipeinstr.reporting.closing import Closing, close

_POLL_S = 0.1


def main(launch_id: str, output_dir: str, temporary_dir: str) -> None:
    os.closerange(STDERR + 1, min(os.sysconf("SC_OPEN_MAX"), 65536))  # what the program had left inheritable
    with ignoring(OSError):
        os.setsid()
    launch = launch_id, output_dir or None, temporary_dir
    live_folders = live_folders_of(*launch)
    while running := _waited_for(launch_id, live_folders):
        if not any(live.path.exists() for live in live_folders):  # a rank has reported
            return
        if all(shares_stderr(identity) is False for identity in running):
            if running != [launch_id]:  # only daemons are left, so this is the last chance to print here
                close(Closing(*launch, keep_journals=True))
            _move_stderr_to(running[0])
        time.sleep(_POLL_S)
    close(Closing(*launch))


def _waited_for(launch_id: str, live_folders: list[LiveFolder]) -> list[str]:
    """The first process while it runs, and then those that outlive it."""
    if is_alive(launch_id):
        return [launch_id]
    return [identity for live in live_folders for identity in live.living()]


def _move_stderr_to(identity: str) -> None:
    """Let go of our stderr, and take that process's if we can."""
    try:
        descriptor = open_stderr(identity)
    except OSError:
        descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(descriptor, STDERR)
    os.close(descriptor)
