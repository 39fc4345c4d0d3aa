"""Lets the program's interrupts through the places where pipeinstr catches its own faults.

A signal handler raises wherever the main thread happens to be, which may be in our code. Such an exception is the
program's, even if it is an `Exception` or an `OSError`, as the `TimeoutError` of an alarm is.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` itself imports enum, which is slow

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType


def raise_if_interrupt(error: BaseException) -> None:
    """Call this first wherever an exception is caught and not raised again."""
    if _is_interrupt(error):
        raise error


class ignoring:
    """`contextlib.suppress` for code that runs on the program's threads."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        return isinstance(error, self._kinds) and not _is_interrupt(error)


def _is_interrupt(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return True
    # Time-out libraries also raise into a thread from outside, which leaves no frame to go by.
    if "timeout" in type(error).__name__.lower() and getattr(error, "errno", None) is None:
        return True
    handlers = {_code_of(handler) for handler in map(_signal.getsignal, range(1, _signal.NSIG)) if callable(handler)}
    step: TracebackType | None = error.__traceback__
    while step is not None and step.tb_frame.f_code not in handlers:
        step = step.tb_next
    return step is not None


def _code_of(handler: object) -> object:
    handler = getattr(handler, "func", handler)  # a partial
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
