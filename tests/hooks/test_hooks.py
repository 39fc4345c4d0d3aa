"""What a target may be, and that a hook leaves the rest of the program alone."""

import pytest
from support import paths_of, run_python, write_script

LIBRARY = """
import functools
class available_if:
    def __init__(self, function): self.function = function
    def __get__(self, instance, owner):
        if instance is not None and not instance.is_fitted: raise AttributeError("not fitted")
        return self.function.__get__(instance, owner)
class Model:
    is_fitted = True
    @available_if
    def predict(self, x): return x + 1
    @functools.lru_cache
    def cached(self): return 2
    @property
    def size(self): return 3
    def step(self, x): return x
    def steps(self): yield 1
class Reader:
    def __init__(self): self.items = iter("ab")
    def __iter__(self): return self
    def __next__(self): return next(self.items)
def lazy(): return map(str, range(3))
"""


@pytest.fixture(autouse=True)
def library(tmp_path):
    write_script(tmp_path / "library.py", LIBRARY)


@pytest.mark.both_recorders
def test_methods_behind_descriptors_and_the_end_of_an_iteration(auto):
    program = """
        import inspect, library
        model = library.Model()
        print(model.predict(1), inspect.signature(model.predict), model.cached(), model.cached.cache_info().misses)
        model.is_fitted = False
        print(hasattr(model, "predict"), list(library.Reader()))
        """
    report = auto(program, INFER_BENCHMARK_TARGETS="library:Model.predict,library:Model.cached,library:Reader.__next__")
    assert paths_of(report, "calls", "errors") == {
        "Model.predict": (1, 0),
        "Model.cached": (1, 0),
        "Reader.__next__": (3, 0),
    }


def test_a_target_on_the_object_that_a_class_property_gives(auto, tmp_path):
    registry = """
        import library
        class classproperty:
            def __get__(self, instance, owner): return model
        class Registry:
            default = classproperty()
        model = library.Model()
        """
    write_script(tmp_path / "registry.py", registry)
    program = "import registry; registry.Registry.default.step(1)"
    report = auto(program, INFER_BENCHMARK_TARGETS="registry:Registry.default.step")
    assert list(paths_of(report)) == ["Registry.default.step"]


def test_a_string_on_the_way_to_a_target_is_not_taken_for_a_module(script, tmp_path):
    write_script(tmp_path / "settings.py", "model = 'resnet'")
    write_script(tmp_path / "resnet.py", "print('imported')")
    done = script("import settings", INFER_BENCHMARK="auto", INFER_BENCHMARK_TARGETS="settings:model.predict")
    assert done.stdout == ""
    assert "there is no predict" in " ".join(done.stderr.split())


def test_a_method_of_a_type_in_c(auto):
    pytest.importorskip("cv2")
    report = auto("import cv2; print(cv2.VideoCapture().read())", INFER_BENCHMARK_TARGETS="cv2:VideoCapture.read")
    assert paths_of(report, "calls") == {"VideoCapture.read": 1}


def test_what_cannot_be_timed_says_why(script):
    targets = "library:Model.size,collections:deque.append"
    notes = " ".join(script("import library", INFER_BENCHMARK=1, INFER_BENCHMARK_TARGETS=targets).stderr.split())
    assert "Model.size recorded nothing: it is a property, not a method" in notes
    assert "deque is written in C and cannot be changed" in notes


def test_a_script_that_a_tool_runs_says_why(tmp_path):
    write_script(tmp_path / "program.py", "def net(): pass\nnet()")
    settings = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_TARGETS": "__main__:net"}
    printed = run_python("-m", "trace", "--listfuncs", "program.py", cwd=tmp_path, **settings).stderr
    assert "Python's main script is trace, and" in " ".join(printed.split())


def test_a_hook_does_not_change_what_other_functions_return(auto):
    program = """
        import library
        from pipeinstr import benchmark
        list(library.lazy())
        print(type(benchmark.timeit(lambda: map(str, "a"))()) is map)
        """
    assert auto(program, INFER_BENCHMARK_TARGETS="library:lazy").stdout == "True\n"


@pytest.mark.both_recorders
def test_a_hooked_class_that_is_pickled_by_value_loads_without_pipeinstr(script, tmp_path):
    settings = {"INFER_BENCHMARK": "auto", "INFER_BENCHMARK_TARGETS": "library:Model.step,library:Model.steps"}
    program = """
        import cloudpickle, library
        class Mine(library.Model):
            def step(self, x): return x * 2
            def steps(self): yield 5
        Mine().step(1)
        open("mine.pickle", "wb").write(cloudpickle.dumps(Mine()))
        """
    script(program, **settings)
    load = "import pickle; mine = pickle.load(open('mine.pickle', 'rb')); print(mine.step(2), *mine.steps())"
    assert run_python("-c", f"import sys; sys.modules['pipeinstr'] = None; {load}", cwd=tmp_path).stdout == "4 5\n"
    timed = run_python("-c", load, cwd=tmp_path, INFER_BENCHMARK_REPORT="full", **settings)
    assert (timed.stdout, "Mine.step " in timed.stderr, "Mine.steps" in timed.stderr) == ("4 5\n", True, True)


@pytest.mark.parametrize("folder", ["site-packages", "elsewhere"])
def test_a_tool_that_is_not_installed_beside_python_is_named(tmp_path, folder):
    (tmp_path / folder / "tool").mkdir(parents=True)
    write_script(tmp_path / folder / "tool/__main__.py", "import runpy; runpy.run_path('program.py', None, '__main__')")
    write_script(tmp_path / "program.py", "def net(): pass\nnet()")
    settings = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_TARGETS": "__main__:net", "PYTHONPATH": tmp_path / folder}
    printed = " ".join(run_python("-m", "tool", cwd=tmp_path, **settings).stderr.split())
    assert "Python's main script is tool" in printed
    assert ("are not seen" in printed) == (folder == "site-packages")
