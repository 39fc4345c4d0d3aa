"""Gets the report out of a server that ends by a signal, and so runs no exit hook. It still dies of that signal.

uvicorn shuts down and then raises the signal again, so we report just before it does. LitServe, and the development
servers of Flask and Django, and gRPC's, do not handle SIGTERM at all, so _sigterm.c holds it back while they serve.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.imports.finder import after_import

# Reports. Its argument says whether the signal will end the process.
BeforeSignal = Callable[[bool], None]

# The calls in which a server waits for ever, by the module whose import brings them.
_SERVING_CALLS = {
    "litserve": "LitServer.run",
    "socketserver": "BaseServer.serve_forever",  # Flask's and Django's are built on it
}
_TO_WAKE_MS = 250  # a main thread that does not answer by then is stuck
_TO_SETTLE_S = 0.1  # a request is recorded a moment after its client has the reply
_TO_REPORT_MS = 8000  # Docker waits 10 s


def watch_servers(before_signal: BeforeSignal, is_first: Callable[[], bool]) -> None:
    """Hook each server as it is imported. Only the first process holds SIGTERM back: the others' calls are on disk."""

    def hook_uvicorn(module: ModuleType) -> None:
        if getattr(module, "signal", None) is signal:
            vars(module)["signal"] = _SignalModule(before_signal)

    def hook_serving_call(name: str, module: ModuleType) -> None:
        class_name, method = name.split(".")
        server = getattr(module, class_name, None)
        function = getattr(server, method, None)
        if not isinstance(function, FunctionType):  # a version that lacks it, or the user's own module of that name
            return

        @wraps(function)
        def serve(*args: Any, **kwargs: Any) -> Any:
            with _holding_sigterm(before_signal) if is_first() else nullcontext():
                return function(*args, **kwargs)

        setattr(server, method, serve)

    def hook_grpc(module: ModuleType) -> None:
        """Its server runs on threads of its own, from `start` to `stop`, whatever the main thread does meanwhile."""
        server: Any = getattr(module, "_Server", None)
        start, stop = getattr(server, "start", None), getattr(server, "stop", None)
        if not (isinstance(start, FunctionType) and isinstance(stop, FunctionType)):
            return
        serving: set[int] = set()
        hold = ExitStack()

        @wraps(start)
        def start_holding(self: Any) -> None:
            start(self)
            if is_first() and _is_main_thread():
                if not serving:
                    atexit.register(hold.close)  # a server may never be stopped
                    hold.enter_context(_holding_sigterm(before_signal))
                serving.add(id(self))

        @wraps(stop)
        def stop_holding(self: Any, grace: Any) -> Any:
            if _is_main_thread():
                serving.discard(id(self))
                if not serving:
                    hold.close()
            return stop(self, grace)

        server.start, server.stop = start_holding, stop_holding

    after_import("grpc._server", hook_grpc)
    after_import("uvicorn.server", hook_uvicorn)
    for module_name, name in _SERVING_CALLS.items():
        after_import(module_name, partial(hook_serving_call, name))


class _SignalModule:
    """`signal` as uvicorn sees it. The real one stays as it is for everybody else."""

    def __init__(self, before_signal: BeforeSignal) -> None:
        self._before_signal = before_signal

    def __getattr__(self, name: str) -> Any:
        return getattr(signal, name)

    def raise_signal(self, number: int) -> None:
        try:
            if signal.getsignal(number) == signal.SIG_DFL and _dies_by_default():
                self._before_signal(True)
        finally:
            signal.raise_signal(number)


@contextmanager
def _holding_sigterm(before_signal: BeforeSignal) -> Iterator[None]:
    """Does nothing off the main thread, if the program handles or ignores SIGTERM, or without the compiled module."""

    def on_wake(*_: object) -> None:
        # The report is made on the main thread so that it stands still, and cannot end the process in another way.
        sigterm.resend_after(_TO_REPORT_MS)
        try:
            time.sleep(_TO_SETTLE_S)
            before_signal(_dies_by_default())
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
            if not _dies_by_default():
                sigterm.resend_after(0)
                sigterm.hold(wake, _TO_WAKE_MS)

    wake = 0  # the signal by which _sigterm.c calls `on_wake`, once there is one
    with ignoring(ImportError, ValueError, StopIteration):
        sigterm = import_module("pipeinstr.launch._sigterm")
        real_time_signals = range(signal.SIGRTMAX - 1, signal.SIGRTMIN, -1)
        spare = next(number for number in real_time_signals if signal.getsignal(number) == signal.SIG_DFL)
        signal.signal(spare, on_wake)
        wake = spare
    is_held = wake and sigterm.hold(wake, _TO_WAKE_MS)
    try:
        yield
    finally:
        if is_held:
            sigterm.release()
        if wake and signal.getsignal(wake) is on_wake:
            signal.signal(wake, signal.SIG_DFL)


def _is_main_thread() -> bool:
    threading = sys.modules["threading"]  # which gRPC has imported
    return threading.current_thread() is threading.main_thread()


def _dies_by_default() -> bool:
    """The system drops a signal that a container's first process does not handle."""
    return os.getpid() != 1
