"""A real Jupyter kernel, reached over sockets in a folder of its own."""

import re
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import ROOT, clean_environment


@dataclass
class Cell:
    count: int = 0
    status: str = ""
    printed: str = ""  # both streams
    value: str | None = None
    traceback: str = ""


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def run(self, code, interrupt_at=None):
        """`interrupt_at` is a text, on which the kernel is interrupted once the cell has printed it."""
        cell = Cell()

        def take(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                cell.printed += content["text"]
                if interrupt_at and interrupt_at in content["text"]:
                    self._manager.interrupt_kernel()
            elif kind == "execute_result":
                cell.value = content["data"]["text/plain"]
            elif kind == "error":
                cell.traceback += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))

        reply = self._client.execute_interactive(code, output_hook=take, timeout=120, stop_on_error=False)["content"]
        cell.count, cell.status = reply["execution_count"], reply["status"]
        return cell

    def value(self, code):
        cell = self.run(code)
        assert cell.status == "ok", cell.traceback
        return eval(cell.value)


@contextmanager
def started_kernel(folder, **variables):
    """What the kernel writes to its terminal goes to `terminal.txt` in `folder`."""
    pytest.importorskip("ipykernel")
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import KernelManager

    with tempfile.TemporaryDirectory() as sockets, Path(folder, "terminal.txt").open("w") as terminal:
        manager = KernelManager(transport="ipc", ip=f"{sockets}/k", connection_file=f"{sockets}/k.json")
        manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
        environment = clean_environment(PYTHONPATH=ROOT, IPYTHONDIR=f"{folder}/ipython", **variables)
        environment.pop("PYTEST_CURRENT_TEST", None)  # with it, ipykernel leaves the streams otherwise
        manager.start_kernel(env=environment, cwd=str(folder), stdout=terminal, stderr=terminal)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=120)
            yield Kernel(manager, client)
        finally:
            client.stop_channels()
            manager.shutdown_wait_time = 60
            manager.shutdown_kernel()
