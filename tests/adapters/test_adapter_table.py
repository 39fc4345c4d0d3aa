"""What a row of the table gives, and that an adapter which fails leaves its library as it was."""

import importlib
import inspect
import sys
import types

import pytest
from support import ROOT, paths_of, write_script

from pipeinstr.adapters.installing import install_adapter
from pipeinstr.adapters.table import ADAPTERS, Adapter
from pipeinstr.hooks.patch import Patch
from pipeinstr.hooks.patcher import Patcher
from pipeinstr.hooks.timed_calls import timed

CORE = """
class Model:
    def __init__(self, path=None): pass
    def predict(self, rows): return len(rows)
    def fit(self, rows): load("checkpoint"); self.predict(rows)
    def stream(self, rows): yield from rows
class Tuned(Model):
    def predict(self, rows): return super().predict(rows)
class Heir(Model): pass
def load(path): return Model(path)
def resize(rows): return rows
"""


@pytest.fixture
def library(tmp_path, monkeypatch, request):
    """An imported package that exports the names of its module `core`."""
    name = "library_" + "".join(filter(str.isalnum, request.node.name))  # hooks outlive a test
    (tmp_path / name).mkdir()
    write_script(tmp_path / name / "__init__.py", "from .core import *")
    write_script(tmp_path / name / "core.py", CORE)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(name)


@pytest.fixture
def install_file(bm, library, monkeypatch):
    """Installs an adapter whose one file has this function as its `patches`."""

    def install(patches):
        monkeypatch.setitem(sys.modules, "pipeinstr.adapters.made_up", types.SimpleNamespace(patches=patches))
        install_adapter(Patcher(bm._recorder), Adapter(library.__name__, None, files=["made_up"]))

    return install


def contents(library):
    owners = (library, library.core, library.Model, library.Tuned, library.Heir)
    return [dict(vars(owner)) for owner in owners]


def test_one_row_is_a_whole_adapter(bm, library):
    name = library.__name__
    row = Adapter(
        name,
        None,
        predicts=[f"{name}.core:Model.predict"],
        trains=[f"{name}.core:Model.fit"],
        loads={f"{name}.core:load": "load"},
        steps=[(f"{name}:resize", "resize", "preprocessing")],
    )
    install_adapter(Patcher(bm._recorder), row)
    first, second = library.load("first"), library.Model()
    first.fit([1])
    assert (first.predict(library.resize([1, 2, 3])), second.predict(rows=[1])) == (3, 1)
    assert paths_of(bm.report(), "stage", "calls", "items", loading=True) == {
        "load": (None, 1, 0),
        "resize": ("preprocessing", 1, 0),
        f"{name}.Model.predict": ("inference", 1, 3),
        f"{name}.Model.predict #2": ("inference", 1, 1),
    }


def test_a_prediction_that_yields_stays_a_generator_function(bm, library):
    name = library.__name__
    install_adapter(Patcher(bm._recorder), Adapter(name, None, predicts=[f"{name}.core:Model.stream"]))
    assert inspect.isgeneratorfunction(library.Model.stream)
    assert list(library.Model().stream([1, 2])) == [1, 2]
    assert paths_of(bm.report(), "stage", "calls", "items") == {f"{name}.Model.stream": ("inference", 1, 2)}


def test_patches_that_stand_together_are_rolled_back_whole(bm, library, install_file):
    core, before = library.core.__name__, contents(library)
    together = (
        timed(f"{core}:Heir.predict"),  # which gives the class a method of its own
        timed(f"{core}:Model.predict"),  # with an override, and a watch for more
        Patch(f"{core}:load", lambda function, _: lambda path: function(path)),  # with an alias
        timed(f"{core}:Model.gone"),
    )
    install_file(lambda *_: [together])
    assert contents(library) == before
    [note] = bm._recorder.notes()
    assert "Model has no method gone" in note


def test_other_patches_outlast_one_that_fails(bm, library, install_file):
    install_file(lambda *_: [timed(f"{library.__name__}:Model.{method}") for method in ("gone", "predict")])
    library.Model().predict([])
    assert bm.paths("calls") == {"Model.predict": 1}


def test_a_file_that_fails_changes_nothing(bm, library, install_file):
    before = contents(library)
    install_file(lambda *_: [timed(f"{library.__name__}:Model.predict"), timed("no target")])
    assert contents(library) == before
    assert "module:qualname, not 'no target'" in bm._recorder.notes()[0]


def test_a_real_adapter_is_rolled_back_whole(auto, tmp_path):
    """This FastAPI lacks the last function that the adapter needs."""
    (tmp_path / "fastapi").mkdir()
    write_script(tmp_path / "fastapi/__init__.py", "from fastapi import routing")
    write_script(tmp_path / "fastapi/routing.py", "def get_request_handler(): pass\ndef solve_dependencies(): pass")
    program = """
        import fastapi, pipeinstr
        for function in (fastapi.routing.get_request_handler, fastapi.routing.solve_dependencies):
            print(function.__code__.co_filename)
        pipeinstr.benchmark.timeit(lambda: 1)()
        """
    assert "there is no serialize_response" in " ".join(auto(program, misfits=True).notes)


def test_every_file_with_patches_is_in_the_table():
    folder = ROOT / "pipeinstr/adapters"
    paths = [path for path in folder.rglob("*.py") if "\ndef patches(" in path.read_text()]
    files = {".".join(path.relative_to(folder).with_suffix("").parts) for path in paths}
    assert files == {file for adapter in ADAPTERS for file in adapter.files}
