"""Has a launch closed by a process of its own, while the program waits and then prints what that one wrote.

There, nothing that the program has imported, patched or left for the collector can touch the report, nor the report
touch the program. Where no such process can be started, the program's own does the work.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pipeinstr.common import stderr
from pipeinstr.common.interrupts import ignoring
from pipeinstr.imports import source_files
from pipeinstr.launch import own_python
from pipeinstr.reporting.closing import Closing, close

_READY, _DONE = b"\x01", b"\x00"  # no text of ours has either


def close_apart(closing: Closing) -> None:
    output = b""
    if own_python.can_start():
        job = marshal.dumps((vars(closing), source_files.held(), stderr.topics_warned_of()))
        with ignoring(Exception), _without_sigchld_handler():  # an audit hook may refuse with any error
            output = _exchange(job)
    _, is_ready, text = output.partition(_READY)
    if not is_ready:
        close(closing)
        return
    stderr.write(text.removesuffix(_DONE).decode("utf-8", "replace"))
    if not text.endswith(_DONE):
        stderr.warn("the process that made the report ended early, so the report or its files may be missing.")


def main() -> None:
    """What the process of its own runs."""
    gc.disable()  # it keeps all that it makes, so collections would be slow and find nothing
    streams: Any = sys.stderr
    streams.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.write(2, _READY)
    fields, held, topics = marshal.load(sys.stdin.buffer)
    source_files.take_over(held)
    stderr.take_as_warned_of(topics)
    try:
        close(Closing(**fields))
    except Exception as error:
        stderr.warn_of_fault("report at exit", error)
    os.write(2, _DONE)
    os._exit(0)  # freeing all that was read would only keep the program waiting


def _exchange(job: bytes) -> bytes:
    """All that the process wrote. It is killed if we are interrupted."""
    posix = sys.modules["posix"]  # `os` and `subprocess` may be the program's mocks, or gevent's
    with ExitStack() as ours:
        with ExitStack() as theirs:
            their_input, our_input = _pipe(posix, theirs, ours)
            our_output, their_output = _pipe(posix, ours, theirs)
            streams = [
                (os.POSIX_SPAWN_DUP2, their_input, 0),
                (os.POSIX_SPAWN_DUP2, their_output, 1),
                (os.POSIX_SPAWN_DUP2, their_output, 2),
            ]
            command = own_python.command_for(__name__)
            # In a group of its own, so that Ctrl-C reaches only us.
            pid = posix.posix_spawn(
                command[0], command, own_python.environment(), file_actions=streams, setpgroup=0, setsigmask=()
            )
        try:
            output = _read_until(posix, our_output, _READY)
            if _READY not in output:
                return output
            with ignoring(BrokenPipeError):
                unsent = memoryview(job)
                while unsent:
                    unsent = unsent[posix.write(our_input, unsent) :]
            return output + _read_until(posix, our_output, _DONE)
        except BaseException:
            posix.kill(pid, _signal.SIGKILL)
            raise
        finally:
            with ignoring(ChildProcessError):  # the program ignores SIGCHLD, or a thread of its own has waited for it
                posix.waitpid(pid, 0)


def _pipe(posix: Any, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Its ends are past the standard three numbers, which the program may have closed."""
    ends = []
    for end, closer in zip(posix.pipe(), (reader, writer), strict=True):
        with ExitStack() as too_low:
            while end <= 2:
                too_low.callback(posix.close, end)
                end = posix.dup(end)
        closer.callback(posix.close, end)
        ends.append(end)
    return ends[0], ends[1]


def _read_until(posix: Any, descriptor: int, mark: bytes) -> bytes:
    """Read to `mark` or to the end. The end may never come, if another thread has forked and its child has the pipe."""
    pieces = [posix.read(descriptor, 1 << 16)]
    while pieces[-1] and mark not in pieces[-1]:
        pieces.append(posix.read(descriptor, 1 << 16))
    return b"".join(pieces)


@contextmanager
def _without_sigchld_handler() -> Iterator[None]:
    """The program's handler would hear of a child that the program never started."""
    handler = _signal.getsignal(_signal.SIGCHLD)
    with ExitStack() as stack:
        with ignoring(ValueError):  # only the main thread may
            if callable(handler):
                _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
                stack.callback(_signal.signal, _signal.SIGCHLD, handler)
        yield
