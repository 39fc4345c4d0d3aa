"""Why a device waits: on real traces, and on traces that are made up for each rule."""

import json

import pytest
from support import ROOT

import pipeinstr
from pipeinstr.cli import main
from pipeinstr.model.trace import Trace, read_trace_document

REAL_TRACES = ROOT.parent / "shared/traces"
PAGEABLE, PINNED = "Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pinned -> Device)"


@pytest.mark.skipif(not REAL_TRACES.exists(), reason="the real GPU traces are not part of the repository")
@pytest.mark.parametrize(
    ("name", "kernels", "median_us", "busy", "codes"),
    [
        ("h100_bert-small", 60, 4.6, 0.079, ["launch-bound"]),
        ("h100_vit-classifier", 154, 8.2, 0.162, ["launch-bound"]),
        ("h100_qwen1.5-0.5b", 1465, 29, 0.919, []),
        ("rocm_vllm-decode-graph", 425, 6.2, 0.998, []),
        ("a100_alexnet", 79, 53, 0.005, ["pageable-copies"]),
    ],
)
def test_real_inference_traces(name, kernels, median_us, busy, codes):
    path = REAL_TRACES / f"{name}.json.gz"
    summary, use = pipeinstr.summarize_trace(path), Trace(read_trace_document(path), path).device_use()
    assert (round(summary["busy"], 3), [finding["code"] for finding in summary["findings"]]) == (busy, codes)
    assert (use.kernels, use.median_kernel_ns / 1000) == (kernels, pytest.approx(median_us, rel=0.02))
    assert use.pageable_copies == (16 if name == "a100_alexnet" else 0)


class Host:
    """Writes the trace of one thread that feeds one stream. Times are in microseconds."""

    def __init__(self):
        self.events, self.now, self.busy_until = [], 0, 0

    def add(self, category, name, start, duration, **args):
        event = {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "pid": 1, "args": args}
        self.events.append(event | {"tid": 7 if category in ("kernel", "gpu_memcpy") else 1})

    def launch(self, duration, after=30, call="cudaLaunchKernel", category="kernel", name="gemm", **args):
        self.now += after
        correlation, start = len(self.events), max(self.now + 5, self.busy_until)
        self.add("cuda_runtime", call, self.now, 4, correlation=correlation)
        self.add(category, name, start, duration, correlation=correlation, **args)
        self.now, self.busy_until = self.now + 4, start + duration

    def copy(self, name, size):
        self.launch(size / 10_000, call="cudaMemcpyAsync", category="gpu_memcpy", name=name, bytes=size)

    def wait(self):
        duration = max(self.busy_until - self.now, 0) + 2
        self.add("cpu_op", "aten::item", self.now + 1, duration + 2)
        self.add("cuda_runtime", "cudaStreamSynchronize", self.now + 2, duration)
        self.now += duration + 4

    def call(self, name, body, category="user_annotation"):
        start = self.now = self.now + 1
        body(self)
        self.now += 1
        self.add(category, name, start, self.now - start)


def kernels(count, duration, **options):
    def body(host):
        for _ in range(count):
            host.launch(duration, **options)

    return body


def waiting(times, *steps):
    def body(host):
        for _ in range(times):
            for step in steps:
                step(host)
            host.wait()

    return body


def module(body):
    return lambda host: host.call("nn.Module: Net_0", body, "python_function")


def copying(name, size):
    return lambda host: host.copy(name, size)


def trace_of(body):
    host = Host()
    body(host)
    return {"traceEvents": host.events}


@pytest.mark.parametrize(
    ("body", "codes"),
    [
        pytest.param(kernels(50, 5), ["launch-bound"], id="short-kernels"),
        pytest.param(kernels(50, 100), [], id="long-kernels"),
        pytest.param(kernels(5, 5), [], id="few-kernels"),
        pytest.param(kernels(50, 5, after=5000), [], id="host-works-between"),
        pytest.param(kernels(50, 5, call="cudaGraphLaunch"), [], id="graphs-already"),
        pytest.param(module(waiting(20, kernels(1, 50))), ["host-syncs"], id="waits-in-a-module"),
        pytest.param(waiting(20, kernels(1, 50)), ["host-syncs"], id="waits-with-no-marks"),
        pytest.param(module(waiting(20, kernels(1, 5000))), [], id="waits-that-cost-little"),
        pytest.param(waiting(20, module(kernels(1, 50))), [], id="a-wait-after-each-call"),
        pytest.param(waiting(20, kernels(15, 5, after=1)), [], id="a-wait-after-each-unmarked-pass"),
        pytest.param(waiting(3, copying(PAGEABLE, 20_000_000), kernels(2, 900)), ["pageable-copies"], id="pageable"),
        pytest.param(waiting(3, copying(PINNED, 20_000_000), kernels(2, 900)), [], id="pinned"),
        pytest.param(waiting(3, copying(PAGEABLE, 20_000), kernels(2, 5)), [], id="small-copies"),
        pytest.param(waiting(3, copying(PAGEABLE, 2_000_000), kernels(2, 9000)), [], id="copies-that-cost-little"),
    ],
)
def test_rules(tmp_path, capsys, body, codes):
    (tmp_path / "trace.json").write_text(json.dumps(trace_of(body)))
    findings = pipeinstr.summarize_trace(tmp_path / "trace.json")["findings"]
    assert [finding["code"] for finding in findings] == codes
    assert main(["report", str(tmp_path / "trace.json"), "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["findings"] == findings


def test_busy_counts_streams_that_overlap_once():
    host = Host()
    for start, duration in ((0, 30), (10, 5), (20, 20), (90, 10)):
        host.add("kernel", "gemm", start, duration)
    assert Trace(host.events, "").device_use().busy == 0.5


def test_a_trace_with_no_time_on_a_device(tmp_path):
    for body in (Host.wait, kernels(1, 0)):
        (tmp_path / "trace.json").write_text(json.dumps(trace_of(body)))
        summary = pipeinstr.summarize_trace(tmp_path / "trace.json")
        assert (summary["busy"], summary["findings"]) == (None, [])


def test_generate_may_wait_between_the_calls_of_its_model():
    steps = waiting(20, lambda host: host.call("decode", kernels(2, 50)))
    trace = Trace(trace_of(lambda host: host.call("generate", steps)), "")
    assert trace.device_use({"generate", "decode"}).waits == 0


@pytest.mark.slow
@pytest.mark.warm("torch")
@pytest.mark.parametrize(
    ("body", "call_ms", "codes"),
    [
        (kernels(200, 5), 6, ["launch-bound"]),
        (kernels(200, 5), 1, []),  # only the profiler made the host that slow
        (waiting(20, kernels(1, 50)), 6, ["host-syncs"]),
        (copying(PAGEABLE, 20_000_000), 6, ["pageable-copies"]),
    ],
)
def test_findings_of_our_own_traces_are_saved_in_the_run(auto, tmp_path, body, call_ms, codes):
    pytest.importorskip("torch")
    (tmp_path / "made_up.json").write_text(json.dumps(trace_of(lambda host: host.call("Net", body))))
    program = f"""
    import json, pathlib, torch
    from pipeinstr.traces.profiling import Profile
    Profile.export = lambda *_: json.loads(pathlib.Path("made_up.json").read_text())
    class Net(torch.nn.Linear):
        def forward(self): work({call_ms})
    net = Net(1, 1)
    for _ in range(8): net()
    """
    auto(program, fake_time=True, compare=False, INFER_BENCHMARK_TRACE=1)
    (tmp_path / "made_up.json").unlink()
    assert [finding["code"] for finding in pipeinstr.load(tmp_path / "out/run.json").findings] == codes
