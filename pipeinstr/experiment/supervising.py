"""Runs the many launches of `sweep` and `ab`: each with its output in a log, under a progress line."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pipeinstr.common import own_files, stderr
from pipeinstr.common.own_files import LOG_FIRST_LINE
from pipeinstr.experiment.last_words import last_words
from pipeinstr.experiment.launching import numbered_folders
from pipeinstr.model.run import Run
from pipeinstr.render.files import remove_report
from pipeinstr.report import read_run

LOG = "output.log"
_BAR_WIDTH = 24
_POLL_S = 0.05


def run_logged(
    command: list[str], environment: dict[str, str], log: Path, timeout_s: float | None
) -> tuple[str | None, int]:
    """The cause if it failed, and the peak resident bytes of its largest process."""
    if os.name != "posix":
        raise ValueError("this command needs Linux or macOS")
    with tempfile.NamedTemporaryFile(prefix="pipeinstr-stderr-") as copy:
        code, peak_bytes = _run_to_end(command, environment | {stderr.COPY_VARIABLE: copy.name}, log, timeout_s)
        if code is None:
            return f"timeout: still running after {timeout_s:g} s", peak_bytes
        if code < 0:
            return f"killed: signal {-code} ({signal.strsignal(-code)})", peak_bytes
        if code > 0:
            cause = last_words(log, copy) or f"see {log}"
            return f"exit code {code}: {cause}", peak_bytes
        return None, peak_bytes


def _run_to_end(
    command: list[str], environment: dict[str, str], log: Path, timeout_s: float | None
) -> tuple[int | None, int]:
    """The exit code, or None after a timeout, and the peak resident bytes."""
    log.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + (timeout_s or float("inf"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # a closed terminal would leave the launch running
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with log.open("wb", buffering=0) as output:
        output.write(LOG_FIRST_LINE.encode())
        # In a group of its own, so that its workers end with it.
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                return None, 0
            time.sleep(_POLL_S)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    peak_bytes = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return process.returncode, peak_bytes


def run_in(folder: Path, unless: Run | None = None) -> Run | None:
    """The latest launch there. A killed one leaves its journal, which must not pass for that of an idle successor."""
    try:
        run = read_run(folder)
    except (OSError, ValueError):
        return None
    return None if unless is not None and run.launch == unless.launch else run


def remove_launches(parent: Path) -> None:
    """Those of an earlier command would be taken for this one's."""
    for launch in numbered_folders(parent, "launch"):
        own_files.remove(launch / LOG)
        remove_report(launch)


def show_progress(done: int, total: int, elapsed: float, label: str, at_most: str = "") -> None:
    minutes, seconds = divmod(round(elapsed / (done or 1) * (total - done)), 60)
    left = f", {at_most}{minutes}:{seconds:02} left" if done else ""
    line = f"[{'#' * (_BAR_WIDTH * done // total):<{_BAR_WIDTH}}] {done + 1} of {at_most}{total}{left}: {label}"
    if not stderr.show_status(line):
        stderr.write(f"{stderr.printable(line)}\n")
