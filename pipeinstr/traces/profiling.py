"""One use of torch.profiler, made safe. It crashes the process if two run at once, if another thread stops it,
or if it starts or stops on all threads while they run operators.
"""

from __future__ import annotations

import ctypes
import gc
import gzip
import inspect
import json
import os
import re
import sys
import time
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import get_ident, get_native_id
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.devices.backends import backend_in_use
from pipeinstr.model.memory_snapshot import LAYER_MARK
from pipeinstr.model.trace import read_trace_document
from pipeinstr.model.trace_nesting import nested

_QUIET_WAIT_S = 2
_FRAME_NAME = re.compile(rb'("cat":\s*"python_function",\s*"name":\s*)(".*?")(?=,\s*"pid":)', re.DOTALL)
# A warning that torch raises for its caller is taken for this module's.
_IGNORE = ("ignore", None, Warning, re.compile(rf"torch\.(autograd\.)?profiler|{re.escape(__name__)}"), 0)


class Profile:
    def __init__(self, torch: Any, options: Collection[str]) -> None:
        self.torch = torch
        self.thread = get_ident()
        self._records_stacks = "stack" in options
        self.on_all_threads = "threads" in options and can_trace_all_threads(torch) and others_fall_quiet()
        kinds = torch.profiler.ProfilerActivity
        backend = backend_in_use()
        on_device = getattr(kinds, backend.name.upper(), None) if backend else None
        self._activities = [kinds.CPU]
        if on_device is not None and on_device in torch.profiler.supported_activities():  # asking starts the driver
            self._activities.append(on_device)
        experimental = torch._C._profiler._ExperimentalConfig
        self._profiler = torch.profiler.profile(
            activities=self._activities,
            record_shapes="shapes" in options or "flops" in options,
            with_stack="stack" in options,
            with_flops="flops" in options,
            profile_memory="memory" in options,
            experimental_config=experimental(profile_all_threads=True) if self.on_all_threads else None,
        )
        # torch's export in Python asks each GPU for its properties, which would initialise CUDA.
        has_python_export = "use_python_export" in inspect.signature(self._profiler.export_chrome_trace).parameters
        self._exports_any_name = has_python_export and (torch.cuda.is_initialized() or not torch.cuda.device_count())

    def start(self) -> None:
        with _no_warnings():
            if self._records_stacks:
                _finish_imports(self.torch)
            self._profiler.start()
        inner = self._profiler.profiler
        # Older versions decode every frame's name as they stop, for a list that we never read.
        inner._parse_kineto_results = lambda *_: []
        # torch would wait for the current device as it stops: during a capture too, and whichever the model is on.
        inner.use_device, inner.use_cuda = None, False

    def annotate(self, name: str) -> Any:
        """An annotation that has begun. End it with `__exit__`."""
        name = self.annotation_name(name)
        return self.torch.profiler.record_function(name).__enter__()

    def annotation_name(self, name: str) -> str:
        """`name` without the characters that would break this torch's export."""
        if self._exports_any_name:
            return name.encode("utf-8", "backslashreplace").decode().replace("\0", "")
        return "".join(char if " " <= char <= "~" and char not in '"\\' else "_" for char in name)

    def stop(self) -> None:
        with _no_warnings():
            try:
                if self.on_all_threads and not others_fall_quiet(0.1):
                    # No operator is recorded from here on, so those under way can drain.
                    self._profiler.toggle_collection_dynamic(False, self._activities[:1])
                    others_fall_quiet()
                _wait_for_kernels()
            finally:
                self._profiler.stop()

    def export(self, path: Path, with_flops: bool) -> Any:
        """Write the trace, and give it back as read from the file, since torch hides a failure to write."""
        temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp{path.suffix}")
        try:
            temporary.touch()
            with _no_warnings():
                self._write(temporary)
            document = read_trace_document(temporary)
            if with_flops:
                self._add_flops(document)
            document["traceEvents"] = nested(document["traceEvents"])
            _write_trace(temporary, json.dumps(document).encode())
            os.replace(temporary, path)
            return document
        finally:
            with ignoring(OSError):
                temporary.unlink()

    def _write(self, path: Path) -> None:
        """torch reads the names of stack frames at the end, when some are freed, so they can hold any bytes."""
        if not self._exports_any_name:
            self._profiler.export_chrome_trace(str(path))
            if self._records_stacks:
                _mend_frame_names(path)
            return
        inner = self._profiler.profiler
        results = inner.kineto_results
        inner.kineto_results = _ReadableResults(results) if self._records_stacks else results
        try:
            self._profiler.export_chrome_trace(str(path), use_python_export=True)
        finally:
            inner.kineto_results = results

    def _flops(self) -> dict[tuple[str, str], int]:
        """For one call of each operator, by its name and input shapes. torch's export leaves them out."""
        events = self._profiler.profiler.kineto_results.events()  # the profiler's own events() decodes frame names
        return {(event.name(), json.dumps(event.shapes())): int(event.flops()) for event in events if event.flops()}

    def allocations(self) -> Iterator[dict[str, Any]]:
        """Allocations and releases in order, as entries of a memory snapshot."""
        found = []
        pending = [(event, "", "") for event in self._profiler.profiler.kineto_results.experimental_event_tree()]
        while pending:
            event, layer, operator = pending.pop()  # the innermost layer, and the outermost operator in it
            if event.name == "[memory]":
                fields = event.extra_fields
                found.append((event.start_time_ns, fields.ptr, fields.alloc_size, layer, operator))
            if event.name.startswith(LAYER_MARK):
                layer, operator = event.name, ""
            elif not operator:
                operator = event.name
            pending += [(child, layer, operator) for child in event.children]
        for _, address, size, layer, operator in sorted(found):
            action = "alloc" if size > 0 else "free_completed"
            frame = {"name": operator, "filename": "", "line": 0}
            entry = {"action": action, "addr": address, "size": abs(size), "stream": 0, "frames": [frame]}
            yield entry | {"user_metadata": layer}

    def _add_flops(self, document: Any) -> None:
        flops = self._flops()
        for event in document["traceEvents"]:
            shapes = json.dumps(event.get("args", {}).get("Input Dims"))
            if count := flops.get((event.get("name"), shapes)):
                event["args"]["flops"] = count


class _Forwarding:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _ReadableResults(_Forwarding):
    def trace_activities(self) -> list[Any]:
        activities = self._original.trace_activities()
        return [_ReadableFrame(one) if one.type() == "python_function" else one for one in activities]


class _ReadableFrame(_Forwarding):
    def name(self) -> str:
        try:
            return str(self._original.name())
        except UnicodeDecodeError as error:
            return error.object.decode(errors="replace")


def _mend_frame_names(path: Path) -> None:
    """For torch's native export, which writes a frame's name as it finds it."""

    def escaped(match: re.Match[bytes]) -> bytes:
        try:
            name = json.loads(match[2].decode())
        except ValueError:
            name = match[2][1:-1].decode(errors="replace")
        return match[1] + json.dumps(name).encode()

    data = path.read_bytes()
    if path.suffix == ".gz":
        data = gzip.decompress(data)
    _write_trace(path, _FRAME_NAME.sub(escaped, data))


def _write_trace(path: Path, data: bytes) -> None:
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


@contextmanager
def holding_off_captures() -> Iterator[bool]:
    """Gives False during a graph capture, which a profiler's start or stop can break. Else none begins meanwhile."""
    backend = backend_in_use()
    if backend is None:
        yield True
        return
    with backend.holding_off_captures():
        yield not backend.is_capturing()


def _wait_for_kernels() -> None:
    """A trace lacks those that have not ended."""
    backend = backend_in_use()
    if backend is not None and backend.name != "mps":  # torch traces none of its kernels
        with backend.usable_devices() as devices:
            for device in devices:
                backend.wait_for_all_streams(device)


def can_trace_all_threads(torch: Any) -> bool:
    with ignoring(TypeError):
        torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
        return True
    return False


def another_profiler_runs(torch: Any) -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled or torch._C._autograd._profiler_enabled())


def another_profiler_warms_up(torch: Any) -> bool:
    """No flag shows that, so this looks through all objects, which is slow."""
    kind = torch.autograd.profiler.profile
    return any(type(found) is kind and found.entered and found.kineto_results is None for found in gc.get_objects())


def skip_native_teardown() -> None:
    """For when a profiler that we may not stop still runs at exit: destroying it under its thread would segfault.

    Python shuts down as usual, and the exit code stays. Only glibc has on_exit.
    """
    with ignoring(AttributeError, OSError, TypeError):
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


@cache
def _finish_imports(torch: Any) -> None:
    """The first start imports modules. If stacks are being recorded then, the export reads their freed names."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
        pass


def others_fall_quiet(seconds: float = _QUIET_WAIT_S) -> bool:
    """Wait until no other thread of this process has been seen running for a moment."""
    deadline, quiet_looks = time.monotonic() + seconds, 0
    while quiet_looks < 4:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
        quiet_looks = 0 if _another_thread_runs() else quiet_looks + 1
    return True


def _another_thread_runs() -> bool:
    tasks = Path("/proc/self/task")
    if not tasks.exists():
        return len(sys._current_frames()) > 1
    for task in tasks.iterdir():
        with ignoring(OSError, IndexError):
            state = (task / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state in (b"R", b"D") and int(task.name) != get_native_id():
                return True
    return False


@contextmanager
def _no_warnings() -> Iterator[None]:
    """The profiler's advice is not for the program, which may also have made warnings errors."""
    # Not catch_warnings, which would hide other threads' warnings, and repeat those already shown.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE)
    try:
        yield
    finally:
        with ignoring(ValueError):
            filters.remove(_IGNORE)
