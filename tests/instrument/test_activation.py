"""`auto`, INFER_BENCHMARK_TARGETS and `pipeinstr run`, on libraries that the tests write."""

import os
import signal
import sys

import pytest
from support import ROOT, paths_of, run_python, started, write_script

import pipeinstr

LIBRARY = """
import functools
class Model:
    def __call__(self, x): return self.post(self.infer(self.pre(x)))
    def pre(self, x): return x
    def infer(self, x): return x + 1
    def post(self, x): return x
    @staticmethod
    def version(): return 1
    def _private(self): pass
class Early(Model):
    def pre(self, x): return super().pre(x)
def batches(): return map(Model(), range(3))
def unused(): pass
@functools.cache
def lookup(): return 7
"""


@pytest.fixture(autouse=True)
def library(tmp_path):
    write_script(tmp_path / "library.py", LIBRARY)


@pytest.mark.both_recorders
def test_targets_reach_subclasses_and_lazy_iterators(auto):
    report = auto(
        """
        import library
        class Late(library.Early):
            def infer(self, x): return super().infer(x) * 2
        print(Late()(1), list(library.batches()), Late.version(), library.lookup())
        """,
        INFER_BENCHMARK=1,
        INFER_BENCHMARK_TARGETS="library:Model, library:Model.*,library:batches,library:lookup=preprocessing",
    )
    assert paths_of(report, "calls") == {
        **dict.fromkeys(["Late", "Late > Late.pre", "Late > Late.infer", "Late > Late.post", "batches"], 1),
        **{f"batches > Model{step}": 3 for step in ("", " > Model.pre", " > Model.infer", " > Model.post")},
        **{"Model.version": 1, "lookup": 1},
    }
    assert not any("target" in note for note in report.notes)


def test_targets_that_came_to_nothing_are_listed(auto):
    targets = "library:Model,library:unused,library:Modle,colorsys:rgb_to_hls,__main__:absent"
    report = auto(
        "import library, sys; library.Model()(1); print('colorsys' in sys.modules, sys.gettrace())",
        INFER_BENCHMARK_TARGETS=targets,
    )
    notes = "\n".join(report.notes)
    assert "library:unused recorded nothing: it was never called" in notes
    assert "library:Modle recorded nothing: it did not match" in notes
    assert "colorsys:rgb_to_hls recorded nothing: its module was never imported" in notes
    assert "__main__:absent recorded nothing: the script does not define it" in notes
    assert "library:Model recorded" not in notes


@pytest.mark.parametrize("module", ["__main__", "program"])
def test_targets_in_the_script_itself(auto, module):
    program = "import sys\ndef net(): return sys.gettrace()\ndef main(): print(net())\nmain()"
    report = auto(program, INFER_BENCHMARK_TARGETS=f"{module}:main,{module}:net=inference")
    assert paths_of(report, "stage") == {"main": None, "main > net": "inference"}


def test_the_users_decorators_count_once(auto):
    report = auto(
        """
        import library
        from pipeinstr import benchmark
        @benchmark.timeit
        class Mine(library.Model):
            @benchmark.timeit_with_options("my step")
            def infer(self, x): return super().infer(x)
        Mine()(1)
        """,
        INFER_BENCHMARK_TARGETS="library:Model,library:Model.infer=inference",
    )
    assert paths_of(report, "calls", "stage") == {"Mine": (1, None), "Mine > my step": (1, "inference")}


@pytest.mark.both_recorders
def test_pools_and_children_are_covered(auto):
    report = auto(
        """
        import library, subprocess, sys
        from concurrent.futures import ThreadPoolExecutor
        def fan_out():
            with ThreadPoolExecutor(2) as pool: print(list(pool.map(library.Model(), range(4))))
        fan_out()
        subprocess.run([sys.executable, "-c", "import library; library.unused()"])
        print(subprocess.run([sys.executable, "-c", "pass"], capture_output=True).stderr)
        """,
        INFER_BENCHMARK_TARGETS="__main__:fan_out,library:Model,library:unused",
    )
    assert paths_of(report, "calls") == {"fan_out": 1, "fan_out > Model": 4, "unused": 1}


def test_auto_imports_no_library_and_says_why_it_has_nothing(script):
    look = "import sys; print({'torch', 'numpy', 'prettytable', 'transformers'} & set(sys.modules))"
    done = script(look, INFER_BENCHMARK=' "AUTO" ')
    assert done.stdout == "set()\n"
    assert done.stderr.count("nothing was recorded") == 1


def test_a_hook_that_does_not_fit_is_a_note(script, tmp_path):
    (tmp_path / "rapidocr_onnxruntime").mkdir()
    (tmp_path / "rapidocr_onnxruntime/__init__.py").touch()
    write_script(tmp_path / "rapidocr_onnxruntime/main.py", "class RapidOCR:\n def __call__(self): return 5")
    done = script("from rapidocr_onnxruntime.main import RapidOCR; print(RapidOCR()())", INFER_BENCHMARK="auto")
    assert done.stdout == "5\n"
    assert "RapidOCR.preprocess does not fit the installed version" in " ".join(done.stderr.split())


@pytest.mark.both_recorders
def test_an_adapter_from_another_package(auto, tmp_path):
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text("[pipeinstr.adapters]\nlibrary = plugin:HOOKS\n")
    plugin = """
        from pipeinstr import Hook
        HOOKS = [
            Hook("library:Model", items=lambda self, x: x),
            Hook("library:Model.infer", name="net", stage="inference", counters=lambda y, self, x: {"out": y}),
            Hook("library:Model.post", name=lambda: "takes the wrong arguments"),
        ]
        """
    write_script(tmp_path / "plugin.py", plugin)
    report = auto("import library; print(library.Early()(4))", misfits=True, PYTHONPATH=tmp_path)
    assert paths_of(report, "items", "counters") == {"Early": (4, {}), "Early > net": (0, {"out": 5})}
    assert any("library:Model.post does not fit" in note for note in report.notes)


def test_iters_repeats_a_hooked_call(auto):
    variables = {"INFER_BENCHMARK_TARGETS": "library:Model", "INFER_BENCHMARK_ITERS": 4, "INFER_BENCHMARK_WARMUP": 1}
    assert paths_of(auto("import library; print(library.Model()(1))", **variables), "calls") == {"Model": 4}


LOOK = """
import sys, library
library.Model()(1)
print(sys.argv, __name__, sys.path, __spec__ and __spec__.name, sorted(globals()), input())
sys.exit(7)
"""


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_run_treats_the_script_as_python_does(tmp_path, program):
    write_script(tmp_path / "program.py", LOOK)
    arguments = [*program, "-o", "x y", "--", "--help"]
    options = {"cwd": tmp_path, "code": 7, "stdin": "typed\n"}
    done = run_python("-m", "pipeinstr", "run", "-o", "out", "--target", "library:Model", *arguments, **options)
    assert done.stdout == run_python(*arguments, **options).stdout
    assert done.stderr.count("Summary Data") == 1
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls") == {"Model": 1}


@pytest.mark.parametrize("command", [["python", "program.py"], ["./start"], ["sh", "-c", "./start"]])
def test_run_takes_any_command(tmp_path, command):
    write_script(tmp_path / "program.py", "import library; library.Model()(1); raise SystemExit(7)")
    write_script(tmp_path / "start", "#!/bin/sh\nexec python program.py").chmod(0o755)
    options = {"cwd": tmp_path, "code": 7, "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.defpath])}
    done = run_python("-m", "pipeinstr", "run", "-o", "out", "--target", "library:Model", *command, **options)
    assert done.stderr.count("Summary Data") == 1
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls") == {"Model": 1}


def test_run_finds_a_command_of_an_environment_that_is_not_activated(tmp_path):
    write_script(tmp_path / "test_it.py", "import library\ndef test_it(): library.Model()(1)")
    run_python("-m", "pipeinstr", "run", "-o", "out", "--target", "library:Model", "pytest", cwd=tmp_path, PATH="")
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls") == {"Model": 1}


def test_run_needs_no_pth_file_and_keeps_sitecustomize(tmp_path):
    """-S skips .pth files; sitecustomize is then imported by hand, as site would."""
    write_script(tmp_path / "sitecustomize.py", "print('theirs')")
    packages = os.path.dirname(os.path.dirname(pytest.__file__))
    path = os.pathsep.join([str(ROOT / "pipeinstr/startup/bootstrap"), str(tmp_path), packages])
    done = run_python("-S", "-c", "import sitecustomize", cwd="/", PYTHONPATH=path, INFER_BENCHMARK="auto")
    assert (done.stdout, "nothing was recorded" in done.stderr) == ("theirs\n", True)


@pytest.mark.parametrize("repeat", [[], ["--repeat", 3]])
def test_ctrl_c_reaches_the_program(tmp_path, repeat):
    write_script(tmp_path / "program.py", "import library, time; library.Model()(1); print(flush=True); time.sleep(60)")
    with started("-m", "pipeinstr", "run", *repeat, "--target", "library:Model", "program.py", cwd=tmp_path) as program:
        program.stdout.readline()
        os.killpg(program.pid, signal.SIGINT)
        printed = program.stderr.read()
        assert program.wait() == (130 if repeat else -signal.SIGINT)
    assert (printed.count("KeyboardInterrupt"), printed.count("Summary Data")) == (1, 1)


def test_repeat(tmp_path):
    write_script(tmp_path / "program.py", "import library; library.Model()(1)")
    for launches in (3, 2):
        options = ["-o", "out", "--repeat", launches, "--warmup", 1, "--iters", 5, "--target", "library:Model"]
        run_python("-m", "pipeinstr", "run", *options, "program.py", cwd=tmp_path)
    folders = sorted((tmp_path / "out").iterdir())
    assert {f.name: paths_of(pipeinstr.load(f), "calls") for f in folders} == {
        f"launch-{n}": {"Model": 5} for n in (1, 2)
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "give a SCRIPT"), (["absent.py"], "no such script"), (["--target", "x", "library.py"], "module:qualname")]
    + [(["--warmup", "x", "library.py"], "whole number"), (["--repeat", "0", "library.py"], "1 or more")],
)
def test_run_refuses_mistakes(tmp_path, arguments, cause):
    [line] = run_python("-m", "pipeinstr", "run", *arguments, cwd=tmp_path, code=2).stderr.splitlines()
    assert cause in line


def test_a_targets_stage_holds_where_targets_overlap(auto):
    report = auto(
        "import library; library.Model().pre(1)", INFER_BENCHMARK_TARGETS="library:Model.pre=inference,library:Model.*"
    )
    assert paths_of(report, "stage", "calls") == {"Model.pre": ("inference", 1)}
