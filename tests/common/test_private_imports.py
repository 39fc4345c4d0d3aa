"""A user's file that has a name of the standard library's is neither replaced by that module nor run by us."""

import sys

import pytest
from support import run_python, write_script

AUTO = {"INFER_BENCHMARK": "auto", "INFER_BENCHMARK_OUTPUT_DIR": "out"}
WORK = """
import time
from pipeinstr import benchmark
model = benchmark.timeit_with_options("model", stage="inference")(lambda: time.sleep(0.002))
for _ in range(3): model()
"""
# Every module of ours begins by importing __future__, and setuptools answers for distutils.
NAMES = sorted(sys.stdlib_module_names - {"__future__", "distutils"} | {"org"})
IMPORT_THEIRS = """
import sys
for name in {names}:
    if name not in sys.builtin_module_names:
        print(name, getattr(__import__(name), "is_mine", False))
"""


def shadow(folder, names=NAMES):
    folder.mkdir(exist_ok=True)
    for name in names:
        write_script(folder / f"{name}.py", "print('ran', __name__)\nis_mine = True")


@pytest.mark.parametrize("ending", ["", "benchmark.collect(); str(benchmark.report())"])
@pytest.mark.parametrize("mode", ["auto", "1"])
@pytest.mark.both_recorders
def test_no_file_beside_the_script_is_run(script, tmp_path, mode, ending):
    shadow(tmp_path)
    done = script(WORK, ending, **AUTO | {"INFER_BENCHMARK": mode})
    assert (done.stdout, done.stderr.count("Summary Data"), "warning" in done.stderr) == ("", 1, False)
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    "program",
    [
        (IMPORT_THEIRS, WORK),
        (WORK, IMPORT_THEIRS),
        (WORK, "benchmark.collect()", IMPORT_THEIRS),
        (IMPORT_THEIRS, WORK, "benchmark.collect()", IMPORT_THEIRS),
    ],
    ids=["first", "after a timed call", "after a report", "both"],
)
@pytest.mark.both_recorders
def test_imports_give_the_users_files(script, tmp_path, program):
    shadow(tmp_path)
    parts = [part.format(names=NAMES) for part in program]
    done = script(*parts, **AUTO)
    assert (done.stdout, "warning" in done.stderr) == (script(*parts).stdout, False)
    assert done.stderr.count("Summary Data") == 1


def test_so_they_do_from_a_folder_that_is_added_later(script, tmp_path):
    shadow(tmp_path / "source")
    parts = WORK, "import sys; sys.path.insert(0, 'source')", IMPORT_THEIRS.format(names=NAMES)
    assert script(*parts, **AUTO).stdout == script(*parts).stdout


def test_and_from_pythonpath_with_a_mistake_in_a_variable(script, tmp_path):
    names = ["difflib", "heapq", "zlib", "select", "json", "statistics"]
    shadow(tmp_path / "source", names)
    parts = WORK, IMPORT_THEIRS.format(names=names)
    options = {"PYTHONPATH": "source", "INFER_BENCHMARK_WARMUPS": 1}
    assert script(*parts, **AUTO, **options).stdout == script(*parts, PYTHONPATH="source").stdout


def test_the_program_gets_the_very_modules_that_we_use_with_all_that_they_import(script):
    program = """
        import sys
        assert "inspect" not in sys.modules
        import inspect, json.decoder, pickle
        assert inspect.signature(benchmark.timeit(lambda a, b=1: 0)).parameters["b"].default == 1
        assert type(inspect.__spec__.loader) is type(pickle.__spec__.loader)
        print(sorted({"dis", "linecache", "tokenize", "json.encoder"} - sys.modules.keys()))
        """
    assert script(WORK, program, **AUTO).stdout == "[]\n"


def test_python_starts_with_nothing_of_the_standard_library_added(script):
    program = "import sys; print(*sys.modules)"
    added = set(script(program, **AUTO, PIPEINSTR_PURE_PYTHON="").stdout.split()) - set(script(program).stdout.split())
    assert {name for name in added if not name.startswith("pipeinstr")} <= {"__future__", *sys.builtin_module_names}
    assert "pipeinstr.api" not in added


def test_a_folder_whose_name_ends_in_packages_is_the_users_too(tmp_path):
    shadow(tmp_path / "ml-packages", ["token", "json"])
    done = run_python(write_script(tmp_path / "ml-packages/main.py", "import json, token", WORK), cwd=tmp_path, **AUTO)
    assert (done.stdout, "Summary Data" in done.stderr) == ("ran json\nran token\n", True)


def test_no_file_in_the_working_folder_is_run_for_a_package(tmp_path):
    for name in ("org", "nt", "winreg"):
        write_script(tmp_path / f"{name}.py", "open('ran', 'w')")
    (tmp_path / "package").mkdir()
    write_script(tmp_path / "package/__main__.py", WORK)
    assert "Summary Data" in run_python("-m", "package", cwd=tmp_path, **AUTO).stderr
    assert not (tmp_path / "ran").exists()


HOOKED = AUTO | {"INFER_BENCHMARK_TARGETS": "library:predict"}
LOADED = "import sys; print(sorted(name for name in sys.modules if name.endswith(('wrapt', 'wrapt.patches'))))"


@pytest.fixture
def library(tmp_path):
    write_script(tmp_path / "library.py", "def predict(): return 5")


def test_wrapt_is_loaded_by_the_first_hook_and_under_a_name_of_ours(script, library):
    parts = "import pipeinstr; pipeinstr.Hook", WORK, LOADED, "import library", LOADED
    before, after = script(*parts, **HOOKED).stdout.splitlines()
    assert before == "['pipeinstr.hooks.private_wrapt']"
    assert after == "['pipeinstr.hooks.private_wrapt', 'pipeinstr.hooks.private_wrapt.patches']"
    assert script(*parts).stdout == "[]\n[]\n"


def test_loading_wrapt_leaves_no_module_that_has_every_name(script, library):
    search = "print([name for name, module in sys.modules.copy().items() if hasattr(module, 'on_reload')])"
    assert script("import library, sys", search, **HOOKED).stdout == "[]\n"


def test_loading_wrapt_adds_nothing_of_the_standard_library(script, library):
    """With a second thread, whatever it imported would stay in `sys.modules`."""
    program = """
        import sys, threading, time
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        import library
        print({"asyncio", "ssl", "logging", "socket", "email", "importlib.metadata"} & sys.modules.keys())
        """
    assert script(program, **HOOKED).stdout == script(program).stdout


@pytest.mark.parametrize("own_wrapt", ["wrapt.py", "wrapt/__init__.py"])
@pytest.mark.parametrize("first", [0, 1], ids=["hook first", "imports first"])
def test_loading_wrapt_neither_runs_nor_hides_the_users_files(script, tmp_path, library, own_wrapt, first):
    shadow(tmp_path)
    (tmp_path / own_wrapt).parent.mkdir(exist_ok=True)
    for file in (tmp_path / own_wrapt, (tmp_path / own_wrapt).with_name("patches.py")):
        write_script(file, "print('ran', __name__)\nis_mine = True")
    steps = ["import library; print(library.predict())", IMPORT_THEIRS.format(names=[*NAMES, "wrapt"])]
    parts = steps[first], steps[1 - first]
    done = script(*parts, **HOOKED)
    assert (done.stdout, "warning" in done.stderr) == (script(*parts).stdout, False)
    assert "predict: 1 iteration" in done.stderr
