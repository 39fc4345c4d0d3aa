"""Device timing and memory on a simulated device. test_gpu.py has the same checks for a real one."""

import ctypes
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import summary

import pipeinstr
from pipeinstr.devices import events, peaks


def pipeline(bm, device, index=0):
    net = bm.op("net", 0, lambda: device.launch(20, index), stage="inference")
    return bm.op(
        "predict", 0, bm.op("pre", 1), net, bm.op("post", 0, lambda: device.read_result(index), lambda: bm.work(2))
    )


@pytest.mark.parametrize("kind", ["cuda", "xpu", "mps"])
@pytest.mark.parametrize("mode", ["auto", "sync"])
def test_a_kernel_counts_in_the_stage_that_launched_it(machine, kind, mode):
    bm, device = machine(kind, device_timing=mode)
    device.bytes = 1
    pipeline(bm, device)()
    assert bm.summary() == summary(1, 20, 2, 0)
    assert bool(device.waits) == (mode == "sync" or kind == "mps")


def test_sync_does_not_charge_earlier_work_to_the_next_operation(machine):
    bm, device = machine(device_timing="sync")
    pipeline(bm, device)()
    bm.reset()
    device.launch(500)
    bm.op("predict", 0, lambda: device.launch(7), bm.op("net", 3, stage="inference"))()
    assert bm.summary() == summary(0, 3, 0, 7)


def test_off_never_waits(machine):
    bm, device = machine(device_timing="off")
    pipeline(bm, device)()
    assert (bm.summary(), device.waits, device.events_made) == (summary(1, 0, 22, 0), 0, 0)
    assert "device is in use but device timing is off" in bm.notes()


def test_nothing_happens_while_paused(machine):
    bm, device = machine()
    predict = pipeline(bm, device)
    predict()
    bm.stop_timing()
    recorded = device.events_recorded
    predict()
    assert device.events_recorded == recorded


@pytest.mark.parametrize("kind", ["cuda", "xpu", "mps"])
@pytest.mark.parametrize("mode", ["sync", "events"])
def test_a_device_is_never_initialised_by_us(machine, mode, kind):
    bm, device = machine(kind, device_timing=mode, memory=True)
    bm.op("predict", 1, bm.op("net", 5, stage="inference"))()
    assert "Device timing" not in str(bm.report())
    assert not device.initialised


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_events_never_wait_and_are_pooled(machine, kind):
    bm, device = machine(kind, device_timing="events")
    device.allocate(1)
    predict = pipeline(bm, device)
    predict()
    bm.reset()
    for _ in range(50):
        predict()
    assert bm.paths("total_ms", "device_ms")["predict > net"] == pytest.approx((1000, 1000))
    assert device.waits == 0
    assert device.events_made <= 12


def test_asking_for_events_never_waits_on_mps(machine):
    bm, device = machine("mps", device_timing="events")
    device.allocate(1)
    pipeline(bm, device)()
    assert (bm.summary(), device.waits) == (summary(1, 0, 22, 0), 0)


def test_a_forked_child_leaves_its_parents_metal_alone(machine):
    bm, device = machine("mps")
    device.allocate(1)
    predict = pipeline(bm, device)
    predict()
    waits = device.waits
    bm._recorder.start_afresh_in_child()
    predict()
    assert device.waits == waits > 0


def test_the_event_queue_is_bounded(machine):
    bm, device = machine(device_timing="events")
    net = bm.op("net", 0, lambda: device.launch(1), stage="inference")
    for _ in range(3 * events.MAX_PENDING):
        net()
    assert device.events_made <= 2 * events.MAX_PENDING + 2
    assert bm.report()._run.shards[0].probes.unresolved >= events.MAX_PENDING - 1
    device.read_result()
    assert bm.paths("total_ms")["net"] == pytest.approx(events.MAX_PENDING, abs=2)
    assert bm._recorder.notes()


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
@pytest.mark.parametrize("current", [0, 1])
@pytest.mark.parametrize("mode", ["sync", "events"])
def test_the_second_of_two_devices(machine, current, mode, kind):
    bm, device = machine(kind, count=2, device_timing=mode)
    device.current = current
    device.allocate(1, 1)
    pipeline(bm, device, 1)()
    assert bm.paths("total_ms")["predict > net"] == 20
    assert device.contexts == {1}


@pytest.mark.parametrize("mode", ["sync", "events"])
def test_hands_off_during_graph_capture(machine, mode, capsys):
    bm, device = machine(device_timing=mode)
    pipeline(bm, device)()
    graph, step = device.CUDAGraph(), bm.op("step", 1)
    graph.capture_begin()
    for run in (step, bm.report):
        run()
        elsewhere = threading.Thread(target=run)
        elsewhere.start()
        elsewhere.join()
    graph.capture_end()
    assert capsys.readouterr().err == ""
    assert bm.paths("calls")["step"] == 2


@pytest.mark.parametrize("broken", ["current_stream", "Stream", "device_count", "record", "query", "elapsed_time"])
def test_a_device_error_is_one_warning(machine, capsys, broken):
    bm, device = machine()
    setattr(device if hasattr(device, broken) else device.Event, broken, lambda *_, **__: 1 / 0)
    for _ in range(3):
        pipeline(bm, device)()
    assert capsys.readouterr().err.count("warning:") == 1
    assert bm.paths("calls")["predict"] == 3


def test_an_xpu_without_memory_figures_is_timed_and_the_process_is_measured(machine, capsys):
    bm, device = machine("old xpu", count=2, memory=True)
    device.allocate(1, 1)
    pipeline(bm, device, 1)()
    assert bm.summary() == summary(1, 20, 2, 0)
    assert "process memory" in str(bm.report())
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("broken", ["synchronize", "Event", "max_memory_allocated"])
def test_timing_and_memory_fail_apart(machine, broken, capsys):
    bm, device = machine(memory=True, device_timing="events" if broken == "Event" else "sync")
    device.allocate(1)
    setattr(device, broken, lambda *_, **__: 1 / 0)
    net = bm.op("net", 0, lambda: (device.launch(20), device.allocate(70)), stage="inference")
    net(), net()
    assert bm.paths("total_ms", "peak_bytes")["net"] == ((40, None) if "memory" in broken else (0, 70))
    assert capsys.readouterr().err.count("warning:") == 1


@pytest.fixture
def windows(monkeypatch):
    """There is no /proc and no `resource`. Gives the process's counters."""
    counters = SimpleNamespace(peak=1000, works=True)

    def read(process, buffer, size):
        assert size == 72
        ctypes.memmove(buffer, bytes(8) + counters.peak.to_bytes(8, sys.byteorder), 16)
        return counters.works

    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(peaks, "Path", lambda _: Path("/no such folder"))
    monkeypatch.setattr(peaks, "sys", SimpleNamespace(platform="win32"))
    kernel32 = SimpleNamespace(K32GetProcessMemoryInfo=read)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    return counters


@pytest.mark.parametrize("works", [True, False])
def test_memory_on_windows_and_a_device_that_comes_later(machine, windows, works):
    windows.works = works
    bm, device = machine(memory=True)
    bm.op("load", 0, lambda: setattr(windows, "peak", 1500))()
    assert bm.paths("peak_bytes") == {"load": 500 if works else None}
    pipeline(bm, device)()
    assert bm.paths("total_ms")["predict > net"] == 20


def test_peaks_are_right_under_nesting(machine, tmp_path):
    bm, device = machine(memory=True, output_dir=str(tmp_path))
    device.allocate(1000)

    def uses(size, keeps=0):
        return lambda: (device.allocate(size), device.allocate(keeps - size))

    bm.op(
        "predict", 0, uses(500), bm.op("first", 0, uses(300, keeps=100)), bm.op("second", 0, uses(50)), bm.op("none")
    )()
    assert list(bm.paths("peak_bytes").values()) == [500, 300, 50, 0]
    assert "cuda allocator bytes" in str(bm.report())
    assert device.history["max_entries"]
    [snapshot] = tmp_path.glob("traces/memory.*.pickle")
    with open(pipeinstr.visualize_memory_profile(snapshot)) as page:
        assert "Peak: 5.00 MB" in page.read()


def test_no_event_is_destroyed_as_python_ends(script):
    """That can abort a forked child, whose exit destroys what the parent had."""
    done = script(
        f"""
        import os, sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from simulated_device import simulated_torch
        from pipeinstr import benchmark
        torch = sys.modules["torch"] = simulated_torch(lambda: 0, "cuda")
        torch.cuda.Event.__del__ = eval("lambda _, write=write: write(1, b'destroyed')", {{"write": os.write}})
        net = benchmark.timeit(lambda: torch.cuda.launch(0))
        for _ in range(5):
            net()
        print(torch.cuda.events_made > 0)
        """,
        INFER_BENCHMARK="1",
    )
    assert done.stdout == "True\n"
