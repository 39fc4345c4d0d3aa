"""An asynchronous accelerator on a fake clock, with the interface and the errors that torch documents."""

import threading
import types


class SimulatedDevice:
    """Stands in for torch.cuda, torch.xpu or torch.mps."""

    def __init__(self, clock, count=1):
        self.clock, self.count = clock, count
        self.initialised, self.current, self.capturing_thread = False, 0, None
        self.contexts, self.busy_until = set(), [0] * count
        self.waits = self.events_made = self.bytes = self.peak = 0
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
                index = (stream or device.current_stream()).index
                device.touch(index)
                if self.index not in (None, index):
                    raise RuntimeError("Event device does not match recording stream's device")
                self.index, self.at = index, max(device.busy_until[index], clock())

            def query(self):
                device.touch(self.index or 0)
                return self.at is None or self.at <= clock()

            def elapsed_time(self, end):
                if not (self.timed and end.timed) or None in (self.at, end.at):
                    raise ValueError("Both events must be recorded, with timing enabled")
                if not (self.query() and end.query()):
                    raise RuntimeError("Both events must be completed")
                return (end.at - self.at) / 1e6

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
        self.busy_until[index] = max(self.busy_until[index], self.clock()) + ms * 1_000_000

    def read_result(self, index=0):
        self.clock.now = max(self.clock(), self.busy_until[index])

    def allocate(self, size):
        self.launch(0)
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
        return types.SimpleNamespace(index=index, synchronize=lambda: self.synchronize(index))

    def synchronize(self, index=0):
        self.touch(index)
        self.waits += 1
        self.read_result(index)

    def memory_allocated(self, index=0):
        return self.bytes

    current_allocated_memory = memory_allocated

    def max_memory_allocated(self, index):
        return self.peak

    def reset_peak_memory_stats(self, index):
        self.peak = self.bytes


def simulated_torch(clock, kind, count=1):
    torch = types.ModuleType("torch")
    torch.cuda, torch.xpu, torch.mps = (SimulatedDevice(clock, count) for _ in range(3))
    torch.backends = types.SimpleNamespace(mps=types.SimpleNamespace(is_available=lambda: kind == "mps"))
    torch._C = types.SimpleNamespace(_cuda_hasPrimaryContext=lambda index: index in torch.cuda.contexts)
    return torch
