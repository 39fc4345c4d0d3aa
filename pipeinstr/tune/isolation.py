"""Runs a job in a forked copy of the program, where it can change the model, hang or crash without harm."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import marshal
import math
import os
import resource
import select
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pipeinstr.common.private_imports import privately
from pipeinstr.common.unpatched import thread, time
from pipeinstr.record.recorder import Recorder

_POLL_MS = 100
_GRACE_S = 5
_OMP_PAUSE_HARD = 2
_OUR_VARIABLES = ("INFER_BENCHMARK", "PIPELINE_BENCHMARK", "PIPEINSTR_")
_LENGTH_BYTES = 8


class Failed(Exception):
    """The job raised or crashed. The message holds none of the inputs."""


class OutOfTime(Exception):
    pass


class Interrupted(Exception):
    pass


def describe_error(error: BaseException) -> str:
    """Its class and place. Its message is left out, since that may quote an input."""
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    if step is None:
        return f"it raised {type(error).__name__}"
    return f"it raised {type(error).__name__} at {os.path.basename(step.tb_frame.f_code.co_filename)}:{step.tb_lineno}"


class Isolation:
    """Use `catching_signals` around all calls of `run`."""

    def __init__(self, recorder: Recorder, folder: str) -> None:
        self.is_interrupted = False
        self._recorder = recorder
        self._folder = folder
        self._needs_new_thread = not _end_openmp_threads()

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM end only the trials, and the program's handler hears nothing of our children."""

        def note_interrupt(*_: object) -> None:
            self.is_interrupted = True

        handlers = {_signal.SIGINT: note_interrupt, _signal.SIGTERM: note_interrupt, _signal.SIGCHLD: _signal.SIG_DFL}
        with ExitStack() as stack:
            with suppress(ValueError):  # only the main thread may
                for number, handler in handlers.items():
                    if (before := _signal.getsignal(number)) is not None:  # or else it could not be put back
                        _signal.signal(number, handler)
                        stack.callback(_signal.signal, number, before)
            yield

    def run(self, job: Callable[[], Any], limit_s: float) -> Any:
        """The job's result, which must be made of plain values."""
        if self.is_interrupted:
            raise Interrupted
        posix = sys.modules["posix"]  # `os` may be the program's mock, or gevent's
        reader, writer = posix.pipe()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of forking beside other threads
                pid = posix.fork()
            if pid == 0:
                self._be_the_copy(job, writer, limit_s)
        except (OSError, RuntimeError) as error:
            posix.close(reader)
            raise Failed(f"the process could not be forked ({error})") from None
        finally:
            posix.close(writer)
        try:
            reply = self._read(reader, time.monotonic() + limit_s)
        finally:
            posix.close(reader)
            status = _end(pid)
        if reply is None:
            raise Failed(_how_it_ended(status))
        has_failed, value = marshal.loads(reply)
        if has_failed:
            raise Failed(value)
        return value

    def _read(self, reader: int, deadline: float) -> bytes | None:
        """None if the copy ended without a whole reply."""
        waiting = select.poll()
        waiting.register(reader, select.POLLIN)
        data = b""
        while len(data) < _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "big"):
            if self.is_interrupted:
                raise Interrupted
            if time.monotonic() > deadline:
                raise OutOfTime
            if waiting.poll(_POLL_MS):
                piece = sys.modules["posix"].read(reader, 1 << 16)
                if not piece:
                    return None
                data += piece
        return data[_LENGTH_BYTES:]

    def _be_the_copy(self, job: Callable[[], Any], writer: int, limit_s: float) -> None:
        """Never returns, so none of the program's exit hooks or finalizers runs twice."""
        try:
            gc.freeze()  # nor is the program's garbage collected here
            writer = _cut_off_from_files(writer)
            self._detach(limit_s)
            if self._needs_new_thread:
                thread.start_new_thread(_reply, (job, writer))
                time.sleep(limit_s + _GRACE_S)
            else:
                _reply(job, writer)
        finally:
            os._exit(1)

    def _detach(self, limit_s: float) -> None:
        os.setpgid(0, 0)  # so that whatever it starts can be ended with it, and Ctrl-C reaches only the program
        for number in _signal.valid_signals():
            if callable(_signal.getsignal(number)):
                _signal.signal(number, _signal.SIG_DFL)
        _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
        _signal.alarm(math.ceil(min(limit_s, 1e6)) + _GRACE_S)  # in case the program is killed meanwhile
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the inputs

        self._recorder.publisher = None
        self._recorder.rest()
        for name in list(os.environ):
            if name.startswith(_OUR_VARIABLES):
                del os.environ[name]
        os.environ["TMPDIR"] = tempfile.tempdir = self._folder
        if "tempfile" in sys.modules:
            sys.modules["tempfile"].tempdir = self._folder  # type: ignore[attr-defined]
        sys.dont_write_bytecode = True
        _allow_threads_again()


def _reply(job: Callable[[], Any], writer: int) -> None:
    try:
        try:
            data = marshal.dumps((False, job()))
        except BaseException as error:
            data = marshal.dumps((True, describe_error(error)))
        with open(writer, "wb") as pipe:
            pipe.write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)
    finally:
        os._exit(0)


def _cut_off_from_files(writer: int) -> int:
    """Whatever a model prints, logs or sends through an open file goes nowhere. Returns the pipe's new number."""
    while writer <= 2:  # the program had closed one of the standard three
        writer = os.dup(writer)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in {0, 1, 2, *map(int, os.listdir("/dev/fd"))} - {writer, nowhere}:
        os.dup2(nowhere, descriptor)
    return writer


def _allow_threads_again() -> None:
    """Python is shutting down in the program, and so its pools refuse new work."""
    flags = {
        "threading": "_SHUTTING_DOWN",
        "concurrent.futures.thread": "_shutdown",
        "multiprocessing.util": "_exiting",
    }
    for module, flag in flags.items():
        if module in sys.modules:
            setattr(sys.modules[module], flag, False)


def _end_openmp_threads() -> bool:
    """GNU OpenMP would wait for ever, after a fork, for the threads that served this one. False if they remain.

    It starts new ones when it next needs them. Failing that, a new thread gets a new team.
    """
    try:
        with privately:
            import ctypes

        with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
            paths = {line.split(maxsplit=5)[-1].rstrip("\n") for line in maps if "/libgomp" in line}
        return all(ctypes.CDLL(path).omp_pause_resource_all(_OMP_PAUSE_HARD) == 0 for path in paths)
    except (OSError, AttributeError, ImportError):
        return False


def _end(pid: int) -> int:
    """Kill the copy and all that it started, and give its status."""
    posix = sys.modules["posix"]
    for kill in (posix.killpg, posix.kill):  # it may not have its own group yet
        with suppress(OSError):
            kill(pid, _signal.SIGKILL)
    try:
        return int(posix.waitpid(pid, 0)[1])
    except ChildProcessError:
        return 0


def _how_it_ended(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"it crashed ({_signal.strsignal(os.WTERMSIG(status))})"
    return f"it ended its process with code {os.WEXITSTATUS(status)}"
