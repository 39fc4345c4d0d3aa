import copy
import io

import pytest
from support import run_python

from pipeinstr import Benchmark

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
shared = Benchmark(True)
X = torch.ones(2, 4)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return torch.relu(self.linear(x))


@shared.timeit
class TimedClass(Plain):
    pass


class TimedForward(Plain):
    @shared.timeit
    def forward(self, x):
        return torch.relu(self.linear(x))


@shared.timeit
def timed_function(x):
    return torch.relu(x)


@pytest.fixture(params=["class", "forward", "instance"])
def model(request):
    shared.reset()
    torch.compiler.reset()
    return {"class": TimedClass, "forward": TimedForward, "instance": lambda: shared.timeit(Plain())}[request.param]()


def calls():
    return sum(record["calls"] for record in shared.report().operations())


def test_an_instance_comes_back_and_its_siblings_stay_untimed(bm):
    layer = nn.Linear(4, 4)
    assert bm.timeit(layer) is layer
    assert bm.timeit(layer) is layer
    layer(X)
    nn.Linear(4, 4)(X)
    assert bm.paths("calls") == {"Linear": 1}


def test_modules_with_parameters_are_taken_for_inference(bm):
    steps = [bm.timeit(nn.Flatten()), bm.timeit(Plain()), bm.timeit(nn.Softmax(1))]
    bm.named("predict")(lambda: [step(X) for step in steps])()
    assert list(bm.paths("stage").values()) == [None, "preprocessing", "inference", "postprocessing"]


def test_state_dict_deepcopy_and_save(model):
    assert list(model.state_dict()) == list(Plain().state_dict())
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin.linear.weight)
    nn.init.constant_(twin.linear.bias, 7)
    assert twin(X).unique().tolist() == [7]
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(X), model(X))
    assert calls() == 3


@pytest.mark.slow
def test_a_checkpoint_loads_without_pipeinstr(bm, tmp_path):
    torch.save(bm.timeit(nn.Linear(4, 4)), tmp_path / "model.pt")
    load = "import sys, torch; sys.modules['pipeinstr'] = None; print(torch.load('model.pt', weights_only=False))"
    assert "Linear" in run_python("-c", load, cwd=tmp_path).stdout


def test_compile(model):
    outer = nn.Sequential(model)
    assert torch.equal(torch.compile(outer, fullgraph=True, backend="eager")(X), outer(X))


def test_a_dozen_timed_modules_compile(bm):
    torch.compiler.reset()
    for number in range(12):
        namespace = {"nn": nn}
        exec(f"class M{number}(nn.Module):\n def forward(self, x): return x + {number}", namespace)
        cls = namespace[f"M{number}"]
        if number % 2:
            cls.forward = bm.timeit(cls.forward)
        module = bm.timeit(cls()) if number % 3 else bm.timeit(cls)()
        assert torch.equal(torch.compile(module, fullgraph=True, backend="eager")(X), X + number)


def test_what_was_compiled_away_is_named(bm):
    @bm.named("rows")
    def rows(x):
        yield from x

    @bm.named("scale")
    def scale(x):
        with bm.span("block"):
            bm.count("elements", 8)
            return sum(bm.watch_generator(rows(x), "watched")) * 2

    compiled = bm.named("whole")(torch.compile(lambda x: scale(x), fullgraph=True, backend="eager"))
    assert compiled(X).tolist() == [4] * 4
    assert list(bm.paths()) == ["whole"]
    assert "nothing was recorded for: scale, block, watched, rows" in bm.notes()


def test_a_compiled_module_is_timed_from_outside(bm):
    compiled = bm.timeit(torch.compile(Plain(), fullgraph=True, backend="eager"))
    compiled(X)
    compiled(X)
    assert bm.paths("calls", "stage") == {"Plain": (2, "inference")}


@pytest.mark.parametrize("strict", [False, True])
def test_export(model, strict):
    exported = torch.export.export(model, (X,), strict=strict).module()
    assert calls() == 0
    assert torch.equal(exported(X), model(X))


def test_jit_trace_adds_no_samples(model):
    traced = torch.jit.trace(model, X, check_trace=False)
    assert calls() == 0
    assert torch.equal(traced(X), model(X))


def test_jit_script(model):
    assert torch.equal(torch.jit.script(model)(X), model(X))
    assert torch.equal(torch.jit.script(timed_function)(X), X)


def test_a_scripted_module_can_be_timed(bm):
    bm.timeit(torch.jit.script(Plain()))(X)
    assert list(bm.paths("calls").values()) == [1]


def test_fx_still_sees_leaf_modules(bm):
    graph = torch.fx.symbolic_trace(nn.Sequential(bm.timeit(nn.Linear(4, 4)))).graph
    assert [node.op for node in graph.nodes] == ["placeholder", "call_module", "output"]


def test_a_dozen_timed_instances_of_one_class_compile(bm):
    torch.compiler.reset()
    for number in range(12):
        torch.compile(bm.named(f"layer{number}")(Plain()), fullgraph=True, backend="eager")(X)
    assert "layer11" in bm.notes()


def test_an_instance_stays_timed_when_its_class_changes(bm):
    lazy, normed = bm.timeit(nn.LazyLinear(2)), nn.utils.parametrizations.weight_norm(bm.timeit(nn.Linear(4, 2)))
    for module in (lazy, normed) * 3:
        module(X)
    assert bm.paths("calls") == {"LazyLinear": 3, "Linear": 3}


def test_timing_an_instance_again_keeps_the_first(bm):
    shared.reset()
    shared.timeit(bm.timeit(bm.named("head", "postprocessing", items=4)(nn.Linear(4, 2))))(X)
    assert bm.paths("stage", "items") == {"head": ("postprocessing", 4)}
    assert calls() == 1
