"""Writing to stderr without ever raising into the program, changing its exit code or keeping it from ending."""

from __future__ import annotations

import io
import os
import stat
import sys

from pipeinstr.common.interrupts import ignoring, raise_if_interrupt
from pipeinstr.common.private_imports import privately

# Names a file that gets a copy of each text that we write, as a line of hex. By it, `ab` and `sweep` tell our words
# from the program's in a launch's log.
COPY_VARIABLE = "PIPEINSTR_STDERR_COPY"

_MAX_WARNINGS = 100
_PATIENCE_MS = 3000  # for a reader to make room in a pipe
_PIECE_BYTES = 512  # a pipe that has room takes this much without blocking, on any system
_LOW_DESCRIPTORS = 64
_warned: set[str] = set()
_stalled: set[tuple[int, int]] = set()  # the files that we have waited for in vain
_copy_path = os.environ.get(COPY_VARIABLE)


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


_AT_START = _identity(2)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write(text: str) -> None:
    stream = sys.stderr
    try:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        data = text.encode(encoding, "backslashreplace")
        _add_to_copy(data)
        descriptor = _descriptor_of(stream)
        if descriptor is None:
            stream.write(data.decode(encoding))
            stream.flush()
        elif stream is not sys.__stderr__ or _is_meant_as_stderr(descriptor):
            # Past the stream's buffer: Python ends with code 120 if it cannot flush what is left in there.
            stream.flush()
            _write_while_there_is_room(descriptor, data)
    except Exception as error:  # closed, missing, full or a broken pipe: there is nowhere left to say so
        raise_if_interrupt(error)


def stop_copying() -> None:
    """For a process in which pipeinstr is itself the program."""
    global _copy_path
    _copy_path = None


def _add_to_copy(data: bytes) -> None:
    """The file is never made here, since a process may outlive the command that would remove it."""
    if not _copy_path:
        return
    with ignoring(Exception):  # an audit hook may refuse with any error
        descriptor = os.open(_copy_path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, f"{data.hex()}\n".encode())
        finally:
            os.close(descriptor)


def _descriptor_of(stream: object) -> int | None:
    """None unless it is a plain file on Unix. Other streams, such as a notebook's, do more than write there."""
    if os.name != "posix" or type(stream) is not io.TextIOWrapper or "write" in vars(stream):
        return None
    raw = getattr(stream.buffer, "raw", stream.buffer)
    return raw.fileno() if type(raw) is io.FileIO else None


def _is_meant_as_stderr(descriptor: int) -> bool:
    """Once the program has closed it, the next file that it opens gets the same number."""
    if not os.get_inheritable(descriptor):  # Python opened it there. A redirection with dup2 is inheritable
        return False
    file = _identity(descriptor)
    if file == _AT_START:
        return True
    if any(_identity(other) == file for other in range(_LOW_DESCRIPTORS) if other != descriptor):
        return True  # that other one is what dup2 was given
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        return not stat.S_ISSOCK(mode)
    with privately:
        import fcntl

    # Native code may have opened it. A log is only written or appended to, and a file of data is mostly read too.
    return bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_APPEND))


def _write_while_there_is_room(descriptor: int, data: bytes) -> None:
    status = os.fstat(descriptor)
    if not (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
        while data:
            data = data[os.write(descriptor, data) :]
        return
    with privately:
        import select

    file = status.st_dev, status.st_ino
    waiting = select.poll()
    waiting.register(descriptor, select.POLLOUT)
    written = 0
    while written < len(data):
        patience_ms = 0 if file in _stalled else _PATIENCE_MS
        # Any other answer means that nobody reads, and a write would then end a program that has not muted SIGPIPE.
        if waiting.poll(patience_ms) != [(descriptor, select.POLLOUT)]:
            _stalled.add(file)
            return
        _stalled.discard(file)
        written += os.write(descriptor, data[written : written + _PIECE_BYTES])


def show_status(line: str) -> bool:
    """Overwrite the terminal's current line. Returns False, and writes nothing, if stderr is no terminal."""
    try:
        on_terminal = sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False
    if on_terminal:
        write(f"\r{printable(line)[:79]}\x1b[K")
    return on_terminal


def warn(message: str, *, topic: str | None = None) -> None:
    """Print one warning per topic, which is the message itself unless given."""
    topic = topic or message
    if topic not in _warned and len(_warned) < _MAX_WARNINGS:
        _warned.add(topic)
        last = " Further warnings are not shown." if len(_warned) == _MAX_WARNINGS else ""
        write(f"pipeinstr: warning: {printable(message)}{last}\n")


def topics_warned_of() -> set[str]:
    return set(_warned)


def take_as_warned_of(topics: set[str]) -> None:
    """For a process that speaks for another."""
    _warned.update(topics)


def warn_of_fault(action: str, error: BaseException) -> None:
    """Turn an exception into one warning that we could not do `action`."""
    raise_if_interrupt(error)
    topic = error.name if isinstance(error, ModuleNotFoundError) else action  # once, whatever else it prevents
    warn(f"could not {action}: {type(error).__name__}: {error}", topic=topic)
