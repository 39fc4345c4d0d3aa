"""The checks of test_simulated.py, on a real CUDA or ROCm device."""

import time

import pytest
from support import Rig

import pipeinstr

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]


def run_pipeline(mode, device="cuda:0"):
    """Returns the recorder, and the kernels' time in ms as the device measures it."""
    x = torch.ones(4096, 4096, device=device)
    results = []

    def launch():
        results[:] = [x @ x for _ in range(10)]

    with torch.cuda.device(device):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(2):
            start.record()
            launch()
            end.record()
            end.synchronize()
    bm = Rig(time.perf_counter_ns, device_timing=mode)
    net, post = bm.named("net", "inference")(launch), bm.named("post")(lambda: results[-1][0, 0].item())
    bm.named("predict")(lambda: (net(), post()))()
    return bm, start.elapsed_time(end)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("mode", ["auto", "sync"])
def test_a_kernel_counts_in_the_stage_that_launched_it(index, mode):
    if index >= torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    bm, kernel_ms = run_pipeline(mode, f"cuda:{index}")
    assert bm.summary()["Inference"] > kernel_ms / 2


@pytest.mark.parametrize("mode", ["off", "auto"])
def test_only_sync_waits(mode):
    bm, kernel_ms = run_pipeline(mode)
    host_ms, device_ms = bm.paths("max_ms", "device_ms")["predict > net"]
    assert host_ms < kernel_ms / 2
    assert device_ms is None if mode == "off" else device_ms > kernel_ms / 2
    assert (bm.summary()["Postprocessing"] > kernel_ms / 2) == (mode == "off")


def test_cuda_is_never_initialised_by_us(script):
    program = "import torch\nfrom pipeinstr import benchmark\nbenchmark.timeit(abs)(1)\nbenchmark.collect()"
    done = script(program, "print(torch.cuda.is_initialized())", INFER_BENCHMARK=1, INFER_BENCHMARK_MEMORY=1)
    assert done.stdout == "False\n"


@pytest.mark.parametrize("mode", ["sync", "events"])
def test_graph_capture(mode, capsys):
    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    double = Rig(time.perf_counter_ns, device_timing=mode).named("double", "inference")(lambda: x * 2)
    double()
    with torch.cuda.graph(graph):
        y = double()
    graph.replay()
    assert (y.sum().item(), capsys.readouterr().err) == (16, "")


def test_peaks_and_the_snapshot(tmp_path):
    torch.ones(1, device="cuda")
    bm = Rig(time.perf_counter_ns, memory=True, output_dir=str(tmp_path))
    with bm.span("outer"):
        torch.empty(2**23, dtype=torch.uint8, device="cuda")
        with bm.span("inner"):
            torch.empty(2**20, dtype=torch.uint8, device="cuda")
    assert list(bm.paths("peak_bytes").values()) == pytest.approx([2**23, 2**20], rel=0.2)
    assert pipeinstr.visualize_memory_profile(next(tmp_path.glob("traces/*.pickle"))).endswith(".html")


def test_traces_hold_kernels(script, tmp_path):
    program = """
        import torch
        model = torch.nn.Linear(256, 256).cuda()
        for _ in range(5): model(torch.ones(8, 256, device="cuda"))
        """
    assert "Top Kernels" in script(program, INFER_BENCHMARK="auto", INFER_BENCHMARK_TRACE=1).stderr
    assert pipeinstr.summarize_trace(next(tmp_path.glob("pipeinstr-out/traces/*")))["annotations"]["Linear"] > 0


def test_the_helpers(tmp_path):
    model, x = torch.nn.Linear(1000, 1000).cuda(), torch.ones(1000, 1000)
    _, stats = pipeinstr.generate_memory_profile(model, x, tmp_path / "memory.pickle")
    assert 12 <= stats["allocated_bytes.all.peak"] <= stats["active_bytes.all.peak"] <= stats["reserved_bytes.all.peak"]
    assert pipeinstr.summarize_trace(pipeinstr.generate_model_profile(model, x, tmp_path / "trace.json"))["device_us"]
