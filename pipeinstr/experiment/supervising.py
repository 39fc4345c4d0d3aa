"""Runs one of the many launches of `sweep` and `ab`, with its output in a log, and says what became of it."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pipeinstr.analysis.compare.printed import line_hashes
from pipeinstr.common import own_files, stderr
from pipeinstr.experiment.last_words import last_words
from pipeinstr.experiment.launching import numbered_folders
from pipeinstr.model.run import Run
from pipeinstr.render.files import remove_report
from pipeinstr.report import read_run

_LOG = "output.log"
_POLL_S = 0.05
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass
class Outcome:
    log: Path
    peak_bytes: int  # resident in its largest process, or 0 if that is unknown
    failure: str | None = None  # the cause
    run: Run | None = None  # None if it failed or saved nothing
    printed: Sequence[int] | None = None  # the hashes of its standard output's lines, if they were asked for


def supervise(
    command: list[str],
    environment: dict[str, str],
    folder: Path,
    timeout_s: float | None = None,
    hashes_output: bool = False,
) -> Outcome:
    """Run a launch to its end. `folder` is the output folder that `environment` names.

    With `hashes_output`, its standard error follows its standard output in the log, and is not mixed with it.
    """
    if os.name != "posix":
        raise ValueError("this command needs Linux or macOS")
    log = own_files.place_for(folder / _LOG)
    earlier = _run_in(folder)
    with tempfile.NamedTemporaryFile(prefix="pipeinstr-stderr-") as copy:
        environment = environment | {stderr.COPY_VARIABLE: copy.name}
        with _new_log(log) as output, _added_afterwards(output) if hashes_output else nullcontext(output) as errors:
            code, peak_bytes = _run_to_end(command, environment, output, errors, timeout_s)
            outcome = Outcome(log, peak_bytes, printed=_hashes_of(log) if hashes_output else None)
        if code is None:
            outcome.failure = f"timeout: still running after {timeout_s:g} s"
        elif code < 0:
            outcome.failure = f"killed: signal {-code} ({signal.strsignal(-code)})"
        elif code > 0:
            cause = last_words(log, copy) or "it printed nothing"
            outcome.failure = f"exit code {code}: {cause}"
        else:
            outcome.run = _new_run_in(folder, earlier)
    return outcome


def remove_launches(parent: Path) -> None:
    """Those of an earlier command would be taken for this one's."""
    for launch in numbered_folders(parent, "launch"):
        own_files.remove(launch / _LOG)
        remove_report(launch)


@contextmanager
def _new_log(log: Path) -> Iterator[IO[bytes]]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb", buffering=0) as output:
        output.write(own_files.LOG_FIRST_LINE.encode())
        yield output


@contextmanager
def _added_afterwards(output: IO[bytes]) -> Iterator[IO[bytes]]:
    """A file that is added to `output` in the end, also after Ctrl-C. A pipe would make the launch wait for us."""
    with tempfile.TemporaryFile(prefix="pipeinstr-errors-") as held:
        try:
            yield held
        finally:
            held.seek(0)
            output.write(b"\n")  # the last line may be open
            shutil.copyfileobj(held, output)


def _hashes_of(log: Path) -> Sequence[int]:
    with log.open("rb") as output:
        output.seek(len(own_files.LOG_FIRST_LINE))
        return line_hashes(output)


def _run_to_end(
    command: list[str], environment: dict[str, str], output: IO[bytes], errors: IO[bytes], timeout_s: float | None
) -> tuple[int | None, int]:
    """The exit code, or None after a timeout, and the peak resident bytes."""
    deadline = time.monotonic() + (timeout_s or float("inf"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # a closed terminal would leave the launch running
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    # In a group of its own, so that its workers end with it.
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
    )
    try:
        while True:
            ended_pid, status, usage = os.wait4(process.pid, os.WNOHANG)
            if ended_pid:
                process.returncode = os.waitstatus_to_exitcode(status)
                return process.returncode, usage.ru_maxrss * _MAXRSS_BYTES
            if time.monotonic() > deadline:
                return None, 0
            time.sleep(_POLL_S)
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _run_in(folder: Path) -> Run | None:
    try:
        return read_run(folder)
    except (OSError, ValueError):
        return None


def _new_run_in(folder: Path, earlier: Run | None) -> Run | None:
    """A killed launch leaves its journal, which must not pass for that of an idle successor."""
    run = _run_in(folder)
    if run is not None and earlier is not None and run.launch == earlier.launch:
        return None
    return run
