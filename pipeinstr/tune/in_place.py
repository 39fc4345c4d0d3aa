"""Runs a job in the ended program's own process, since a forked copy cannot use CUDA.

Nothing can be killed here, so a job is stopped between two calls of its model.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

from pipeinstr.common.unpatched import time
from pipeinstr.record.recorder import Recorder
from pipeinstr.tune.isolation import Failed, Interrupted, Isolation, OutOfTime, describe_error

_running: list[tuple[Isolation, float]] = []  # the job's, with its deadline


def is_running() -> bool:
    return bool(_running)


def stop_if_due() -> None:
    for isolation, deadline in _running:
        if isolation.is_interrupted:
            raise Interrupted
        if time.monotonic() > deadline:
            raise OutOfTime


def run(recorder: Recorder, isolation: Isolation, job: Callable[[], Any], limit_s: float) -> Any:
    """As `Isolation.run`, which keeps the mark of an interrupt for both."""
    recorder.rest()
    _running.append((isolation, time.monotonic() + limit_s))
    try:
        with _ending_at_a_second_signal(isolation), _without_output():
            stop_if_due()
            return job()
    except (Interrupted, OutOfTime):
        raise
    except (Exception, SystemExit) as error:
        raise Failed(describe_error(error)) from None
    finally:
        _running.clear()


@contextmanager
def _ending_at_a_second_signal(isolation: Isolation) -> Iterator[None]:
    """Or a call that hangs could not be ended with Ctrl-C."""

    def note_interrupt(number: int, _: object) -> None:
        isolation.is_interrupted = True
        _signal.signal(number, _signal.SIG_DFL)

    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread may
            for number in (_signal.SIGINT, _signal.SIGTERM):
                if (before := _signal.getsignal(number)) is not None:
                    _signal.signal(number, note_interrupt)
                    stack.callback(_signal.signal, number, before)
        yield


@contextmanager
def _without_output() -> Iterator[None]:
    """The program has printed once already what its model prints."""
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)

    def flush() -> None:
        for stream in filter(None, streams):
            with suppress(Exception):
                stream.flush()

    flush()
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
        for descriptor in (1, 2):
            with suppress(OSError):  # the program may have closed it
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(nowhere.fileno(), descriptor)
        stack.callback(flush)  # what was written to a stream that the model had kept, as a logger does
        stack.enter_context(redirect_stdout(nowhere))
        stack.enter_context(redirect_stderr(nowhere))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield
