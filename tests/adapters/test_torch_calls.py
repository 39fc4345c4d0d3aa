import pytest
from support import paths_of

pytest.importorskip("torch")
pytestmark = pytest.mark.warm("torch")

NET = """
import torch
from torch import nn
torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(2))
        self.head = nn.Linear(4, 1)
    def forward(self, x):
        for block in self.blocks: x = block(x)
        return self.head(x)
x = torch.ones(3, 4)
"""


@pytest.mark.slow
def test_the_outermost_module_is_inference(auto):
    steps = "steps = nn.Flatten(), Net(), nn.Sequential(nn.Linear(1, 1)), nn.Sequential(nn.Linear(1, 1)), nn.Softmax(1)"
    loop = "for _ in range(2):\n y = x\n for step in steps: y = step(y)\nprint(y)"
    report = auto(NET, steps, loop, warm=None)  # hooked as torch is imported
    assert paths_of(report, "stage", "calls", "items") == {
        "Flatten": ("preprocessing", 2, 6),
        **dict.fromkeys(["Net", "Sequential", "Sequential #2"], ("inference", 2, 6)),
        "Softmax": ("postprocessing", 2, 6),
    }


def test_layers(auto):
    layers = [
        "",
        " > blocks.0",
        " > blocks.0 > 0",
        " > blocks.0 > 1",
        " > blocks.1",
        " > blocks.1 > 0",
        " > blocks.1 > 1",
        " > head",
    ]
    report = auto(NET, "Net()(x)", compare=False, INFER_BENCHMARK_LAYERS=2)
    assert paths_of(report, "stage") == {f"Net{layer}": "inference" for layer in layers}


def test_the_users_decorators_count_once(auto):
    program = """
        from pipeinstr import benchmark
        @benchmark.timeit
        class ByClass(Net): pass
        class ByForward(Net):
            @benchmark.timeit
            def forward(self, x): return super().forward(x)
        for model in ByClass(), ByForward(), benchmark.timeit_with_options("mine")(Net()): model(x)
        with benchmark.span("labelled", stage="inference"): Net()(x)
        """
    assert paths_of(auto(NET, program, compare=False), "calls") == dict.fromkeys(
        ["ByClass", "ByForward.forward", "mine", "labelled"], 1
    )


@pytest.mark.both_recorders
@pytest.mark.slow
def test_compiling_still_works(auto):
    program = """
        import pickle
        for number in range(12):
            model = type(f"Net{number}", (nn.Module,), {"forward": eval(f"lambda self, x: x + {number}")})()
            print(torch.compile(model, fullgraph=True, backend="eager")(x).sum())
        net = Net()
        print(torch.compile(lambda x: net(x), fullgraph=True, backend="eager")(x))
        print(torch.compile(lambda x: print(end="") or net(x), backend="eager")(x))
        print(torch.export.export(net, (x,)).graph, torch.fx.symbolic_trace(net).code)
        print(torch.jit.script(net)(x), torch.jit.trace(net, x, check_trace=False)(x))
        print(pickle.loads(pickle.dumps(net))(x))
        print(torch._dynamo.utils.counters["stats"])
        """
    calls = [(record["path"], record["calls"]) for record in auto(NET, program).operations()]
    assert calls[:12] == [(f"Net{number}", 1) for number in range(12)]
    assert sum(count for _, count in calls[12:]) == 3
