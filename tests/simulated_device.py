"""An asynchronous accelerator on a fake clock, with the interface, waits and errors of torch's source."""

import functools
import struct
import threading
import types
from collections import defaultdict


class SimulatedDevice:
    """Stands in for torch.cuda or torch.xpu."""

    def __init__(self, clock, count=1):
        self.clock, self.count = clock, count
        self.initialised, self.current, self.capturing_thread = False, 0, None
        self.contexts, self.reserved, self.busy_until = set(), set(), defaultdict(int)  # by index and stream
        self.stream, self.streams_made, self.rate = 0, 0, 1  # the current one; and how fast its own clock runs
        self.waits = self.events_made = self.events_recorded = self.bytes = self.peak = 0
        self.history = None
        self.memory = types.SimpleNamespace(
            _record_memory_history=lambda **settings: setattr(self, "history", settings),
            _snapshot=lambda: {"segments": [], "device_traces": [[{"action": "alloc", "addr": 1, "size": 5_000_000}]]},
        )
        device = self

        class Event:
            def __init__(self, enable_timing=False):
                self.timed, self.at, self.index = enable_timing, None, None
                device.events_made += 1

            def record(self, stream=None):
                stream = stream or device.current_stream()
                index = stream.index
                device.touch(index)
                if self.index not in (None, index):
                    raise RuntimeError("Event device does not match recording stream's device")
                self.index, self.at = index, max(device.busy_until[index, stream.cuda_stream], clock())
                device.events_recorded += 1

            def query(self):
                device.touch(self.index or 0)
                return self.at is None or self.at <= clock()

            def elapsed_time(self, end):
                if not (self.timed and end.timed) or None in (self.at, end.at):
                    raise ValueError("Both events must be recorded, with timing enabled")
                if not (self.query() and end.query()):
                    raise RuntimeError("Both events must be completed")
                return struct.unpack("f", struct.pack("f", (end.at - self.at) * device.rate / 1e6))[0]

        class CUDAGraph:
            def capture_begin(self):
                device.capturing_thread = threading.get_ident()

            def capture_end(self):
                device.capturing_thread = None

        self.Event, self.CUDAGraph = Event, CUDAGraph

    # What a program does.

    def launch(self, ms, index=0):
        self.initialised = True
        self.contexts.add(index)
        queue = index, self.stream
        self.busy_until[queue] = max(self.busy_until[queue], self.clock()) + round(ms * 1_000_000)

    def read_result(self, index=0):
        self.clock.now = max(self.clock(), self.busy_until[index, self.stream])

    def allocate(self, size, index=0):
        self.launch(0, index)
        self.reserved.add(index)
        self.bytes += size
        self.peak = max(self.peak, self.bytes)

    # torch's interface.

    def touch(self, index):
        if self.capturing_thread is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        self.initialised = True
        self.contexts.add(index)

    def is_initialized(self):
        return self.initialised

    def is_current_stream_capturing(self):
        return self.capturing_thread == threading.get_ident()

    def device_count(self):
        return self.count

    def current_device(self):
        self.initialised = True
        return self.current

    def current_stream(self, index=None):
        index = self.current_device() if index is None else index
        return self._stream(index, self.stream)

    def Stream(self, index, priority=0):
        self.touch(index)
        self.streams_made += 1
        return self._stream(index, -self.streams_made)

    def _stream(self, index, handle):
        def query():
            self.touch(index)
            return self.busy_until[index, handle] <= self.clock()

        return types.SimpleNamespace(
            index=index, cuda_stream=handle, sycl_queue=handle, query=query, synchronize=lambda: self.synchronize(index)
        )

    def synchronize(self, index=0):
        self.touch(index)
        self.waits += 1
        self.read_result(index)

    def memory_allocated(self, index=0):
        return self.bytes

    def memory_reserved(self, index):
        return 2**21 * (index in self.reserved)

    def memory_stats(self, index):
        return {f"{kind}_bytes.all.peak": self.peak for kind in ("allocated", "active", "reserved")}

    def max_memory_allocated(self, index):
        return self.peak

    def reset_peak_memory_stats(self, index):
        self.peak = self.bytes


class SimulatedOldXpu(SimulatedDevice):
    """torch.xpu of 2.3 has no memory figures, and its events give no time."""

    def __init__(self, clock, count=1):
        super().__init__(clock, count)

        def elapsed_time(*_):
            raise NotImplementedError("elapsed_time is not supported by XPUEvent.")

        self.Event.elapsed_time = elapsed_time

    def __getattribute__(self, name):
        if "memory" in name:
            raise AttributeError(name)
        return super().__getattribute__(name)


class SimulatedMps(SimulatedDevice):
    """torch.mps. Any call starts Metal, and there is no history, peak or `is_initialized`."""

    def __init__(self, clock, count=1):
        super().__init__(clock, count)
        device, elapsed_time = self, self.Event.elapsed_time

        def waiting_elapsed_time(start, end):
            device.synchronize()
            if end.at <= start.at:
                raise RuntimeError("End event 2 was not recorded after start event 1")
            return elapsed_time(start, end)

        self.Event.elapsed_time = waiting_elapsed_time

    def __getattribute__(self, name):
        if name in ("memory", "memory_allocated", "max_memory_allocated", "memory_stats", "is_initialized"):
            raise AttributeError(name)
        return super().__getattribute__(name)

    def _is_in_bad_fork(self):
        return False

    def current_allocated_memory(self):
        self.initialised = True
        return self.bytes

    def loader(self):
        """macOS's list of loaded libraries, which gains the GPU's driver when Metal starts."""
        names = [
            b"/System/Library/Frameworks/Metal.framework/Versions/A/Metal",
            b"/System/Library/Extensions/AGXMetalG14X.bundle/Contents/MacOS/AGXMetalG14X",
        ]
        return types.SimpleNamespace(
            _dyld_image_count=lambda: 1 + self.initialised, _dyld_get_image_name=names.__getitem__
        )


def simulated_torch(clock, kind, count=1):
    """`kind` is cuda, xpu, old xpu or mps."""
    torch = types.ModuleType("torch")
    torch.cuda, torch.mps = SimulatedDevice(clock, count), SimulatedMps(clock)
    torch.xpu = (SimulatedOldXpu if kind == "old xpu" else SimulatedDevice)(clock, count)

    @functools.lru_cache
    def is_available():
        torch.mps.initialised = True
        return kind == "mps"

    torch.backends = types.SimpleNamespace(mps=types.SimpleNamespace(is_available=is_available))
    torch._C = types.SimpleNamespace(_cuda_hasPrimaryContext=lambda index: index in torch.cuda.contexts)
    return torch
