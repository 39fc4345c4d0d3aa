"""Runs programs in forks of a process that has already imported a library, which saves seconds for each.

A program gets its own folder, variables and streams, and ends as Python does, with its exit hooks. pipeinstr is first
imported in the fork, so it reads that program's variables. Two things differ from a fresh process: the library is
there before pipeinstr's hooks, and children that outlive the program are not waited for. So an adapter with warm tests
also needs a cold one, as in adapters/test_cold_start.py.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
import types
from pathlib import Path

from shell import clean_environment

# Never run an operator here: the threads that it starts would be missing in the forks.
IMPORTS = {
    "torch": "import torch, torch._dynamo, torch._inductor.config",
    "transformers": "import torch; from transformers import AutoModel, AutoTokenizer, GenerationMixin, pipeline",
}
_READ_AFTER_THE_FORK = ("INFER_BENCHMARK", "PIPELINE_BENCHMARK", "PIPEINSTR_")


def can_run(arguments, variables):
    """Python's own options, and variables that it or a library may read at start-up, need a fresh process."""
    return not arguments[0].startswith("-") and all(name.startswith(_READ_AFTER_THE_FORK) for name in variables)


def run(library, arguments, cwd, environment, stdin, timeout):
    """Like `subprocess.run` of Python with `arguments`: a script and its own."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for stream, text in zip(streams, (stdin or "", "", ""), strict=True):
            stream.write_text(text, "utf-8")
        job = {"arguments": arguments, "cwd": cwd or os.getcwd(), "environment": environment, "streams": streams}
        code = _warm_process(library).run(job, timeout)
        return subprocess.CompletedProcess(arguments, code, *(stream.read_text("utf-8") for stream in streams[1:]))


class _WarmProcess:
    def __init__(self, library):
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, __file__, IMPORTS[library], str(theirs.fileno())],
                env=clean_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        atexit.register(self._close)

    def run(self, job, timeout):
        pid = None
        try:
            self._socket.sendall(json.dumps(job, default=str).encode() + b"\n")
            self._socket.settimeout(timeout)
            with self._socket.makefile() as replies:
                pid = int(replies.readline() or _ended_early())
                return int(replies.readline() or _ended_early())
        except BaseException:
            if pid is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)
            self._close()
            _warm_process.cache_clear()
            raise

    def _close(self):
        self._socket.close()
        self._process.kill()
        self._process.wait()


_warm_process = functools.cache(_WarmProcess)


def _ended_early():
    raise RuntimeError("the warm process has ended: its stderr says why")


def _serve(descriptor):
    """Forks for each job, and replies with the pid and then the exit code. It returns only in a fork."""
    with socket.socket(fileno=descriptor) as connection, connection.makefile() as jobs:
        for line in jobs:
            pid = os.fork()
            if pid == 0:
                return json.loads(line)
            connection.sendall(b"%d\n" % pid)
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    sys.exit()


def _become(arguments, cwd, environment, streams):
    os.setsid()
    for descriptor, path in enumerate(streams):
        with open(path, "ab" if descriptor else "rb") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.update(environment)
    # With a Python parent in sight, pipeinstr would take the program for a pre-forking server's worker.
    program, getppid = os.getpid(), os.getppid
    os.getppid = lambda: 0 if os.getpid() == program else getppid()

    script = Path(arguments[0]).absolute()
    sys.argv, sys.orig_argv, sys.path[0] = arguments, [sys.executable, *arguments], str(script.parent)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(script)
    site.addpackage(str(Path(__file__).parent.parent), "pipeinstr.pth", set())
    exec(compile(script.read_bytes(), script, "exec"), vars(main))


if __name__ == "__main__":
    exec(sys.argv[1], {})
    gc.freeze()  # or each fork would copy all of the library's objects as it collects
    _become(**_serve(int(sys.argv[2])))
