import gzip
import json
import os
import pickle
import random
import time
from types import SimpleNamespace

import pytest
from support import ROOT, Rig, run_python, table_rows

import pipeinstr
from pipeinstr.devices.snapshots import in_layer
from pipeinstr.model import trace
from pipeinstr.model.memory_snapshot import histories, read_snapshot

REAL_TRACES = ROOT.parent / "shared/traces"


@pytest.mark.skipif(not REAL_TRACES.exists(), reason="the real GPU traces are not part of the repository")
@pytest.mark.parametrize(
    ("name", "events", "total", "annotations"),
    [
        ("cuda_simple_add", 4, 16, {"[param|cuda]": 16}),
        ("cuda_triton", 1, 1.76, {}),
        ("rocm_minitoy", 16, 149.042, {"Optimizer.step#SGD.step": 8.481}),
        ("cuda_gpu_user_annotation", 140, 291, {"Optimizer.zero_grad#SGD.zero_grad": 40}),
    ],
)
def test_real_gpu_traces(name, events, total, annotations):
    summary = pipeinstr.summarize_trace(REAL_TRACES / f"{name}.json.gz")
    assert (summary["device_events"], summary["device_us"]) == (events, total)
    assert annotations.items() <= summary["annotations"].items()
    assert max(summary["annotations"].values(), default=0) <= (total if annotations else 0)
    assert "Top Kernels" in run_python("-m", "pipeinstr", "report", REAL_TRACES / f"{name}.json.gz").stdout


def event(category, name, start, duration, thread=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "ts": start,
        "dur": duration,
        "pid": 1,
        "tid": thread,
        "args": args,
    }


EVENTS = [
    event("user_annotation", "net", 0, 50),
    event("user_annotation", "net", 5, 20),
    event("user_annotation", "post", 60, 900),
    event("cpu_op", "aten::linear", 8, 10),
    event("cpu_op", "aten::addmm", 9, 7),
    event("cuda_runtime", "launch", 10, 2, correlation=1),
    event("cuda_driver", "launch", 12, 2, thread=2, correlation=2),
    event("kernel", "gemm", 100, 300, thread=7, correlation=1),
    event("gpu_memcpy", "copy", 400, 4, thread=7, correlation=2),
    event("gpu_user_annotation", "net", 100, 999, thread=7),
]


def test_device_work_belongs_to_the_annotation_that_launched_it(tmp_path):
    (tmp_path / "trace").write_bytes(gzip.compress(json.dumps({"traceEvents": EVENTS}).encode()))
    summary = pipeinstr.summarize_trace(tmp_path / "trace")
    assert (summary["device_us"], summary["annotations"]) == (304, {"net": 300, "post": 0})
    printed = run_python("-m", "pipeinstr", "report", tmp_path / "trace").stdout
    assert [row[:3] for row in table_rows(printed, "Top Kernels")] == [["gemm", 1, 300], ["copy", 1, 4]]
    operators = trace.Trace(EVENTS, "").operators({"net": "net", "post": "post"}, False)
    assert [(o.within, o.name, o.own_ns) for o in operators] == [
        ("net", "gemm", 300_000),
        ("net", "aten::addmm", 7000),
        ("net", "copy", 4000),
        ("net", "aten::linear", 3000),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"hello", "not JSON"),
        (b'{"a": 1}', "not a torch.profiler trace"),
        (b'{"traceEvents": [{"ph": "X", "cat": "kernel", "ts": "soon"}]}', "no valid ts"),
        (gzip.compress(b"{}", mtime=0)[:-5], "cut short"),
        (gzip.compress(b" " * 2000, mtime=0), "unpacks to more than"),
    ],
)
def test_what_is_no_trace(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(trace, "MAX_TRACE_BYTES", 1000)
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        pipeinstr.summarize_trace(tmp_path / "file")


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer pads memory and holds it after a free")
def test_process_memory_on_a_cpu():
    bm = Rig(time.perf_counter_ns, memory=True)
    with bm.span("outer"):
        bytearray(b"x") * 120_000_000
        with bm.span("inner"):
            bytearray(b"x") * 50_000_000
    assert list(bm.paths("peak_bytes").values()) == pytest.approx([120e6, 50e6], rel=0.1)
    assert "process memory" in str(bm.report())


@pytest.mark.parametrize("data", [pickle.dumps({"device_traces": [[os.getcwd]]}), pickle.dumps([1]), b"", b"text"])
def test_a_snapshot_holds_plain_data_only(tmp_path, data):
    (tmp_path / "memory.pickle").write_bytes(data)
    with pytest.raises(ValueError, match="not a memory snapshot"):
        pipeinstr.visualize_memory_profile(tmp_path / "memory.pickle")


@pytest.mark.warm("torch")
def test_the_helpers_on_a_cpu(script, tmp_path):
    pytest.importorskip("torch")
    program = """
        import pipeinstr, torch
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear, self.norm = torch.nn.Linear(10, 1000), torch.nn.BatchNorm1d(10)
            def forward(self, x, scale=1):
                self.norm(x[:2] + torch.rand(1))
                return self.linear(x) * scale
        model, x = Net(), torch.ones(500, 10)
        model.linear.eval()
        def state():
            flags = [module.training for module in model.modules()]
            return str([flags, model.state_dict(), torch.get_rng_state().tolist(), torch.is_grad_enabled()])
        before = state()
        for inputs in (x, (x, 2), {"x": x, "scale": 2}):
            path, stats = pipeinstr.generate_memory_profile(model, inputs, "memory.pickle")
            print(pipeinstr.generate_model_profile(model, inputs, "trace.json"), round(*stats.values(), 1))
        print(pipeinstr.visualize_memory_profile(path), *stats, state() == before)
        """
    assert script(program).stdout.splitlines() == ["trace.json 4.0"] * 3 + ["memory.html allocated_bytes.all.peak True"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["flops"] for e in events if e.get("name") == "aten::addmm"] == [10_000_000] * 3
    assert {"python_function", "cpu_instant_event"} <= {e.get("cat") for e in events}
    page = (tmp_path / "memory.html").read_text()
    assert "aten::linear" in page
    assert "://" not in page
    [history] = histories(read_snapshot(tmp_path / "memory.pickle")).values()
    assert [one for one in history.at_peak if one.size > 1000] == [
        (2_000_000, "linear (Linear)", "aten::linear"),
        (2_000_000, "Net", "aten::mul"),
    ]


@pytest.mark.warm("torch")
def test_naming_the_layers_leaves_the_model_as_it_is(script):
    pytest.importorskip("torch")
    program = """
        import pipeinstr, torch
        from pipeinstr.model.memory_snapshot import histories, read_snapshot
        from pathlib import Path
        layer = torch.nn.TransformerEncoderLayer(16, 2, batch_first=True)
        pipeinstr.generate_memory_profile(layer, torch.ones(2, 4, 16), "memory.pickle")
        print(*{one.source for one in histories(read_snapshot(Path("memory.pickle")))[0].at_peak})
        try:
            pipeinstr.generate_memory_profile(torch.nn.Linear(2, 2), torch.ones(3), "memory.pickle")
        except RuntimeError:
            print(bool(torch.nn.modules.module._has_any_global_hook()))
        """
    assert script(program).stdout.split() == ["aten::_transformer_encoder_layer_fwd", "False"]


def test_layers_on_a_simulated_device():
    marks = ["theirs"]
    memory = SimpleNamespace(_get_memory_metadata=lambda: marks[-1], _set_memory_metadata=marks.append)
    with in_layer(memory, "Net"), in_layer(memory, "fc (Linear)"):
        pass
    assert marks == ["theirs", "layer: Net", "layer: fc (Linear)", "layer: Net", "theirs"]


@pytest.mark.parametrize("seed", range(5))
def test_the_allocations_at_the_peak_add_up_to_it(seed):
    rng, actions = random.Random(seed), ("alloc", "alloc", "free_requested", "free_completed")
    entries = [
        {"action": rng.choice(actions), "addr": rng.randrange(30), "size": rng.randrange(99)} for _ in range(300)
    ]
    for history in histories({"device_traces": [entries[:200], [], entries[200:]]}).values():
        assert sum(one.size for one in history.at_peak) == history.peak == max(history.sizes)


@pytest.mark.warm("torch")
def test_the_memory_helper_reads_the_device_that_the_model_is_on(script):
    pytest.importorskip("torch")
    program = f"""
        import sys; sys.path.insert(0, {str(ROOT / "tests")!r})
        import pipeinstr, torch
        from pathlib import Path
        from types import SimpleNamespace
        from pipeinstr.model.memory_snapshot import histories, read_snapshot
        from simulated_device import SimulatedDevice, SimulatedMps, SimulatedOldXpu
        from support import Clock
        class Layer(torch.nn.Module):
            def forward(self, size): device.allocate(size)
        class Net(torch.nn.Module):
            def __init__(self): super().__init__(); self.a, self.b = Layer(), Layer()
            def parameters(self): return [SimpleNamespace(device=torch.device(kind, 0))]
            def forward(self): self.a(3_000_000); self.b(4_000_000); device.allocate(-6_000_000)
        for kind, simulated in [("mps", SimulatedMps), ("xpu", SimulatedDevice), ("xpu", SimulatedOldXpu)]:
            setattr(torch, kind, device := simulated(Clock()))
            device.allocate(1_000_000)
            try: path, stats = pipeinstr.generate_memory_profile(Net(), (), "memory.pickle")
            except ValueError as error: print(str(error).partition(" with")[0]); continue
            history = histories(read_snapshot(Path(path)))[0]
            print(*stats.values(), history.sizes[-1], *sorted(one.layer for one in history.at_peak if kind == "mps"))
            pipeinstr.visualize_memory_profile(path)
        """
    assert script(program).stdout.splitlines() == [
        "8.0 1000000 a (Layer) b (Layer)",
        "8.0 8.0 8.0 5000000",
        "cannot read the memory of a model on xpu",
    ]
