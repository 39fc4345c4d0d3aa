"""What a run records about its process and machine. It imports nothing that the program has not."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path

from pipeinstr.common.interrupts import ignoring
from pipeinstr.launch.cpu_quota import core_quota
from pipeinstr.launch.identity import host_name
from pipeinstr.model.command_line import without_values
from pipeinstr.model.run import Process
from pipeinstr.record.core import RECORDER
from pipeinstr.version import VERSION

_LIBRARIES = ("torch", "numpy", "transformers", "sentence_transformers", "onnxruntime", "diffusers", "ultralytics")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def describe_process(rank: int | None = None, is_worker: bool = False) -> Process:
    """This process as it is now. Without `rank`, it takes torch.distributed's, if there is one."""
    process = Process(
        pid=os.getpid(),
        command=without_values(sys.orig_argv),
        host=host_name(),
        cpu=_cpu_model(),
        cores=usable_cores(),
        git_commit=_git_commit(getattr(sys.modules.get("__main__"), "__file__", None)),
        versions={"python": sys.version.split()[0], "pipeinstr": VERSION},
        recorder=RECORDER,
        threads={name: int(os.environ[name]) for name in _THREAD_VARIABLES if os.environ.get(name, "").isdecimal()},
    )
    with ignoring(AttributeError, OSError):
        process.load = round(os.getloadavg()[0], 2)
    for name in _LIBRARIES:
        module = sys.modules.get(name)
        if module and (version := vars(module).get("__version__")):
            process.versions[name] = str(version)
    with ignoring(Exception):  # torch may be absent, or half imported by another thread
        _add_torch(process)
    if rank is not None:
        process.rank = rank
        process.name = f"rank {rank} worker" if is_worker else f"rank {rank}"
    elif process.rank is not None:  # as under torch.multiprocessing.spawn
        process.name = f"rank {process.rank}"
    else:
        process.name = "worker" if is_worker else "main"
    return process


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, core_quota() or cores)


def _add_torch(process: Process) -> None:
    torch = sys.modules["torch"]
    process.threads["torch"] = torch.get_num_threads()
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        process.rank = torch.distributed.get_rank()
    for runtime in ("cuda", "hip", "xpu"):
        if version := getattr(torch.version, runtime, None):
            process.versions[runtime] = str(version)
    for backend in (torch.cuda, torch.xpu):
        if backend.is_initialized():  # asking otherwise would initialise it
            process.devices += [backend.get_device_name(index) for index in range(backend.device_count())]


@cache
def _cpu_model() -> str:
    with ignoring(OSError), Path("/proc/cpuinfo").open("rb") as lines:
        for line in map(os.fsdecode, lines):
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.uname().machine if hasattr(os, "uname") else os.environ.get("PROCESSOR_ARCHITECTURE", "")


@cache
def _git_commit(script: str | None) -> str | None:
    """The commit of the program's repository. Reads the files, since starting git is slow and visible."""
    with ignoring(OSError, ValueError, StopIteration):
        above_script = Path(script).resolve().parents if script else ()
        places = [*above_script, Path.cwd(), *Path.cwd().parents]
        git = next(place / ".git" for place in places if (place / ".git").exists())
        if git.is_file():  # a worktree or submodule
            git = git.parent / git.read_text().partition(":")[2].strip()
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref:"):
            return head
        if (git / "commondir").exists():
            git /= (git / "commondir").read_text().strip()
        ref = head.partition(":")[2].strip()
        if (git / ref).exists():
            return (git / ref).read_text().strip()
        for line in (git / "packed-refs").read_text().splitlines():
            if line.endswith(f" {ref}"):
                return line.split()[0]
    return None
