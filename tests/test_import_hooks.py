"""`after_import`, and that a hooked module is as it would be without the hook."""

import copy
import importlib
import importlib.resources
import importlib.util
import pkgutil
import runpy
import sys
import threading
from importlib.machinery import SourceFileLoader

import pytest

from pipeinstr import import_hooks
from pipeinstr.import_hooks import after_import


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
