"""Device timing and memory on a simulated device. test_gpu.py has the same checks for a real one."""

import sys
import threading

import pytest
from simulated_device import simulated_torch
from support import Clock, Rig, summary, table_rows

import pipeinstr
from pipeinstr.probes import events


@pytest.fixture
def machine(monkeypatch):
    def make(kind="cuda", count=1, **settings):
        clock = Clock()
        torch = simulated_torch(clock, kind, count)
        monkeypatch.setitem(sys.modules, "torch", torch)
        if kind == "mps":
            monkeypatch.setattr(sys, "platform", "darwin")
        return Rig(clock, **settings), getattr(torch, kind)

    return make


def pipeline(bm, device, index=0):
    net = bm.op("net", 0, lambda: device.launch(20, index), stage="inference")
    return bm.op(
        "predict", 0, bm.op("pre", 1), net, bm.op("post", 0, lambda: device.read_result(index), lambda: bm.work(2))
    )


@pytest.mark.parametrize("kind", ["cuda", "xpu", "mps"])
def test_a_kernel_counts_in_the_stage_that_launched_it(machine, kind):
    bm, device = machine(kind)
    device.bytes = 1
    pipeline(bm, device)()
    assert bm.summary() == summary(1, 20, 2, 0)
    assert f"Device timing: sync on {kind}" in str(bm.report())


def test_earlier_work_is_not_charged_to_the_next_operation(machine):
    bm, device = machine()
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
    waits = device.waits
    predict()
    assert device.waits == waits


@pytest.mark.parametrize("mode", ["sync", "events"])
def test_a_device_is_never_initialised_by_us(machine, mode):
    bm, device = machine(device_timing=mode, memory=True)
    bm.op("predict", 1, bm.op("net", 5, stage="inference"))()
    assert "Device timing" not in str(bm.report())
    assert not device.initialised


@pytest.mark.parametrize("kind", ["cuda", "xpu", "mps"])
def test_events_never_wait_and_are_pooled(machine, kind):
    bm, device = machine(kind, device_timing="events")
    device.allocate(1)
    predict = pipeline(bm, device)
    predict()
    bm.reset()
    for _ in range(50):
        predict()
    assert bm.paths("total_ms", "device_ms")["predict > net"] == (0, 1000)
    assert table_rows(bm.report(), "Device Time")[2] == ["predict > net", 50, 0, 1000]
    assert device.waits == 0
    assert device.events_made <= 12


def test_the_event_queue_is_bounded(machine):
    bm, device = machine(device_timing="events")
    net = bm.op("net", 0, lambda: device.launch(1), stage="inference")
    for _ in range(3 * events.MAX_PENDING):
        net()
    assert device.events_made == 2 * events.MAX_PENDING
    assert "2,048 calls had not finished on the device" in bm.notes()
    device.read_result()
    assert bm.paths("device_ms") == {"net": events.MAX_PENDING}
    assert "so some have no device time" in bm.notes()


@pytest.mark.parametrize("current", [0, 1])
@pytest.mark.parametrize("mode", ["sync", "events"])
def test_the_second_of_two_devices(machine, current, mode):
    bm, device = machine(count=2, device_timing=mode)
    device.current = current
    device.launch(0, 1)
    pipeline(bm, device, 1)()
    assert bm.paths("total_ms" if mode == "sync" else "device_ms")["predict > net"] == 20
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


def test_a_device_error_is_one_warning(machine, capsys):
    bm, device = machine()
    device.synchronize = lambda index: 1 / 0
    for _ in range(3):
        pipeline(bm, device)()
    assert capsys.readouterr().err.count("warning:") == 1
    assert bm.paths("calls")["predict"] == 3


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
