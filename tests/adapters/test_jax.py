"""Jitted functions. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="run by `make test-libraries`")

START = """
    import functools, jax, jax.numpy as jnp
    weights, x = {"w": jnp.ones((4, 2))}, jnp.ones((3, 4))
    @jax.jit
    def network(weights, x): return jax.nn.relu(x @ weights["w"])
    """


def test_a_row_for_each_of_the_programs_own_jitted_functions(auto):
    program = """
        @functools.partial(jax.jit, static_argnames="by")
        def preprocess(x, by): return x / by
        @jax.jit
        def train_step(weights): return jax.grad(lambda weights: network(weights, x).sum())(weights)
        train_step(weights)
        for _ in range(2):
            print(jnp.linalg.norm(jax.nn.softmax(network(weights, preprocess(x, by=2)))))
        print(jax.grad(lambda x: network(weights, x).sum())(x), jax.vmap(network, (None, 0))(weights, x))
        print(jax.make_jaxpr(network)(weights, x), jax.jit(lambda: network(weights, x))())
        """
    assert paths_of(auto(START, program, JAX_PLATFORMS="cpu"), "stage", "calls", "items") == {
        "jit(preprocess)": ("preprocessing", 2, 6),
        "jit(network)": ("inference", 2, 6),
        "jit(<lambda>)": ("inference", 1, 0),
    }


def test_a_jitted_function_keeps_its_attributes(auto):
    program = """
        import cloudpickle, copy, inspect, pickle, weakref
        print(network.lower(weights, x).compile()(weights, x), network.trace(weights, x).jaxpr)
        print(network.eval_shape(weights, x), network.clear_cache(), network.__name__, network.__module__)
        print(inspect.signature(network), inspect.isfunction(network.__wrapped__), sorted(vars(network)), dir(network))
        print(isinstance(network, jax.stages.Wrapped), weakref.ref(network)() is network, repr(network)[:30])
        print(copy.deepcopy(network)(weights, x), cloudpickle.loads(cloudpickle.dumps(network))(weights, x))
        print(pickle.loads(pickle.dumps(jax.jit)) is jax.jit, inspect.signature(jax.jit))
        class Model:
            @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
            def double(self, x): return 2 * x
        print(Model().double(x + 1), Model.double.lower(Model(), x).in_tree)
        try:
            network(weights, x.T)
        except TypeError as error:
            print(error)
        """
    report = auto(START, program, JAX_PLATFORMS="cpu")
    assert paths_of(report, "calls", "errors") == {"jit(double)": (1, 0), "jit(network)": (1, 1)}


@pytest.mark.parametrize("mode", ["auto", "sync", "events", "off"])
def test_which_modes_wait(auto, mode):
    """Each wait takes 1 ms. Those for the arguments are no part of the call."""
    program = """
        began = now
        type(x).block_until_ready = lambda _: work(1)
        jax.vmap(network, (None, 0))(weights, x)
        network(weights, x)
        print((now - began) / 1e6)
        """
    options = {"JAX_PLATFORMS": "cpu", "INFER_BENCHMARK_DEVICE_TIMING": mode}
    report = auto(START, program, fake_time=True, compare=False, **options)
    assert (paths_of(report, "total_ms"), float(report.stdout)) == (
        ({"jit(network)": 1}, 3) if mode in ("auto", "sync") else ({"jit(network)": 0}, 0)
    )
    assert any("not waited for" in note for note in report.notes) == (mode in ("events", "off"))
