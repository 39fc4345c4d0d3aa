"""Mistakes planted in programs that were never edited, and the same programs mended."""

import os

import pytest

pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.warm("torch")]

NET = """
import torch
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)
class Net(nn.Module):
    def __init__(self, rate=0.0):
        super().__init__()
        self.layer, self.dropout = nn.Linear(4, 4), nn.Dropout(rate)
    def forward(self, x):
        work(10)
        return self.dropout(self.layer(x))
batches, singles = torch.ones(4, 8, 4), torch.ones(20, 1, 4)
"""
NO_GRADIENTS = "torch.set_grad_enabled(False)\n"


@pytest.fixture
def findings(auto):
    def run(*parts):
        return {finding["code"]: finding for finding in auto(NET, *parts, fake_time=True).findings}

    return run


def line_of(tmp_path, text):
    lines = (tmp_path / "program.py").read_text().splitlines()
    return f"program.py:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def test_gradients_and_training_mode(findings, tmp_path):
    found = findings("net = Net(0.5)\nfor x in batches:\n    print(net(x).sum())")
    assert set(found) == {"autograd", "train-mode"}
    assert found["train-mode"]["location"].endswith(line_of(tmp_path, "print(net"))
    assert "its dropout changes the results" in found["train-mode"]["text"]
    assert found["autograd"]["share"] == pytest.approx(1)


@pytest.mark.parametrize(
    "program",
    [
        NO_GRADIENTS + "net = Net(0.5).eval()\nfor x in batches: print(net(x).sum())",
        NO_GRADIENTS + "net = Net()\nfor x in batches: print(net(x).sum())",
        "net = Net().requires_grad_(False)\nfor x in batches: print(net(x).sum())",
        "net = Net(0.5)\nfor x in singles: net(x).sum().backward()\nprint(net.layer.weight.grad)",
        "net = Net(0.5)\nfor x in singles: print(torch.autograd.grad(net(x).sum(), net.layer.weight))",
        NO_GRADIENTS + "net, x = Net(), singles[0]\nfor _ in range(20):\n    y = net(x)\n    x = y.tanh()",
        NO_GRADIENTS + "net, frames = Net(), list(singles)\nwhile frames:\n    net(frames.pop())",
    ],
    ids=["mended", "no-dropout", "frozen", "training", "saliency", "token-steps", "camera"],
)
def test_no_false_alarm(findings, program):
    assert findings(program) == {}


@pytest.mark.parametrize("loop", ["for x in singles:\n    y = net(x)", "ys = [net(x) for x in singles]"])
def test_a_batch_of_one(findings, loop):
    [finding] = findings(NO_GRADIENTS, "net = Net()", loop).values()
    assert finding["code"] == "batch-of-one"
    assert "20 times with one input" in finding["text"]


def test_a_slow_dtype(findings):
    found = findings(NO_GRADIENTS, "net = Net().double()\nfor x in batches: net(x.double())")
    assert list(found) == ["slow-dtype"]
    assert "float64 weights" in found["slow-dtype"]["text"]


def test_more_threads_than_cores(findings):
    many = os.cpu_count() + 3
    found = findings(NO_GRADIENTS, f"torch.set_num_threads({many})\nnet = Net()\nfor x in batches: net(x)")
    assert found["threads"]["text"].startswith(f"{many} compute threads share")


SLOW_FILES = """
class Slow:
    def __reduce__(self):
        return work, (40,)
for number in range(4):
    torch.save(Slow(), f"{number}.pt")
net = Net()
"""


def test_loading_the_same_file_in_each_pass(findings):
    loop = "for x in batches:\n    torch.load('0.pt', weights_only=False)\n    net(x)"
    found = findings(NO_GRADIENTS, SLOW_FILES, loop)
    assert list(found) == ["reload"]
    assert "is loaded 4 times" in found["reload"]["text"]


def test_loading_another_file_in_each_pass_is_no_reload(findings):
    loop = "for n, x in enumerate(batches):\n    torch.load(f'{n}.pt', weights_only=False)\n    net(x)"
    assert findings(NO_GRADIENTS, SLOW_FILES, loop) == {}


def test_the_evidence_keeps_no_tensor_or_model_alive(auto):
    program = """
import weakref
net = Net(0.5)
x = torch.ones(2, 4)
refs = [weakref.ref(value) for value in (net(x), x, net)]
del net, x
print([ref() for ref in refs])
"""
    assert auto(NET, program, fake_time=True).stdout.startswith("[None, None, None]")


@pytest.mark.parametrize(("sizes", "is_found"), [((2, 3, 4, 5, 6), True), ((2, 2, 2, 2, 2), False)])
def test_recompiles(auto, sizes, is_found):
    program = f"""
import torch
net = torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()), backend="eager", dynamic=False)
with torch.no_grad():
    for size in {sizes}:
        net(torch.ones(size, 4))
"""
    found = {finding["code"]: finding["text"] for finding in auto(program, compare=False).findings}
    assert ("again 3 times" in found.get("recompiles", "")) == ("recompiles" in found) == is_found


@pytest.mark.warm("transformers")
@pytest.mark.parametrize("use_cache", [True, False])
def test_generating_without_the_cache(auto, use_cache):
    pytest.importorskip("transformers")
    program = f"""
import torch, transformers
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9)).eval()
model.generate(torch.ones(1, 3, dtype=torch.long), min_new_tokens=20, max_new_tokens=20, use_cache={use_cache})
"""
    codes = {finding["code"] for finding in auto(program, compare=False).findings}
    assert codes - {"untimed", "busy-machine"} == (set() if use_cache else {"kv-cache-off"})


def test_a_careless_warm_up_is_not_held_against_the_loop(findings):
    warm_up = f"torch.set_num_threads({os.cpu_count() + 3})\nnet = Net(0.5)\nnet(batches[0])"
    mending = NO_GRADIENTS + "net.eval()\ntorch.set_num_threads(1)"
    assert findings(warm_up, mending, "for x in batches: net(x)") == {}


def test_a_careful_warm_up_does_not_hide_the_loop(findings):
    warm_up = "net = Net(0.5).eval()\nwith torch.no_grad():\n    for x in batches: net(x)"
    assert set(findings(warm_up, "net.train()\nfor x in [*batches] * 2: net(x)")) == {"autograd", "train-mode"}


STATE_IN_AN_OBJECT = """
class Writer:
    def __init__(self): self.x = singles[0]
    def context(self): return self.x
    def step(self):
        y = net({})
        self.x = y.tanh()
writer = Writer()
for _ in range(20):
    writer.step()
"""
STATE_IN_A_LIST = """
def step(tokens):
    x = tokens[-1]
    tokens.append(net(x))
tokens = [singles[0]]
for _ in range(20):
    step(tokens)
"""
STATE_IN_A_CACHE = """
class Cached(Net):
    def forward(self, x, past_key_values): return super().forward(x)
net, cache = Cached(), []
for x in singles:
    net(x, past_key_values=cache)
"""
RESULTS_IN_AN_OBJECT = """
class Job:
    def run(self):
        self.net, self.results = net, []
        for x in singles:
            self.results.append(self.net(x))
Job().run()
"""
A_LOCAL_USED_TWICE = """
def predict(x):
    x = net(x)
    return x
for x in singles:
    predict(x)
"""


@pytest.mark.parametrize(
    ("program", "codes"),
    [
        (STATE_IN_AN_OBJECT.format("self.x"), []),
        (STATE_IN_AN_OBJECT.format("self.context()"), []),
        (STATE_IN_A_LIST, []),
        (STATE_IN_A_CACHE, []),
        (RESULTS_IN_AN_OBJECT, ["batch-of-one"]),
        (A_LOCAL_USED_TWICE, ["batch-of-one"]),
    ],
    ids=["attribute", "method", "list", "cache", "results", "local"],
)
def test_steps_that_need_the_one_before_cannot_be_batched(findings, program, codes):
    assert list(findings(NO_GRADIENTS, "net = Net()", program)) == codes


def test_without_sampling_a_gap_may_be_a_wait_for_the_next_frame(auto):
    loop = "net = Net()\nfor x in singles:\n    work(20)\n    net(x)"
    report = auto(NET, NO_GRADIENTS, loop, fake_time=True, INFER_BENCHMARK_SAMPLING=0)
    assert [finding["code"] for finding in report.findings] == ["untimed"]


@pytest.mark.parametrize("head", ["for _ in range(8)", "while len(ys) < 8"])
@pytest.mark.parametrize(("next_input", "codes"), [("ys[-1][:2]", []), ("batches[0][:2]", ["cold-start"])])
def test_reading_the_prompt_is_no_cold_start(findings, head, next_input, codes):
    program = f"""
class Reader(Net):
    def forward(self, x):
        work(10 * len(x))
        return x
net, x, ys = Reader(), torch.ones(50, 4), []
{head}:
    ys.append(net(x))
    x = {next_input}
"""
    assert list(findings(NO_GRADIENTS, program)) == codes


DEPENDENT = "for _ in range(40):\n    state = net(state).tanh()\n"
INDEPENDENT = "for row in torch.ones(40, 4).split(1):\n    net(row)\n"


@pytest.mark.parametrize("loops", [DEPENDENT + INDEPENDENT, INDEPENDENT + DEPENDENT])
def test_of_two_loops_on_one_model_only_the_independent_one_is_told_to_batch(auto, tmp_path, loops):
    report = auto(NET, NO_GRADIENTS, "net, state = Net(), singles[0]", loops, fake_time=True)
    [finding] = report.findings
    assert (finding["code"], finding["location"].endswith(line_of(tmp_path, "net(row)"))) == ("batch-of-one", True)


@pytest.mark.parametrize("first", [True, False])
def test_a_mistake_is_put_down_to_the_loop_that_makes_it(auto, tmp_path, first):
    right = "with torch.no_grad():\n    for _ in range(70): net(batches[0])"
    wrong = "for x in batches: net(x)"
    report = auto(NET, "net = Net()", *([wrong, right] if first else [right, wrong]), fake_time=True)
    [finding] = report.findings
    assert (finding["code"], finding["location"].endswith(line_of(tmp_path, wrong))) == ("autograd", True)


def test_the_loads_of_all_workers_are_counted(findings):
    program = """
        import os
        torch.save(Net().state_dict(), "weights.pt")
        def work_on(net):
            for x in singles[:6]:
                net.load_state_dict(torch.load("weights.pt"))
                net(x)
        for _ in range(2):
            if not os.fork():
                work_on(Net())
                os._exit(0)
            os.wait()
        """
    assert "is loaded 12 times" in findings(NO_GRADIENTS, program)["reload"]["text"]
