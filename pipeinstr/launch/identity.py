"""Names for processes that stay true when a pid is used again, and whether they still run."""

from __future__ import annotations

import os
from io import FileIO
from zlib import crc32

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.private_imports import privately
from pipeinstr.common.unpatched import thread

_FORKED_WITHOUT_EXEC = 0x40
_STATE, _FLAGS, _START_TIME = 0, 6, 19

if hasattr(os, "uname"):
    from os import uname

    def host_name() -> str:
        return uname().nodename
else:
    from _socket import gethostname as host_name  # tests often mock the one in `socket`


def identity_of(pid: int) -> str:
    """`host-pid-start`. Without /proc, the start is 0."""
    status = _status(pid)
    return f"{_host()}-{pid}-{status[_START_TIME] if status else 0}"


def is_identity(text: str) -> bool:
    host, *numbers = text.split("-")
    is_host = len(host) == 8 and not host.strip("0123456789abcdef")
    return is_host and len(numbers) == 2 and all(number.isdecimal() for number in numbers)


def pid_of(identity: str) -> int:
    return int(identity.split("-")[1])


def is_local(identity: str) -> bool:
    """Whether the process is, or was, on this host."""
    return identity.startswith(f"{_host()}-")


def is_alive(identity: str) -> bool:
    """False also for what cannot be checked from here."""
    try:
        _, pid, start = identity.split("-")
        if not is_local(identity) or os.name != "posix":
            return False
        if start != "0":
            status = _status(int(pid))
            return bool(status) and status[_START_TIME] == start and status[_STATE] not in "ZX"
        os.kill(int(pid), 0)
    except (OSError, ValueError, OverflowError):
        return False
    return True


def was_forked_without_exec() -> bool:
    """Whether this process is a copy of a Python parent, as a pre-forking server's workers are."""
    status = _status(os.getpid())
    try:
        same_program = os.readlink("/proc/self/exe") == os.readlink(f"/proc/{os.getppid()}/exe")
    except OSError:
        return False
    return same_program and bool(status) and bool(int(status[_FLAGS]) & _FORKED_WITHOUT_EXEC)


def is_main_interpreter() -> bool:
    """False in a subinterpreter, which has the identity of the main one and so can take no part in a launch."""
    if hasattr(thread, "_is_main_interpreter"):
        return bool(thread._is_main_interpreter())
    with ignoring(ImportError):
        with privately:
            interpreters = __import__("_xxsubinterpreters")
        return bool(interpreters.get_current() == interpreters.get_main())
    return True


def _host() -> str:
    return f"{crc32(os.fsencode(host_name())):08x}"


def _status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the command's name."""
    try:
        with FileIO(f"/proc/{pid}/stat") as file:
            return file.readall().decode("latin-1").rpartition(")")[2].split()
    except OSError:
        return []
