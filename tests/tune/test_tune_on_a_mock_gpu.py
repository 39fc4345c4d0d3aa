"""tune with a mock CUDA device on the fake clock. Its tensors are the CPU's, and say that they are on the device."""

import pytest
from support import FAKE_TIME
from tune_programs import TRIALS_ON_FAKE_TIME, by_code

import pipeinstr

pytest.importorskip("torch")
pytestmark = [pytest.mark.warm("torch"), pytest.mark.slow]

# A kernel takes 1 ms to launch. It runs for 8 ms, or 4 with TF32, or 2 under autocast, unless the model says otherwise.
MOCK = """
import contextlib, os, types, torch
busy_until, first_pid, capturing, debug_mode, is_autocast = 0, os.getpid(), None, 0, False
def use_cuda():
    if os.getpid() != first_pid:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
def run_kernel(ms, compute):
    global busy_until
    busy_until = max(busy_until, now) + ms * 1_000_000
    compute()
def launch(ms, compute=lambda: None):
    use_cuda()
    work(1)
    capturing.kernels.append((ms, compute)) if capturing else run_kernel(ms, compute)
def synchronize(device=None):
    global now
    use_cuda()
    if debug_mode:
        raise RuntimeError("called a synchronizing CUDA operation")
    now = max(now, busy_until)
class Graph:
    def __init__(self): self.kernels = []
    def replay(self):
        work(1)
        for kernel in self.kernels: run_kernel(*kernel)
@contextlib.contextmanager
def setting(name, value):
    before, globals()[name] = globals()[name], value
    try: yield
    finally: globals()[name] = before
def properties(device):
    use_cuda()
    return types.SimpleNamespace(major=9, name="Mock")
stream = types.SimpleNamespace(wait_stream=lambda other: None)
vars(torch.cuda).update(
    is_initialized=lambda: os.getpid() == first_pid, synchronize=synchronize, current_device=int, device_count=int,
    get_device_properties=properties, get_device_name=lambda device=None: "Mock", CUDAGraph=Graph,
    graph=lambda graph, stream: setting("capturing", graph), is_current_stream_capturing=lambda: bool(capturing),
    Stream=lambda: stream, current_stream=lambda device=None: stream, stream=contextlib.nullcontext,
    get_sync_debug_mode=lambda: debug_mode, set_sync_debug_mode=lambda mode: globals().update(debug_mode=mode),
)
torch.autocast = lambda device_type, dtype: setting("is_autocast", device_type == "cuda")
class Net(torch.nn.Module):
    kernels, kernel_ms = 1, 8
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 4), requires_grad=False)
    def forward(self, x):
        speed = 4 if is_autocast else 2 if torch.backends.cuda.matmul.allow_tf32 else 1
        y = torch.empty(len(x), 4)
        for _ in range(self.kernels):
            launch(self.kernel_ms // speed, lambda: y.copy_(x @ self.weight))
        return y
torch.manual_seed(0)
net, rows = Net().eval(), list(torch.randn(16, 1, 4))
torch.Tensor.is_cuda, torch.Tensor.is_cpu = True, False
torch.nn.Parameter.device = torch.device("cuda", 0)
"""
LOOP = """
for row in rows:
    scores = net(row)
    synchronize()
    print(scores.tolist())
"""


@pytest.fixture
def tune(script, tmp_path):
    def run(*parts, code=0):
        switch_on = "import os; os.environ.update(INFER_BENCHMARK='auto', INFER_BENCHMARK_TUNE='1')"
        variables = {"INFER_BENCHMARK_OUTPUT_DIR": "out", "INFER_BENCHMARK_DEVICE_TIMING": "off"}
        done = script(switch_on, FAKE_TIME, TRIALS_ON_FAKE_TIME, MOCK, *parts, code=code, **variables)
        assert "pipeinstr: warning" not in done.stderr
        return by_code(pipeinstr.load(tmp_path / "out")), done.stdout

    return run


def test_a_trial_counts_the_device_s_work_and_only_a_gpu_s_remedies_are_tried(tune):
    trials, _ = tune("only('tf32', 'float16', 'cuda-graphs', 'int8', 'threads', 'bfloat16')", LOOP)
    assert trials.keys() == {"tf32", "float16", "cuda-graphs", "combined"}
    assert trials["tf32"]["gain"] == pytest.approx(9 / 5)
    assert trials["float16"]["gain"] == pytest.approx(9 / 3)
    assert trials["cuda-graphs"]["status"] == "no gain"


def test_a_graph_saves_the_launches_and_its_lines_give_the_same_results(tune, script):
    many_kernels = "net.kernels, net.kernel_ms = 20, 0"
    trials, printed = tune("only('cuda-graphs')", many_kernels, LOOP)
    trial = trials["cuda-graphs"]
    assert (trial["gain"], trial["outputs"]) == (pytest.approx(20), "identical")
    *once, call = trial["change"].splitlines()
    loop = f"kept = []\nfor row in rows:\n    {call}\n    kept.append(scores)\nfor one in kept: print(one.tolist())"
    assert script(FAKE_TIME, MOCK, many_kernels, "\n".join(once), loop).stdout == printed


@pytest.mark.parametrize(
    ("setup", "code", "statuses"),
    [
        ("net.register_forward_hook(lambda *_: synchronize())", "cuda-graphs", ["skipped"]),
        ("rows = [torch.ones(size, 4) for size in range(1, 17)]", "cuda-graphs", ["skipped"]),
        ("torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(major=7, name='T4')", "tf32", ["skipped"]),
        ("torch.backends.cuda.matmul.allow_tf32 = True", "tf32", []),
    ],
    ids=["waits", "many-shapes", "old-card", "in-use"],
)
def test_what_is_not_tried(tune, setup, code, statuses):
    trials, _ = tune(f"only('{code}')", setup, LOOP)
    assert [trial["status"] for trial in trials.values() if trial["code"] == code] == statuses


def test_trials_in_the_program_s_process_leave_its_output_and_exit_code(tune):
    program = """
    import sys
    only('tf32', 'float16')
    def hook(*_):
        print("called")
        os.write(1, b"called\\n")
        if is_autocast:
            sys.exit(9)
    net.register_forward_hook(hook)
    """
    trials, printed = tune(program, LOOP, "sys.exit(3)", code=3)
    assert (trials["tf32"]["status"], trials["float16"]["status"]) == ("faster", "failed")
    assert printed.count("called") == 2 * 16


def test_ctrl_c_keeps_what_was_measured(tune):
    program = """
    import signal
    only('tf32', 'float16')
    net.register_forward_hook(lambda *_: signal.raise_signal(signal.SIGINT) if is_autocast else None)
    """
    trials, _ = tune(program, LOOP)
    assert (trials["tf32"]["status"], trials["float16"]["status"]) == ("faster", "skipped")
