"""The one background thread, which runs periodic jobs where the program cannot notice them.

It is a real thread whatever the program has patched, `threading` does not list it, and it takes no signals. It ends
before each fork and starts again afterwards, since Python warns of a fork while another thread exists. A forked child
inherits no jobs, and a subinterpreter runs none.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from types import CodeType

from pipeinstr.launch.identity import is_main_interpreter
from pipeinstr.stderr import warn_of_fault
from pipeinstr.unpatched import thread, time

_STOP_WAIT_S = 2  # a job may be waiting for a lock that the forking thread holds
_EXIT_POLL_S = 0.0001
_UNASSIGNED_MONITORING_IDS = (3, 4)

_schedulers: dict[int, _Scheduler] = {}  # by pid, so that a forked child finds none of its parent's
_running: list[PausedForForks] = []
_paused: list[PausedForForks] = []


def every(seconds: float, function: Callable[[], object]) -> Job:
    """Call `function` on the background thread, with `seconds` before each call, until the result is stopped.

    Jobs take turns, so each should be brief. One that raises is stopped, with a warning.
    """
    job = Job(seconds, function)
    if is_main_interpreter():
        new = _Scheduler()
        scheduler = _schedulers.setdefault(os.getpid(), new)
        scheduler.add(job)
        if scheduler is new:
            PausedForForks(scheduler.start, scheduler.stop)
    return job


class Job:
    """A function that the background thread calls again and again. `seconds` may be changed between calls."""

    def __init__(self, seconds: float, function: Callable[[], object]) -> None:
        self.seconds = seconds
        self.is_stopped = False
        self._function = function
        self._due = time.monotonic() + seconds

    def stop(self) -> None:
        """Make no more calls. This does not wait for a call that is under way."""
        self.is_stopped = True

    def _run(self) -> None:
        self._due = inf  # if this call outlasts a fork, the next thread must not start another beside it
        try:
            self._function()
        except Exception as error:
            self.stop()
            warn_of_fault("work in the background", error)
        self._due = time.monotonic() + self.seconds


class PausedForForks:
    """Keeps a thread, Python's or native, running at all times but during a fork. It is not restarted in the child.

    `start` is called now and after each fork, with every signal blocked, so that the new thread inherits that mask.
    `stop` is called before each fork. It tells the thread to end, waits for that, and returns the thread's native id,
    or None if there is no thread or it is stuck.
    """

    def __init__(self, start: Callable[[], object], stop: Callable[[], int | None]) -> None:
        self._start, self._stop = start, stop
        self._pid: int | None = os.getpid()
        _register_fork_hooks()
        self._resume()

    def close(self) -> None:
        """End the thread for good."""
        self._pause()
        self._pid = None
        with suppress(ValueError):  # a fork has taken it off the list
            _running.remove(self)

    def _resume(self) -> None:
        if self._pid == os.getpid():
            _running.append(self)
            with _signals_blocked():
                self._start()

    def _pause(self) -> None:
        if self._pid == os.getpid() and (native_id := self._stop()) is not None:
            _wait_until_gone(native_id)


class _Scheduler:
    """A process's jobs, and the thread that runs each when it is due."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._wake = _held_lock()
        self._ended: thread.LockType | None = None  # the current thread's, which releases it as it ends
        self._native_id: int | None = None

    def add(self, job: Job) -> None:
        self._jobs.append(job)
        self._wake_thread()

    def start(self) -> None:
        self._wake, self._ended = _held_lock(), _held_lock()
        try:
            thread.start_new_thread(self._loop, (self._wake, self._ended))
        except RuntimeError:  # the system has no threads left, or Python is shutting down
            self._ended = None

    def stop(self) -> int | None:
        ended, self._ended = self._ended, None
        self._wake_thread()
        return self._native_id if ended is not None and ended.acquire(timeout=_STOP_WAIT_S) else None

    def _wake_thread(self) -> None:
        with suppress(RuntimeError):  # it has been woken already
            self._wake.release()

    def _loop(self, wake: thread.LockType, ended: thread.LockType) -> None:
        self._native_id = thread.get_native_id()
        try:
            while self._ended is ended:
                job = min(self._jobs[:], key=lambda job: job._due, default=None)
                wait = inf if job is None else job._due - time.monotonic()
                if job is None or wait > 0:
                    wake.acquire(timeout=min(wait, thread.TIMEOUT_MAX))
                elif job.is_stopped:
                    self._jobs.remove(job)
                else:
                    job._run()
        finally:
            ended.release()
            self._wake_thread()  # a later thread may be waiting for the job that this one has just finished


def _held_lock() -> thread.LockType:
    lock = thread.allocate_lock()
    lock.acquire()
    return lock


@contextmanager
def _signals_blocked() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _wait_until_gone(native_id: int) -> None:
    """Python asks the system how many threads there are, and that counts one for a moment after its last line."""
    pause = _held_lock()
    if not os.access("/proc/self/task", os.F_OK):  # there is no way to ask
        pause.acquire(timeout=20 * _EXIT_POLL_S)
    deadline = time.monotonic() + _STOP_WAIT_S
    while os.access(f"/proc/self/task/{native_id}", os.F_OK) and time.monotonic() < deadline:
        pause.acquire(timeout=_EXIT_POLL_S)


_has_fork_hooks = False


def _register_fork_hooks() -> None:
    """Not at import: the latest hook runs first, and jobs must end before the recorder's hook takes their locks."""
    global _has_fork_hooks
    if not _has_fork_hooks and hasattr(os, "register_at_fork"):
        _has_fork_hooks = True
        os.register_at_fork(before=_pause_all, after_in_parent=_resume_after_fork, after_in_child=_forget_parent)


def _pause_all() -> None:
    with suppress(IndexError):  # popping until it fails is safe when two threads fork at once
        while True:
            _paused.append(entry := _running.pop())
            entry._pause()


def _resume_all() -> None:
    with suppress(IndexError):
        while True:
            _paused.pop()._resume()


def _forget_parent() -> None:
    _paused.clear()
    for pid in _schedulers.keys() - {os.getpid()}:
        del _schedulers[pid]


def _resume_after_fork() -> None:
    """Some Pythons, such as 3.13.0, count threads after this hook has run. So wait until `fork` has returned."""
    caller = sys._getframe().f_back
    if not (_paused and caller is not None and _call_when_continued(caller.f_code, _resume_all)):
        _resume_all()


def _call_when_continued(code: CodeType, function: Callable[[], None]) -> bool:
    """Call `function` once, at the next instruction of `code` or when an exception leaves it. False if we cannot."""
    if sys.version_info >= (3, 12):
        monitoring, once = sys.monitoring, thread.allocate_lock()
        events = (monitoring.events.INSTRUCTION, monitoring.events.PY_UNWIND)

        def on_event(where: CodeType, *_: object) -> None:
            if where is code and once.acquire(blocking=False):
                monitoring.set_local_events(tool, code, 0)
                monitoring.set_events(tool, 0)
                for event in events:
                    monitoring.register_callback(tool, event, None)
                monitoring.free_tool_id(tool)
                function()

        for tool in _UNASSIGNED_MONITORING_IDS:
            with suppress(ValueError):  # another tool has this id
                monitoring.use_tool_id(tool, "pipeinstr")
                for event in events:
                    monitoring.register_callback(tool, event, on_event)
                monitoring.set_events(tool, monitoring.events.PY_UNWIND)
                monitoring.set_local_events(tool, code, monitoring.events.INSTRUCTION)
                return True
    return False
