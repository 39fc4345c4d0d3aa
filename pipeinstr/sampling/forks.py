"""Keeps a sampler's thread where the program cannot notice it.

It takes no signals. It ends before each fork and starts again afterwards, since Python warns of a fork while another
thread exists.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import thread, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType

_STOP_WAIT_S = 2
_EXIT_POLL_S = 0.0001
_UNASSIGNED_MONITORING_IDS = (3, 4)

_running: list[PausedForForks] = []
_paused: list[PausedForForks] = []


class PausedForForks:
    """Keeps a thread, Python's or native, running at all times but during a fork. It is not restarted in the child.

    `start` is called now and after each fork, with every signal blocked, so that the new thread inherits that mask.
    `stop` is called before each fork. It tells the thread to end, waits for that, and returns the thread's native id,
    or None if there is no thread or it is stuck.
    """

    def __init__(self, start: Callable[[], object], stop: Callable[[], int | None]) -> None:
        self._start, self._stop = start, stop
        self._pid: int | None = os.getpid()
        self._resume()

    def close(self) -> None:
        """End the thread for good."""
        self._pause()
        self._pid = None
        with ignoring(ValueError):  # a fork has taken it off the list
            _running.remove(self)

    def _resume(self) -> None:
        if self._pid == os.getpid():
            _running.append(self)
            _with_signals_blocked(self._start)

    def _pause(self) -> None:
        if self._pid == os.getpid() and (native_id := self._stop()) is not None:
            _wait_until_gone(native_id)


def _with_signals_blocked(function: Callable[[], object]) -> None:
    if not hasattr(_signal, "pthread_sigmask"):
        function()
        return
    before = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        function()
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, before)


def _wait_until_gone(native_id: int) -> None:
    """Python asks the system how many threads there are, and that counts one for a moment after its last line."""
    if not os.access("/proc/self/task", os.F_OK):  # there is no way to ask
        time.sleep(20 * _EXIT_POLL_S)
    deadline = time.monotonic() + _STOP_WAIT_S
    while os.access(f"/proc/self/task/{native_id}", os.F_OK) and time.monotonic() < deadline:
        time.sleep(_EXIT_POLL_S)


def _pause_all() -> None:
    with ignoring(IndexError):  # popping until it fails is safe when two threads fork at once
        while True:
            _paused.append(entry := _running.pop())
            entry._pause()


def _resume_all() -> None:
    with ignoring(IndexError):
        while True:
            _paused.pop()._resume()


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
            with ignoring(ValueError):  # another tool has this id
                monitoring.use_tool_id(tool, "pipeinstr")
                for event in events:
                    monitoring.register_callback(tool, event, on_event)
                monitoring.set_events(tool, monitoring.events.PY_UNWIND)
                monitoring.set_local_events(tool, code, monitoring.events.INSTRUCTION)
                return True
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_after_fork, after_in_child=_paused.clear)
