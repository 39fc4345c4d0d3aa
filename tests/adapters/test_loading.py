"""Calls that load a model."""

import pytest
from support import paths_of

pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.warm("torch")]

SAVED = """
import torch
torch.manual_seed(0)
net = torch.nn.Linear(2, 2)
torch.save(net.state_dict(), "net.pt")
"""


def loading_calls(report):
    others = paths_of(report)
    return {path: calls for path, calls in paths_of(report, "calls", loading=True).items() if path not in others}


def test_files_of_weights(auto):
    pytest.importorskip("joblib")
    pytest.importorskip("safetensors")
    program = """
        import joblib, pickle
        from safetensors.torch import load_file, save_file
        print(net.load_state_dict(torch.load("net.pt")), pickle.loads(pickle.dumps(torch.load)) is torch.load)
        pickle.loads(pickle.dumps(net.weight))
        torch.jit.script(net).save("scripted.pt"); torch.jit.load("scripted.pt")
        save_file(net.state_dict(), "net.safetensors"); print(load_file("net.safetensors"))
        joblib.dump(iter([1]), "iterator.joblib"); print(type(joblib.load("iterator.joblib")))
        """
    names = ["torch.load", "load_state_dict", "torch.jit.load", "safetensors.load_file", "joblib.load"]
    assert loading_calls(auto(SAVED, program)) == dict.fromkeys(names, 1)


def test_nothing_inside_has_a_row(auto):
    program = """
        class Checked(torch.nn.Linear):
            def _load_from_state_dict(self, *args):
                torch.load("net.pt"); self(torch.ones(1, 2)); self.forward(torch.ones(1, 2))
        Checked(2, 2).load_state_dict({})
        """
    assert paths_of(auto(SAVED, program), "calls", loading=True) == {"load_state_dict": 1}


@pytest.mark.parametrize("setting", ["ITERS", "WARMUP", "STRICT"])
def test_loading_is_measured_once_whatever_the_settings(auto, setting):
    program = "torch.load('net.pt'); [net(torch.ones(1, 2)) for _ in range(3)]"
    report = auto(SAVED, program, **{f"INFER_BENCHMARK_{setting}": 1 if setting == "STRICT" else 2})
    assert loading_calls(report) == {"torch.load": 1}


def test_loading_is_not_traced(auto, tmp_path):
    report = auto(SAVED, "for _ in range(3): torch.load('net.pt')", INFER_BENCHMARK_TRACE=1)
    assert loading_calls(report) == {"torch.load": 3}
    assert not list(tmp_path.glob("out/**/torch.load*"))


def test_a_version_without_the_target_is_no_misfit(auto, tmp_path):
    (tmp_path / "timm/models").mkdir(parents=True)
    (tmp_path / "timm/__init__.py").write_text("from timm.models._factory import build")
    (tmp_path / "timm/models/_factory.py").write_text("def build(): pass")
    assert list(paths_of(auto(SAVED, "import timm; timm.build(); net(torch.ones(1, 2))"), loading=True)) == ["Linear"]


def test_a_function_is_hooked_in_the_packages_that_export_it(auto, tmp_path):
    (tmp_path / "timm/models").mkdir(parents=True)
    (tmp_path / "timm/__init__.py").write_text("from timm.models import create_model")
    (tmp_path / "timm/models/__init__.py").write_text("from timm.models._factory import create_model")
    (tmp_path / "timm/models/_factory.py").write_text("def create_model(): pass")
    report = auto("import timm; timm.create_model(); timm.models.create_model()")
    assert loading_calls(report) == {"timm.create_model": 2}


@pytest.mark.models
@pytest.mark.warm("transformers")
def test_transformers(auto):
    pytest.importorskip("transformers")
    program = """
        from transformers import AutoModel, AutoTokenizer, DistilBertModel, pipeline
        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        for cls in AutoModel, AutoTokenizer, DistilBertModel: print(type(cls.from_pretrained(name)))
        pipeline("text-classification", name)
        """
    names = [*(f"{cls}.from_pretrained" for cls in ("AutoModel", "AutoTokenizer", "DistilBertModel")), "pipeline"]
    report = auto(program)
    assert paths_of(report, "calls", loading=True) == loading_calls(report) == dict.fromkeys(names, 1)


def test_no_lazy_module_is_imported(auto):
    pytest.importorskip("transformers")
    program = """
        import sys, transformers
        print(sorted(name for name in sys.modules if name.startswith(("transformers", "safetensors"))))
        import torch; torch.nn.ReLU()(torch.ones(1))
        """
    auto(program)


@pytest.mark.models
def test_constructors(auto):
    pytest.importorskip("rapidocr_onnxruntime")
    program = """
        import onnxruntime, pathlib, rapidocr_onnxruntime
        rapidocr_onnxruntime.RapidOCR()
        onnxruntime.InferenceSession(next(pathlib.Path(rapidocr_onnxruntime.__path__[0]).glob("models/*cls*")))
        """
    assert loading_calls(auto(program, warm=None)) == {"RapidOCR()": 1, "InferenceSession()": 1}
