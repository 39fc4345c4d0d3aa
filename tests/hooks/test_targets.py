import contextlib
import copy
import dataclasses
import dis
import functools
import inspect
import pickle
import typing
from collections import abc

import pytest
from support import ROOT, run_python

from pipeinstr import Benchmark

shared = Benchmark(True)


def plain(a: "int", b=2, *rest, c: float = 3, **more) -> "Model":
    """Documented."""


def generator(a, /):
    yield


async def coroutine(*, a):
    pass


async def async_generator(a=1):
    yield


@shared.timeit
def double(x):
    return 2 * x


@shared.timeit
@functools.cache
def cached(x):
    return x


@shared.timeit
class Model:
    def __init__(self):
        self.factor = 3

    def __call__(self, x):
        return self.scale(x)

    @shared.timeit
    def scale(self, x):
        return self.factor * x


class Scaler:
    factor = 2

    def __call__(self, x):
        return self.factor * x


@pytest.mark.parametrize("function", [plain, generator, coroutine, async_generator])
def test_a_timed_function_looks_the_same(bm, function):
    timed = bm.timeit(function)
    checks = (inspect.isfunction, inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    for look in (*checks, inspect.signature, inspect.getdoc, inspect.getsource, typing.get_type_hints):
        assert look(timed) == look(function)
    assert (timed.__name__, timed.__qualname__) == (function.__name__, function.__qualname__)
    # It runs in the target's globals, where even a builtin's name may mean something else.
    assert "LOAD_GLOBAL" not in {step.opname for step in dis.get_instructions(timed.__code__)}


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize(
    ("timed", "result"),
    [(double, 2), (cached, 1), (Model(), 3), (Model().scale, 3), (shared.timeit(Scaler()), 2)]
    + [(shared.timeit(Scaler().__call__), 2), (shared.timeit(functools.partial(pow, 5)), 5), (shared.timeit(abs), 1)],
)
def test_copies_work_and_stay_timed(clone, timed, result):
    shared.reset()
    assert clone(timed)(1) == result
    assert shared.report().operations()[0]["calls"] == 1


def test_cloudpickle_of_a_main_class(script, tmp_path):
    script(
        """
        import cloudpickle
        from pipeinstr import benchmark
        @benchmark.timeit
        class Predictor:
            @benchmark.timeit_with_options(items=lambda self, x: x)
            def steps(self, x):
                with benchmark.span("inside"):
                    yield x + 1
            def __call__(self, x):
                return list(self.steps(x))
        Predictor()(1)
        open("predictor.pickle", "wb").write(cloudpickle.dumps(Predictor()))
        """,
        INFER_BENCHMARK=1,
    )
    load = "import pickle; print(pickle.load(open('predictor.pickle', 'rb'))(2))"
    timed, untimed = (run_python("-c", load, cwd=tmp_path, INFER_BENCHMARK=flag) for flag in (1, 0))
    assert timed.stdout == untimed.stdout == "[3]\n"
    assert "Predictor.steps > inside" in timed.stderr
    assert untimed.stderr == ""
    for pure in (0, 1):
        assert run_python("-c", load, cwd=tmp_path, INFER_BENCHMARK=1, PIPEINSTR_PURE_PYTHON=pure).stdout == "[3]\n"


def test_static_and_class_methods_in_either_order(bm):
    class Tools:
        a = staticmethod(bm.named("a")(lambda x: x))
        b = bm.named("b")(staticmethod(lambda x: x))
        c = classmethod(bm.named("c")(lambda cls: cls))
        d = bm.named("d")(classmethod(lambda cls: cls))

    for owner in (Tools, Tools()):
        assert (owner.a(1), owner.b(2), owner.c(), owner.d()) == (1, 2, Tools, Tools)
    assert bm.paths("calls") == dict.fromkeys("abcd", 2)


def test_time_methods(bm):
    @bm.time_methods(exclude=["skipped"])
    class Tools:
        helper = Scaler()

        class Nested:
            def __call__(self): ...

        def method(self): ...
        def skipped(self): ...
        def _private(self): ...
        @staticmethod
        def static(): ...
        @classmethod
        def of_class(cls): ...
        @bm.named("renamed")
        def already(self): ...

        @property
        def size(self):
            return 3

        @functools.lru_cache  # noqa: B019
        def remembered(self, ms):
            bm.work(ms)

    tools = Tools()
    for name in ("method", "skipped", "_private", "static", "of_class", "already"):
        getattr(tools, name)()
    tools.Nested()()
    assert (tools.size, tools.helper(1)) == (3, 2)
    tools.remembered(5)
    tools.remembered(5)
    tools.remembered.cache_clear()
    tools.remembered(5)
    totals = {path.rpartition(".")[2]: total for path, total in bm.paths("total_ms").items()}
    assert totals == {"method": 0, "static": 0, "of_class": 0, "renamed": 0, "remembered": 10}


def test_one_decorator_used_twice(bm):
    decorate = bm.timeit_with_options(stage="inference")
    decorate(plain)(1)
    list(decorate(generator)(1))
    assert list(bm.paths()) == ["plain", "generator"]


def test_double_decoration_is_one_record(bm):
    def passes_through(function):
        return functools.wraps(function)(lambda *args: function(*args))

    bm.timeit(bm.timeit_with_options(stage="inference")(plain))(1)
    list(bm.timeit(passes_through(bm.timeit(generator)))(1))
    assert bm.paths("calls", "stage") == {"plain": (1, "inference"), "generator": (1, "postprocessing")}


def test_a_decorated_subclass_gives_one_record(bm):
    @bm.named("Base")
    class Base:
        def __call__(self): ...

    @bm.named("Derived")
    class Derived(Base):
        pass

    Derived()()
    Base()()
    assert bm.paths("calls") == {"Derived": 1, "Base": 1}


def test_a_callable_object_keeps_its_attributes(bm):
    scaler = Scaler()
    timed = bm.timeit(scaler)
    timed.factor = 5
    assert (timed(2), scaler.factor, isinstance(timed, Scaler)) == (10, 5, True)
    assert inspect.signature(timed) == inspect.signature(scaler)
    assert list(bm.paths()) == ["Scaler"]


@pytest.mark.parametrize("target", [3, "text", None, property(len), type("NoCall", (), {})])
def test_what_cannot_be_timed(bm, target):
    with pytest.raises(TypeError, match="timeit"):
        bm.timeit(target)


def test_misuse_names_its_cause(bm):
    with pytest.raises(ValueError, match="stage must be one of preprocessing"):
        bm.timeit_with_options(stage="infer")
    with pytest.raises(TypeError, match="must be called"):
        bm.timeit_with_options(plain)
    with pytest.raises(ValueError, match="not negative"):
        bm.span("block", items=-1)


def test_type_checkers_see_the_signature(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(
        "from pipeinstr import benchmark\n"
        "@benchmark.timeit\n"
        "def f(x: int) -> str: return ''\n"
        "@benchmark.time_methods(exclude=['a'])\n"
        "@benchmark.timeit_with_options(stage='inference')\n"
        "class C:\n"
        "    def __call__(self) -> bytes: return b''\n"
        "reveal_type(f)\n"
        "reveal_type(C()())\n"
    )
    seen = run_python("-m", "mypy", tmp_path / "user.py", cwd=ROOT).stdout.replace("builtins.", "")
    assert '"def (x: int) -> str"' in seen
    assert '"bytes"' in seen


def test_a_callable_object_gains_no_protocols(bm):
    @dataclasses.dataclass
    class Threshold:
        """Documented."""

        level: int = 1

        def __call__(self): ...

    original = Threshold()
    timed = bm.timeit(original)
    for look in (inspect.isroutine, dataclasses.asdict, vars, repr, inspect.getdoc):
        assert look(timed) == look(original)
    assert not isinstance(timed, abc.Iterable | abc.Sized | contextlib.AbstractContextManager)
    assert timed == original


def test_timing_an_inherited_call_keeps_the_method_order(bm):
    class Mixin(Scaler):
        def __call__(self, x):
            return "mixin"

    class Both(bm.timeit(type("Timed", (Scaler,), {})), Mixin):
        pass

    assert Both()(1) == "mixin"
    assert bm.paths("calls") == {"Timed": 1}


def test_a_static_call(bm):
    cls = bm.timeit(type("Static", (), {"__call__": staticmethod(lambda x: x)}))
    assert cls()(3) == cls.__call__(3) == 3
    assert bm.paths("calls") == {"Static": 2}


def test_getfullargspec(bm):
    assert inspect.getfullargspec(bm.timeit(async_generator)) == inspect.getfullargspec(async_generator)


def test_a_wrapper_of_a_timed_bound_method_has_no_self(bm):
    """Keras wraps each layer's `build` so, and reads its parameters."""

    class Layer:
        @bm.timeit
        def build(self, input_shape):
            pass

    wrapper = functools.wraps(Layer().build)(lambda *args: None)
    assert str(inspect.signature(wrapper)) == "(input_shape)"
