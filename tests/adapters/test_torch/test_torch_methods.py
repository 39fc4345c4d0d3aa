"""`model.forward(x)` and a model's other methods."""

import pytest
from support import paths_of

pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.warm("torch")]

CLIP = """
import torch
from torch import nn
torch.manual_seed(0)
class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.pool, self.head = nn.Linear(4, 4), nn.AdaptiveAvgPool1d(2), nn.Linear(2, 1)
        self.blocks = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
        self.scale = nn.Parameter(torch.ones(4, 4))
        self.register_buffer("mean", torch.ones(4))
    def forward(self, x, shift=0, *, times=1):
        return self.head(self.pool(self.stem(x))) * times + shift
    def encode_image(self, x):
        return self.stem(x)
    def project(self, x):
        return nn.functional.linear(x, self.scale)
    @torch.no_grad()
    def features(self, x):
        for block in self.blocks:
            x = block(x)
        return self.pool(self._finish(x))
    def _finish(self, x):
        return self.stem(x)
    def predict(self, x):
        return self(x).softmax(0)
x = torch.ones(3, 4)
"""


def test_forward_shares_the_row_of_a_call(auto):
    program = "model = Clip(); print(model.forward(x), model(x), model.forward(x=x, times=2))"
    assert paths_of(auto(CLIP, program), "stage", "calls", "items") == {"Clip": ("inference", 3, 9)}


def test_a_method_is_one_row_from_its_first_call(auto):
    names = ["encode_image", "project", "features", "predict"]
    program = f"model, twin = Clip(), Clip(); print([getattr(model, name)(x) for name in {names}], twin.project(x))"
    assert paths_of(auto(CLIP, program), "stage", "calls", "items") == dict.fromkeys(
        [*(f"Clip.{name}" for name in names), "Clip.project #2"], ("inference", 1, 3)
    )


def test_the_time_between_layers_counts(auto):
    program = """
        class Slow(Clip):
            def embed(self, x):
                work(1); x = self.stem(x); work(2); x = self.pool(x); work(4)
                return x
        Slow().embed(x)
        """
    assert paths_of(auto(CLIP, program, fake_time=True), "total_ms") == {"Slow.embed": 7}


def test_what_is_not_inference_has_no_row(auto):
    program = """
        class Helpful(Clip):
            def describe(self): return self.stem.in_features
            def normalize(self, x): return (x - self.mean).to(self.stem.weight.device)
            def set_scale(self, value): self.scale.data = value
            def remember(self, x): self.last = x; return self
        model = Helpful().to("cpu").eval()
        print(list(model.parameters()), model.describe(), model.normalize(x), model.remember(x))
        model.set_scale(torch.zeros(4, 4))
        model.load_state_dict(model.state_dict())
        """
    assert paths_of(auto(CLIP, program)) == {}


def test_a_methods_own_steps_are_not_inference(auto):
    program = """
        import numpy as np
        def suppress(boxes):
            while len(boxes): boxes = boxes[1:]; work(10)
        class Detector(Clip):
            def from_file(self, path): return self(torch.tensor(np.loadtxt(path), dtype=torch.float32))
            def with_function(self, x): return suppress(self(x))
            def with_method(self, x): return self._keep(self(x))
            def _keep(self, boxes): return [work(10) for box in boxes]
            def with_loop(self, x):
                boxes = self.forward(x)
                for box in boxes:
                    work(10)
            def with_numpy(self, x): return np.sort(self(x).detach())
            def with_named_step(self, x): return self.postprocess(self(x))
            def postprocess(self, boxes): work(10)
        np.savetxt("image.txt", x)
        model = Detector()
        model.from_file("image.txt")
        for name in "function method loop numpy named_step".split(): getattr(model, f"with_{name}")(x)
        """
    assert paths_of(auto(CLIP, program, fake_time=True), "calls", "items", "total_ms") == {"Detector": (6, 18, 0)}


def test_layers_of_a_method(auto):
    report = auto(CLIP, "Clip().encode_image(x)", compare=False, INFER_BENCHMARK_LAYERS=1)
    assert list(paths_of(report)) == ["Clip.encode_image", "Clip.encode_image > stem"]


def test_a_decorated_method_counts_once(auto):
    program = """
        from pipeinstr import benchmark
        class Mine(Clip):
            @benchmark.timeit
            def forward(self, x): return super().forward(x)
        Mine().forward(x)
        """
    assert paths_of(auto(CLIP, program, compare=False), "calls") == {"Mine.forward": 1}


def test_methods_look_the_same(auto):
    program = """
        import cloudpickle, copy, inspect, pickle, traceback
        model = Clip()
        for method in model.forward, model.features, Clip.forward:
            code = method.__code__
            print(inspect.signature(method), code.co_varnames[: code.co_argcount], method.__qualname__)
            print(method.__defaults__, inspect.getsource(method), inspect.ismethod(method))
        print(model.forward == model.forward, b"pipeinstr" in cloudpickle.dumps(model))
        for method in copy.deepcopy(model.project), pickle.loads(pickle.dumps(model.project)):
            print(method(x))
        print(cloudpickle.loads(cloudpickle.dumps(model.project))(x))
        class Deep(nn.Module):
            def __init__(self, inner): super().__init__(); self.inner = inner
            def forward(self, x): return self.step(x)
            def step(self, x): return self.inner(x)
        def depth(x): return len(traceback.extract_stack())
        print(Deep(Deep(Deep(depth)))(x) - Deep(depth)(x))
        """
    pytest.importorskip("cloudpickle")
    auto(CLIP, program)


@pytest.mark.both_recorders
def test_methods_still_compile(auto):
    program = """
        def make(change):
            class Child(Clip):
                def forward(self, x): return self.shifted(self.encode_image(x))
                def shifted(self, x): return change(x)
            return Child()
        class Heir(Clip):
            def forward(self, x): return super().forward(self.encode_image(x))
        class Doubler(nn.Module):
            def forward(self, x): return self.double_of(x)
            def double_of(self, x): return 2 * x
        Doubler()
        child, heir = make(torch.relu), Heir()
        early = heir.forward, heir.features, heir.stem.forward
        print(torch.jit.script(child)(x), torch.fx.symbolic_trace(heir).code, torch.export.export(heir, (x,)).graph)
        print(torch.jit.trace_module(heir, {"project": x}, check_trace=False).project(x))
        for function in heir, *early, heir.features, child.forward, lambda x: heir.predict(Doubler()(x)):
            print(torch.compile(function, fullgraph=True, backend="eager")(x))
        print(torch.export.export(make(torch.relu), (x,), strict=True).graph, torch.jit.script(make(torch.relu))(x))
        print(torch._dynamo.utils.counters["stats"])
        heir.encode_image(x)
        """
    # Dynamo remembers torch's functions as it is imported, which is after the hooks only in a fresh process.
    assert paths_of(auto(CLIP, program, warm=None), "items")["Heir.encode_image"] == 3


@pytest.mark.warm("transformers")
def test_a_librarys_methods(auto):
    pytest.importorskip("transformers")
    program = """
        import torch, transformers
        torch.manual_seed(0)
        small = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        config = transformers.CLIPConfig(text_config=small, vision_config=dict(small, image_size=8, patch_size=4))
        model = transformers.CLIPModel(config).eval()
        print(model.get_image_features(pixel_values=torch.ones(5, 3, 8, 8)))
        print(model.get_text_features(torch.ones(2, 4, dtype=torch.long)))
        model.save_pretrained("saved", state_dict=model.state_dict())
        """
    assert paths_of(auto(program), "stage", "items") == {
        "CLIPModel.get_image_features": ("inference", 5),
        "CLIPModel.get_text_features": ("inference", 2),
    }


@pytest.mark.parametrize(
    "compiled",
    [
        "torch.compile(stock, backend=backend)",
        "torch.compile(stock.forward, backend=backend)",
        "torch.compile(Clip().encode_image, backend=backend)",
    ],
)
def test_the_first_thing_compiled_gives_the_graphs_that_it_gives_untimed(auto, compiled):
    program = f"""
def backend(graph, inputs):
    print("graph of", len(graph.graph.nodes))
    return graph.forward
stock = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
({compiled})(x)
stock(x)  # so that there is a report, however quick the compiling was
"""
    assert "graph of" in auto(CLIP, program).stdout
