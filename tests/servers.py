"""Starts a real server on 127.0.0.1, sends it requests, and ends it with a signal.

    with serving(tmp_path, UVICORN, INFER_BENCHMARK="auto") as server:
        server.request("/predict", json={"x": 1})
        ended = server.end(signal.SIGTERM)
    ended.status, ended.stderr, ended.report

A command is what follows `python`. `{port}` in it, and the variable PORT, give the port to listen on.
"""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from json import dumps
from pathlib import Path

from shell import clean_environment
from support import free_port, wait_until

import pipeinstr

HOST = "127.0.0.1"
UVICORN = ("-m", "uvicorn", "app:app", "--host", HOST, "--port", "{port}", "--no-access-log")
GUNICORN = ("-m", "gunicorn", "app:app", "--bind", HOST + ":{port}", "--no-control-socket")
FLASK = ("-m", "flask", "--app", "app", "run", "--host", HOST, "--port", "{port}")


@dataclass
class Ended:
    """What there was at the moment the first process ended, which is when a container ends."""

    status: int
    stdout: str
    stderr: str
    files: list[str]  # the names in the output folder
    report: "pipeinstr.Report | None"  # from run.json, if that was written


class Server:
    def __init__(self, process, port, folder, output):
        self.process, self.port, self.folder, self.output = process, port, folder, output
        self.url = f"http://{HOST}:{port}"

    def request(self, path="/", method=None, *, json=None, body=None, headers=None):
        """The status and the body of the reply, over a connection of its own. With a body it is a POST."""
        if json is not None:
            body, headers = dumps(json), {"Content-Type": "application/json", **(headers or {})}
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def printed(self, stream="stderr"):
        return (self.folder / f"server.{stream}").read_text("utf-8")

    def end(self, number=signal.SIGTERM, *, group=False):
        """Signal the first process, as `docker stop` does, or with `group` all of them, as Ctrl-C does."""
        (os.killpg if group else os.kill)(self.process.pid, number)
        status = self.process.wait(60)
        stdout, stderr = self.printed("stdout"), self.printed()
        files = sorted(os.listdir(self.output)) if self.output and self.output.exists() else []
        report = pipeinstr.load(self.output / "run.json") if "run.json" in files else None
        return Ended(status, stdout, stderr, files, report)

    def _answers(self, path):
        assert self.process.poll() is None, self.printed()
        with contextlib.suppress(ConnectionError):
            if path is not None:
                return self.request(path)[0] == 200
            socket.create_connection((HOST, self.port)).close()
            return True
        return False


@contextlib.contextmanager
def serving(folder, command, *, ready=None, **variables):
    """A server that runs in `folder` and writes to `out` there. What is left of its process group is killed at the end.

    It has started once its port takes a connection, which is no request. `ready` is a path to wait for a 200 from.
    """
    folder, port = Path(folder), free_port()
    variables = {"INFER_BENCHMARK_OUTPUT_DIR": "out", "PORT": port, **variables}
    output = variables["INFER_BENCHMARK_OUTPUT_DIR"]
    with open(folder / "server.stdout", "wb") as stdout, open(folder / "server.stderr", "wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, *(str(part).replace("{port}", str(port)) for part in command)],
            cwd=folder,
            env=clean_environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    with process:
        try:
            server = Server(process, port, folder, folder / output if output else None)
            wait_until(lambda: server._answers(ready))
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
