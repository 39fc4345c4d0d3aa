"""Writing to stderr without ever raising into the program."""

from __future__ import annotations

import sys

from pipeinstr.interrupts import raise_if_interrupt

_MAX_WARNINGS = 100
_warned: set[str] = set()


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write(text: str) -> None:
    stream = sys.stderr
    try:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except Exception as error:  # closed, missing or a broken pipe: there is nowhere left to say so
        raise_if_interrupt(error)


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


def warn_of_fault(action: str, error: BaseException) -> None:
    """Turn an exception into one warning that we could not do `action`."""
    raise_if_interrupt(error)
    topic = error.name if isinstance(error, ModuleNotFoundError) else action  # once, whatever else it prevents
    warn(f"could not {action}: {type(error).__name__}: {error}", topic=topic)
