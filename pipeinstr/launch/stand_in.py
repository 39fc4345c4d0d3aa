"""The stand-in: a process that reports for a launch whose first process never imported pipeinstr.

The workers of such a launch (`uvicorn --workers`, say) are usually ended by a signal, so none of them can report. The
stand-in waits for the launch to end, and prints on the first process's stderr. It never keeps a pipe open that the
launch's processes have let go of, since whoever reads that pipe to its end would wait for the stand-in, and the
stand-in perhaps for them.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from pipeinstr.interrupts import ignoring
from pipeinstr.launch.identity import is_alive, pid_of
from pipeinstr.launch.live_folder import LiveFolder, live_folders_of
from pipeinstr.launch.membership import LAUNCH_VARIABLE, Launch
from pipeinstr.model.run import Run, merge_runs
from pipeinstr.reporting.output import PrintedViews, close_launch
from pipeinstr.unpatched import time

_POLL_S = 0.1
_STDERR = 2


def start_stand_in(launch: Launch, live: LiveFolder) -> None:
    """Start it, unless another process has. One that cannot reach the first process's stderr leaves it to others."""
    claim = live.path / "stand-in"
    if os.name != "posix" or claim.exists():
        return
    shares = _shares_stderr(launch.id)
    # Where there is no telling, the first process's own workers are taken to have its stderr.
    inherits = shares or (shares is None and not launch.ancestors)
    with ignoring(OSError):
        stderr = os.dup(_STDERR) if inherits else _open_stderr(launch.id)
        try:
            claim.touch(exist_ok=False)
            _spawn(launch, stderr)
        finally:
            os.close(stderr)


def _spawn(launch: Launch, stderr: int) -> None:
    import posix  # `subprocess` and `os` may be the program's mocks, or gevent's, which fail on our thread

    ours = ("INFER_BENCHMARK", "PIPELINE_BENCHMARK", LAUNCH_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    package_home = str(Path(__file__).parents[2])
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), package_home]))
    command = [sys.executable, "-m", __name__, launch.id, launch.output_dir or "", launch.temporary_dir]
    streams = [
        (os.POSIX_SPAWN_DUP2, stderr, _STDERR),
        *[(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_RDWR, 0) for n in (0, 1)],
    ]
    # Through a shell that exits at once, so that the program has no child that it did not start.
    shell = ["/bin/sh", "-c", '"$@" &', "sh", *command]
    posix.waitpid(posix.posix_spawn(shell[0], shell, environment, file_actions=streams, setpgroup=0, setsigmask=()), 0)


def _shares_stderr(identity: str) -> bool | None:
    """Whether that process's stderr is the same file as ours. None if it cannot be told."""
    with ignoring(OSError):
        return os.path.samestat(os.stat(f"/proc/{pid_of(identity)}/fd/{_STDERR}"), os.fstat(_STDERR))
    return None


def _open_stderr(identity: str) -> int:
    """Open that process's stderr anew. Raises OSError for a socket, and where there is no /proc."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK  # a pipe with no reader would block
    descriptor = os.open(f"/proc/{pid_of(identity)}/fd/{_STDERR}", flags)
    os.set_blocking(descriptor, True)
    return descriptor


def _move_stderr_to(identity: str) -> None:
    """Let go of our stderr, and take that process's if we can."""
    try:
        descriptor = _open_stderr(identity)
    except OSError:
        descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(descriptor, _STDERR)
    os.close(descriptor)


def _main(launch_id: str, output_dir: str | None, temporary_dir: str) -> None:
    os.closerange(_STDERR + 1, min(os.sysconf("SC_OPEN_MAX"), 65536))  # what the program had left inheritable
    with ignoring(OSError):
        os.setsid()
    live_folders = live_folders_of(launch_id, output_dir, temporary_dir)
    printed = PrintedViews(live_folders)

    def whole_run() -> Run:
        return merge_runs([run for live in live_folders for run in live.read()])

    while running := [launch_id] if is_alive(launch_id) else [one for live in live_folders for one in live.living()]:
        if not any(live.path.exists() for live in live_folders):  # a rank has reported
            return
        if all(_shares_stderr(identity) is False for identity in running):
            if running != [launch_id]:  # only daemons are left, so this is the last chance to print here
                close_launch(whole_run, output_dir, live_folders, printed, keep_journals=True)
            _move_stderr_to(running[0])
        time.sleep(_POLL_S)
    close_launch(whole_run, output_dir, live_folders, printed)


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2] or None, sys.argv[3])
