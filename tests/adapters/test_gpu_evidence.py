"""What the host knows of a model's use of a GPU. Every GPU here is a mock."""

import pytest

from pipeinstr.common import gpus

pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.warm("torch")]

NET = """
import os, types, torch
from torch import nn
from pipeinstr.common import gpus
torch.set_grad_enabled(False)
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
gpus._DEVICE_FOLDER = "."
def forbidden(*_): os._exit(3)
torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = forbidden
class Net(nn.Module):
    def __init__(self, width=1024, ms=10):
        super().__init__()
        self.layer, self.ms = nn.Linear(width, width), ms
    def forward(self, x):
        work(self.ms)
        return x
x = torch.ones(32, 4)
"""
LOOP = "for _ in range(8): net(x)"
HAS_GPU = "open('nvidia0', 'w').close()\n"
# Only the weights and the card's properties are mocked, so the device's timing is left off.
ON_GPU = """
def on_gpu(major, name):
    nn.Parameter.device = property(lambda _: torch.device("cuda", 0))
    torch.cuda.is_initialized = lambda: True
    torch.cuda.current_device, torch.cuda.device_count, torch.cuda.is_current_stream_capturing = int, int, bool
    torch.cuda.get_device_name = lambda device=None: name
    torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(major=major, name=name)
"""


@pytest.fixture
def evidence(auto):
    """Gives the findings' codes, and the process's evidence by its kind."""

    def run(*parts):
        report = auto(*parts, fake_time=True, compare=False, INFER_BENCHMARK_DEVICE_TIMING="off")
        pieces = {piece.kind: piece for piece in report._run.shards[0].evidence}
        return {finding["code"] for finding in report.findings}, pieces

    return run


@pytest.mark.parametrize(
    ("setup", "situation"),
    [
        (HAS_GPU + "torch.version.cuda = '13.0'", "gpu unused"),
        (HAS_GPU + "torch.version.cuda = None", "cpu build"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", "gpu asked for"),
    ],
)
def test_a_model_that_was_never_moved(evidence, setup, situation):
    codes, pieces = evidence(NET, setup, "net = Net()", LOOP)
    assert (codes, pieces["never moved"].situation) == ({"on-cpu"}, situation)


@pytest.mark.parametrize(
    "setup",
    [
        "net = Net()",
        HAS_GPU + "net = Net(width=4)",
        HAS_GPU + "net = Net(ms=1)",
        "net = Net(); net.hf_device_map = {'': 'cpu'}",
    ],
    ids=["no-gpu", "small", "quick", "all-on-cpu"],
)
def test_a_model_that_is_rightly_on_the_cpu(evidence, setup):
    assert "on-cpu" not in evidence(NET, setup, LOOP)[0]


@pytest.mark.parametrize(("visible", "is_there"), [("", False), ("-1", False), ("1,0", True), ("GPU-8f6e", True)])
def test_a_hidden_gpu_is_not_there(monkeypatch, tmp_path, visible, is_there):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "_DEVICE_FOLDER", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.has_nvidia_gpu() == gpus.is_gpu_asked_for() == is_there


@pytest.mark.parametrize(
    "setup",
    [
        "from pipeinstr.adapters.torch import weights; weights.GPU_TYPES = ('meta',); x = x.to('meta')",
        "net.hf_device_map = {'first': 0, 'layer': 'cpu'}",
        "net.layer._hf_hook = types.SimpleNamespace(offload=True, execution_device=0)",
    ],
    ids=["by-tensors", "by-map", "by-hook"],
)
def test_offloaded_float16_weights_are_no_slow_dtype(evidence, setup):
    codes, pieces = evidence(NET, "net = Net().half()", setup, LOOP)
    assert codes == {"on-cpu"} and "offloaded" in pieces


@pytest.mark.parametrize(
    ("setup", "is_found"),
    [
        ("on_gpu(9, 'NVIDIA H100')", True),
        ("on_gpu(7, 'Tesla T4'); torch.backends.cuda.matmul.allow_tf32 = True", True),
        ("on_gpu(7, 'GeForce GTX 1660')", False),
        ("on_gpu(9, 'MI250'); torch.version.hip = '7.0'", False),
        ("on_gpu(9, 'NVIDIA H100'); torch.set_float32_matmul_precision('high')", False),
        ("on_gpu(9, 'NVIDIA H100'); torch.backends.fp32_precision = 'tf32'", False),
        ("on_gpu(9, 'NVIDIA H100'); torch.set_autocast_enabled('cuda', True)", False),
        ("net.half(); on_gpu(9, 'NVIDIA H100')", False),
        ("net.convolution = nn.Conv2d(128, 128, 3); on_gpu(9, 'NVIDIA H100')", False),
    ],
)
def test_full_precision(evidence, setup, is_found):
    codes, _ = evidence(NET, ON_GPU, "net = Net()", setup, LOOP)
    assert codes == ({"full-precision"} if is_found else set())


@pytest.mark.parametrize(("trigger", "is_found"), [("CUDAGRAPH_RECORDING", False), ("DYNAMO", True)])
@pytest.mark.warm("transformers")
def test_recording_a_cuda_graph_is_no_recompile(evidence, trigger, is_found):
    pytest.importorskip("transformers")
    program = f"""
    import torch, torch._dynamo
    from torch._dynamo.callback import CallbackTrigger
    class Net(torch.nn.Linear):
        def forward(self, x):
            with torch._dynamo.callback_handler.install_callbacks(CallbackTrigger.{trigger}, "0/0"):
                work(20)
    net, x = Net(2, 2), None
    """
    assert ("recompiles" in evidence(program, LOOP)[0]) == is_found


@pytest.mark.parametrize(
    ("making", "is_found"),
    [
        ("Session(path, providers=[GPU, CPU])", True),
        ("Session(path, None, [(GPU, {'device_id': 0})])", True),
        ("Session(path); session.set_providers([GPU, CPU])", True),
        ("Session(path, providers=[GPU]); session.set_providers(session._fallback_providers)", True),
        ("Session(path, providers=[GPU]); session.set_providers([CPU])", False),
        ("Session(path, providers=[GPU]); session._providers = [GPU, CPU]", False),
        ("Session(path, providers=[CPU])", False),
    ],
)
@pytest.mark.warm(None)
def test_a_provider_that_fell_back(evidence, making, is_found):
    if "CUDAExecutionProvider" in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("this onnxruntime may not fall back")
    program = f"""
    import numpy
    from onnxruntime import InferenceSession as Session, datasets
    GPU, CPU, path = "CUDAExecutionProvider", "CPUExecutionProvider", datasets.get_example("sigmoid.onnx")
    session = {making}
    for _ in range(8):
        work(1)
        session.run(None, {{"x": numpy.ones((3, 4, 5), "f")}})
    """
    assert ("on-cpu" in evidence(program)[0]) == is_found
