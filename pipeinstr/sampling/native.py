"""Runs the native sampler, _sampler.c."""

from __future__ import annotations

import os
import sys

from pipeinstr.common.interrupts import ignoring
from pipeinstr.sampling.forks import PausedForForks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Unavailable(Exception):
    """The native sampler cannot work here. The message says why, and what would help."""


class NativeSampler:
    """Sees every thread at any instruction, without the GIL. The compiled object has the rest of a Sampler."""

    method = "native"

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise Unavailable("the native sampler needs Linux; profile there for finer results")
        try:
            compiled = __import__("pipeinstr.sampling._sampler", fromlist=["Sampler"])
        except ImportError:
            raise Unavailable(
                "the native sampler was not built; install a C compiler and reinstall pipeinstr"
            ) from None
        if not hasattr(compiled, "Sampler"):
            raise Unavailable("the native sampler does not know this Python; use a standard 64-bit 3.10 to 3.14")
        library = os.path.dirname(os.__file__)
        own = os.path.dirname(os.path.dirname(__file__))
        try:
            self._compiled = compiled.Sampler(os.fsencode(f"{library}/"), os.fsencode(f"{own}/"), _may_be_filtered())
        except PermissionError:
            raise Unavailable("this system forbids process_vm_readv; allow it in the seccomp profile") from None
        except RuntimeError:
            raise Unavailable("the native sampler does not fit this Python; reinstall pipeinstr from source") from None
        self._paused_for_forks = PausedForForks(self._compiled.start, self._compiled.stop)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def stop(self) -> None:
        self._paused_for_forks.close()


def _may_be_filtered() -> bool:
    """Whether seccomp may be filtering this thread's system calls."""
    with ignoring(OSError), open("/proc/thread-self/status", "rb") as file:
        status = file.read()
        return b"\nSeccomp:" in status and b"\nSeccomp:\t0" not in status
    return True
