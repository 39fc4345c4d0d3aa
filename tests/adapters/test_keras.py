"""Keras 3, on JAX and on torch. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="run by `make test-libraries`")


@pytest.fixture
def keras_on(auto, tmp_path):
    def run(backend, program, **options):
        start = """
            import keras, numpy as np
            keras.utils.set_random_seed(0)
            x = np.ones((6, 4), "float32")
            inner = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
            """
        return auto(start, program, KERAS_BACKEND=backend, KERAS_HOME=tmp_path, JAX_PLATFORMS="cpu", **options)

    return run


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_one_row_for_the_outermost_model_and_none_for_training(keras_on, backend):
    program = """
        inputs = keras.Input((4,))
        model = keras.Model(inputs, inner(inputs), name="ranker")
        keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dense(2)])
        model.compile("sgd", "mse")
        peek = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.predict(x, verbose=0))
        model.fit(x, x[:, :2], verbose=0, callbacks=[peek])
        model.evaluate(x, x[:, :2], verbose=0), model.train_on_batch(x, x[:, :2]), model(x, training=True)
        model.save("model.keras")
        model = keras.models.load_model("model.keras")
        scale = keras.Sequential([keras.Input((4,)), keras.layers.Rescaling(2)], name="scale")
        for _ in range(2):
            print(model(scale(x[:3])), model.predict(x, batch_size=2, verbose=0), model.predict_on_batch(x[:4]))
        """
    assert paths_of(keras_on(backend, program), "stage", "calls", "items", loading=True) == {
        "keras.load_model": (None, 1, 0),
        "scale": ("preprocessing", 2, 6),
        "ranker": ("inference", 2, 6),
        "ranker.predict": ("inference", 2, 12),
        "ranker.predict_on_batch": ("inference", 2, 8),
    }


def test_on_jax_a_call_is_waited_for_unless_it_is_traced(keras_on):
    program = """
        import jax
        class Own(keras.Model):
            def call(self, x): return inner(x)
        model, traced = Own(), jax.vmap(lambda row: inner(row[None]))(x)
        type(traced).block_until_ready = lambda _: work(1)
        print(traced, model(x))
        """
    assert paths_of(keras_on("jax", program, fake_time=True), "calls", "total_ms") == {"Own": (1, 1)}
