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


# Shows pipeinstr, and no one else, only those of dynamo's functions that are in OFFERED.
OTHER_TORCH = """
import os, sys, torch._dynamo.eval_frame
frames = torch._C._dynamo.eval_frame
class Frames:
    def __getattr__(self, name):
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("pipeinstr"): return getattr(frames, name)
        if name not in OFFERED: raise AttributeError(name)
        return torch._dynamo.eval_frame.skip_code if name == "skip_code" else getattr(frames, name)
torch._C._dynamo.eval_frame = Frames()
before = dict(vars(nn.Module))
os.environ["INFER_BENCHMARK"] = "auto"
from pipeinstr import benchmark
"""


@pytest.mark.slow
def test_the_dynamo_of_torch_2_3(script):
    program = """
        files = []
        def backend(graph, _):
            files.append(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().f_code.co_filename)
            return graph.forward
        for number in range(12):
            model = type(f"Net{number}", (nn.Module,), {"forward": eval(f"lambda self, x: x + {number}")})()
            torch.compile(model, backend=backend)(x)
        # Dynamo skips this function, but watches for frames inside it. None of ours may be among them.
        frames_seen = torch._dynamo.utils.counters["frames"]
        seen = frames_seen["total"]
        skipped = torch.compiler.disable(lambda x: model(x), recursive=False)
        torch.compile(lambda x: skipped(x), backend=backend)(x)
        report = benchmark.report()
        print(files.count("<string>"), len(report.operations()), frames_seen["total"] - seen)
        print("does not fit" in str(report.notes))
        """
    printed = script(NET, "OFFERED = ['skip_code', 'set_eval_frame']", OTHER_TORCH, program).stdout
    assert printed.split() == ["12", "12", "2", "False"]


def test_a_torch_with_an_unknown_dynamo_is_left_alone(script):
    program = """
        print([name for name in ("__call__", "__init__", "__setstate__") if vars(nn.Module)[name] is not before[name]])
        print(*benchmark.report().notes)
        """
    printed = script(NET, "OFFERED = ['get_eval_frame_callback']", OTHER_TORCH, program).stdout
    assert printed.startswith("[]\n")
    assert "The hook on torch does not fit" in printed


def test_a_vector_of_ids_is_a_batch_and_one_of_features_is_not(auto):
    program = """
        import torch
        torch.nn.Embedding(9, 2)(torch.arange(5))
        torch.nn.Linear(5, 2)(torch.ones(5))
    """
    assert paths_of(auto(program), "items") == {"Embedding": 5, "Linear": 1}
