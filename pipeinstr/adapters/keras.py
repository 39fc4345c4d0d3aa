"""Keras 3: the outermost call of a model is inference, unless it is being built, traced or trained."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from types import MethodType, ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import batch_of
from pipeinstr.adapters.jax_arrays import is_jax_tracing, waits
from pipeinstr.adapters.loading import load_unless_training
from pipeinstr.adapters.nested_models import naming_instances, networks, run_without_rows, training
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import Timing, timed_when_needed
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function
from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.recorder import Recorder

_MODEL = "keras.src.models.model:Model"
_LAYER = "keras.src.layers.layer:Layer.__call__"
_COMMON = "keras.src.backend.common"
_LAYERS_OF_NO_NETWORK = ("keras.src.layers.preprocessing", "keras.src.layers.core.input_layer")
_is_network_by_id: dict[int, bool] = {}


def _describe(model: Any) -> str:
    """The class, unless that is one which all models share and this one was given a name."""
    kind = type(model).__name__
    is_shared_class = kind in ("Functional", "Sequential")
    if is_shared_class and not model.name.startswith(kind.lower()):
        return str(model.name)
    return kind


_row_name = naming_instances(_describe)


def _is_network(model: Any) -> bool:
    """A model of preprocessing layers alone goes by its position."""
    if id(model) not in _is_network_by_id:
        modules = [type(layer).__module__ for layer in model.layers]
        weakref.finalize(model, _is_network_by_id.pop, id(model), None).atexit = False
        _is_network_by_id[id(model)] = not modules or not all(m.startswith(_LAYERS_OF_NO_NETWORK) for m in modules)
    return _is_network_by_id[id(model)]


def _is_traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if sys.modules[f"{_COMMON}.symbolic_scope"].in_symbolic_scope():
        return True
    if sys.modules[f"{_COMMON}.keras_tensor"].any_symbolic_tensors(args[1:], kwargs):
        return True
    if _backend() == "tensorflow":
        return not sys.modules["tensorflow"].executing_eagerly()
    return is_jax_tracing()


def _backend() -> str:
    return str(sys.modules["keras.src.backend.config"].backend())


def _batch_size(_: Any, /, *args: Any, **kwargs: Any) -> int:
    """0 for a dataset or a generator."""
    inputs = args[0] if args else kwargs.get("x", kwargs.get("inputs"))
    shape = getattr(inputs, "shape", None)
    size = batch_of(inputs) if shape is None else next(iter(shape), 0)
    return size if isinstance(size, int) else 0


def _note_work_on_a_gpu(recorder: Recorder, _: object, result: Any, /, *__: Any, **___: Any) -> None:
    """TensorFlow has no events, and can only wait for all devices at once, which would hold up every thread."""
    if "GPU" in str(getattr(result, "device", "")):
        recorder.note(
            "TensorFlow's work on a GPU is not waited for, so a part of the model's time shows where its result is "
            "first read. Call predict_on_batch, or time a function that also reads the result."
        )


def _prediction(method: str) -> Patch:
    target = f"{_MODEL}.{method}"

    def name(model: Any, /, *_: Any, **__: Any) -> str:
        return _row_name(model, method)

    def wrap(function: Function, placement: Placement) -> Any:
        recorder = placement.recorder
        # The other methods give numpy arrays, and so have waited.
        is_lazy = method == "__call__" and _backend() == "jax"
        extras = waits(recorder) if is_lazy else {}
        if method == "__call__" and _backend() == "tensorflow":
            extras = {"after": partial(_note_work_on_a_gpu, recorder)}
        timing = partial(Timing, target, name=name, items=_batch_size, unless_staged=True, **extras)
        as_network = timed_when_needed(recorder, timing(stage=INFERENCE), function, method)
        by_position = timed_when_needed(recorder, timing(), function, method)

        def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
            if networks.is_inside() or not args:
                return None
            if kwargs.get("training") is True or _is_traced(args, kwargs):
                return partial(run_without_rows, function)
            if _is_network(args[0]):
                return partial(networks.run, as_network())
            return partial(run_without_rows, by_position())  # or torch's adapter would take it for a network

        wrapper = choosing(function, placement, choose)
        if method == "__call__" and _backend() == "tensorflow":
            return _TimedOnInstances(function, wrapper)
        return wrapper

    return Patch(target, wrap)


class _TimedOnInstances:
    """`tf.function(model)` rewrites the source of the class's `__call__`, so the class must give Keras's own."""

    def __init__(self, function: Function, wrapper: Function) -> None:
        of_layers = sys.modules["keras.src.layers.layer"].Layer.__call__
        self._original = of_layers if getattr(function, "__wrapped__", None) is of_layers else function
        self._wrapper = wrapper

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._original if instance is None else MethodType(self._wrapper, instance)


def _hidden_while_traced(function: Function, placement: Placement) -> Function:
    """On the torch backend each layer is a module, so building a model would give every one a row."""
    untimed = partial(run_without_rows, function)

    def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
        return untimed if not networks.is_inside() and _is_traced(args, kwargs) else None

    return choosing(function, placement, choose) if _backend() == "torch" else function


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        Patch(_LAYER, _hidden_while_traced),
        *(_prediction(method) for method in ("__call__", "predict", "predict_on_batch")),
        *(training(f"{_MODEL}.{method}") for method in ("fit", "evaluate", "train_on_batch", "test_on_batch")),
        load_unless_training("keras.src.saving.saving_api:load_model", "keras.load_model"),
        load_unless_training(f"{_MODEL}.load_weights", "keras.load_weights"),
    ]
