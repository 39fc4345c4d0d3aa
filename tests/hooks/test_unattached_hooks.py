"""A hook is in place whole, or else not at all and with a note."""

import sys
import types

import pytest
from support import write_script

from pipeinstr.hooks.changes import all_or_none, put
from pipeinstr.hooks.patcher import Patcher
from pipeinstr.hooks.timed_calls import timed, timed_load

MODEL = "class Model:\n    def predict(self): pass"


@pytest.fixture
def library(tmp_path, monkeypatch, request):
    """The name of a package that loads its modules lazily. `lazy.loose` has no __init__.py."""
    name = "library_" + "".join(filter(str.isalnum, request.node.name))  # hooks outlive a test
    (tmp_path / name / "lazy/loose").mkdir(parents=True)
    write_script(tmp_path / name / "__init__.py", "")
    write_script(tmp_path / name / "lazy/__init__.py", "")
    write_script(tmp_path / name / "lazy/loose/model.py", MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    return name


def notes(bm):
    return bm._recorder.notes()


@pytest.mark.parametrize("module", ["gone", "lazy.gone", "lazy.loose.gone", "lazy.loose.model.gone"])
def test_a_module_that_is_gone_is_noted_once_and_for_good(bm, library, module):
    for method in ("predict", "other"):
        Patcher(bm._recorder).add(timed(f"{library}.{module}:Model.{method}"))
    assert notes(bm) == []
    __import__(library)
    bm._recorder.reset()
    [note] = notes(bm)
    assert f"it has no module {library}.{module})" in note


def test_a_module_that_is_not_needed_yet_is_neither_noted_nor_imported(bm, library):
    Patcher(bm._recorder).add(timed(f"{library}.lazy.loose.model:Model.predict"))
    __import__(library)
    assert notes(bm) == []
    assert f"{library}.lazy" not in sys.modules


def test_a_module_that_should_have_come_is_noted_until_it_does(bm, library):
    Patcher(bm._recorder).add(timed(f"{library}.lazy.loose.model:Model.predict"), at_once=True)
    __import__(library)
    assert f"it never imported {library}.lazy.loose.model" in notes(bm)[0]
    __import__(f"{library}.lazy.loose.model")
    assert notes(bm) == []


def test_a_known_library_that_no_longer_uses_a_hooked_module(auto, tmp_path):
    (tmp_path / "xgboost").mkdir()
    for module in ("__init__", "core"):
        (tmp_path / f"xgboost/{module}.py").touch()
    said = " ".join(auto("import xgboost, pipeinstr; pipeinstr.benchmark.timeit(lambda: 1)()", misfits=True).notes)
    assert "it never imported xgboost.core" in said
    assert "it has no module xgboost.training" in said


def test_a_hook_that_fails_half_way_leaves_the_class_as_it_was(bm, library, monkeypatch):
    class Guarded(type):
        def __setattr__(cls, name, value):
            if name == "second":
                raise TypeError("frozen")
            super().__setattr__(name, value)

    module = types.ModuleType(library)
    module.Model = Guarded("Model", (), {"first": lambda self: 1, "second": lambda self: 2})
    monkeypatch.setitem(sys.modules, library, module)
    before = dict(vars(module.Model))
    Patcher(bm._recorder).add(timed(f"{library}:Model.*"))
    assert vars(module.Model) == before
    assert "TypeError: frozen" in notes(bm)[0]


def test_only_the_failed_hooks_changes_are_taken_back():
    owner = types.SimpleNamespace(old=1)
    with pytest.raises(KeyboardInterrupt), all_or_none():
        put(owner, "old", 2)
        with all_or_none():
            put(owner, "other", 3)
        put(owner, "old", 4)
        put(owner, "new", 5)
        raise KeyboardInterrupt
    assert vars(owner) == {"old": 1, "other": 3}


def test_an_optional_hook_on_a_class_that_is_gone_is_no_misfit(bm, library):
    for module in ("", ".gone"):
        Patcher(bm._recorder).add(timed_load(f"{library}{module}:Gone.__init__"))
    __import__(library)
    assert notes(bm) == []
