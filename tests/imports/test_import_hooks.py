"""`after_import`, and that a hooked module is as it would be without the hook."""

import copy
import importlib
import importlib.resources
import importlib.util
import pkgutil
import runpy
import sys
import threading
import traceback
from importlib.machinery import SourceFileLoader

import pytest

from pipeinstr.imports import finder as import_hooks
from pipeinstr.imports.finder import after_import


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    folder = tmp_path / "hooked"
    folder.mkdir()
    (folder / "__init__.py").write_text("loader_seen = type(__loader__), type(__spec__.loader)")
    (folder / "part.py").write_text("value = 5")
    (folder / "data.txt").write_text("data")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(import_hooks, "_waiting", {})
    yield folder
    for name in ("hooked", "hooked.part"):
        sys.modules.pop(name, None)


def test_hooks_run_once_in_order_after_the_modules_code():
    seen = []
    for hook in "ab":
        after_import("hooked.part", lambda module, hook=hook: seen.append((hook, module.value)))
    assert "hooked" not in sys.modules
    importlib.reload(importlib.import_module("hooked.part"))
    assert seen == [("a", 5), ("b", 5)]
    after_import("hooked.part", lambda module: seen.append("at once"))
    assert seen[2:] == ["at once"]


def test_a_hooked_package_keeps_its_loader_and_its_data():
    after_import("hooked", id)
    assert importlib.import_module("hooked").loader_seen == (SourceFileLoader, SourceFileLoader)
    assert pkgutil.get_data("hooked", "data.txt") == b"data"
    assert importlib.resources.files("hooked").joinpath("data.txt").read_text() == "data"


def test_looking_for_a_module_or_running_it_leaves_its_hook_waiting():
    seen = []
    after_import("hooked.part", seen.append)
    spec = importlib.util.find_spec("hooked.part")
    assert isinstance(spec.loader, SourceFileLoader)
    assert type(copy.deepcopy(spec).loader) is SourceFileLoader
    assert (runpy.run_module("hooked.part")["value"], seen) == (5, [])
    assert [importlib.import_module("hooked.part")] == seen


def test_a_failed_import_leaves_its_hook_waiting(package):
    seen = []
    after_import("hooked.absent", seen.append)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("hooked.absent")
    after_import("hooked.part", seen.append)
    (package / "part.py").write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("hooked.part")
    (package / "part.py").write_text("mended = True")
    assert [importlib.import_module("hooked.part")] == seen


def test_a_hook_may_wait_for_another_threads_import():
    seen = []

    def import_on_a_thread(_):
        thread = threading.Thread(target=importlib.import_module, args=["colorsys"], daemon=True)
        thread.start()
        thread.join(30)
        seen.append("joined")

    sys.modules.pop("colorsys", None)
    after_import("colorsys", lambda _: seen.append("hooked"))
    after_import("hooked", import_on_a_thread)
    importlib.import_module("hooked")
    assert seen == ["hooked", "joined"]


def test_a_modules_warning_still_names_the_line_that_imports_it(package):
    (package / "part.py").write_text("import warnings; warnings.warn('old', DeprecationWarning, stacklevel=2)")
    after_import("hooked.part", id)
    with pytest.warns(DeprecationWarning, match="old") as caught:
        __import__("hooked.part")
    assert caught[0].filename == __file__


def test_a_failed_imports_traceback_holds_only_the_programs_frames(package):
    (package / "part.py").write_text("1 / 0")
    after_import("hooked.part", id)
    with pytest.raises(ZeroDivisionError) as caught:
        __import__("hooked.part")
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__, str(package / "part.py")]


def test_a_program_may_change_the_loader_that_it_finds():
    seen = []
    after_import("hooked.part", lambda module: seen.append(module.value))
    spec = importlib.util.find_spec("hooked.part")
    usual = spec.loader.exec_module
    spec.loader.source_to_code = lambda _, path: compile("value = 6", path, "exec")
    spec.loader.exec_module = lambda module: (usual(module), seen.append("wrapper"))
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    assert seen == [6, "wrapper"]


def test_a_hook_that_fails_costs_neither_the_import_nor_the_next_hook(capsys):
    seen = []
    after_import("hooked.part", lambda module: module.absent)
    after_import("hooked.part", seen.append)
    assert [importlib.import_module("hooked.part")] == seen
    assert "could not hook hooked.part: AttributeError" in capsys.readouterr().err
