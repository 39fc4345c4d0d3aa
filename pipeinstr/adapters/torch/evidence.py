"""Looks at how torch is used: at a few of each model's calls, for backward passes, and for repeated compiling.

It reads only what is on the host, and keeps no tensor.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pipeinstr.adapters.denormals import ENOUGH_PER_MILLION, in_torch_module, is_flushing
from pipeinstr.adapters.sequences import SequenceWatcher, tokens_in
from pipeinstr.adapters.torch.weights import Weights, gpu_evidence, weights_of
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.evidence import (
    Backward,
    Denormals,
    Gradients,
    GrowingSequence,
    Recompiles,
    RecompilingTime,
    SlowDtype,
    Threads,
    TrainingMode,
)
from pipeinstr.record.recorder import Recorder

_CALLS_LOOKED_AT = 4
_SETTLED_AFTER_CALLS = 2  # torch.compile may need one more try, to find that a size varies
_CACHES = ("past_key_values", "cache", "kv_cache", "cache_params")
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    # `backward` and `grad` both go through this function. Without it we would not see a backward pass, so we must not
    # say that there is none.
    backward = Patch(
        "torch.autograd:_engine_run_backward",
        _noticing_backward,
        in_aliases=False,
        is_optional=True,
        if_missing=lambda: recorder.observe(Backward()),
    )
    # On an older torch, recompiling goes unseen.
    compiling = Patch("torch._dynamo:callback_handler.clear", _watching_compiles, in_aliases=False, is_optional=True)
    return [backward, compiling]


@dataclass(slots=True)
class _Model:
    calls: int = 0  # since the program last made a call from a new place
    places_seen: int = -1
    weights: Weights = field(default_factory=Weights)
    mistakes: set[Gradients | TrainingMode] = field(default_factory=set)  # all that were ever seen
    denormals: int | None = None  # in a million weights
    parameters: tuple[str, ...] | None = None  # the names of those of `forward`
    sequence: SequenceWatcher = field(default_factory=SequenceWatcher)


class ModelCalls:
    def __init__(self, recorder: Recorder, torch: Any) -> None:
        self._recorder, self._torch = recorder, torch
        self._models: dict[int, _Model] = {}  # by module
        recorder.forgetters.append(self._models.clear)

    def look(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """Call this after each outermost call of a module."""
        if self._recorder.paused:
            return
        model = self._models.get(id(module)) or self._new_model(module)
        if model.places_seen != self._recorder.outermost_paths_made:  # another loop may use it in another way
            model.places_seen, model.calls = self._recorder.outermost_paths_made, 0
        model.calls += 1
        # A warm-up is often run in another way than the work, so look again each time that the calls have doubled.
        if model.calls <= _CALLS_LOOKED_AT or model.calls.bit_count() == 1:
            with ignoring(Exception):  # a module may give any of these names its own meaning
                module = getattr(module, "_orig_mod", module)
                self._recorder.as_own_time(self._look, model, module, (args, kwargs), result)
                self._recorder.as_own_time(self._look_at_values, model, module, args, kwargs)

    def _new_model(self, module: Any) -> _Model:
        with ignoring(Exception):
            weakref.finalize(module, self._models.pop, id(module), None).atexit = False
        return self._models.setdefault(id(module), _Model())

    def _look(self, model: _Model, module: Any, given: Any, result: Any) -> None:
        observe, name = self._recorder.observe, getattr(module, "original_name", type(module).__name__)
        mistakes: set[Gradients | TrainingMode] = set()
        results = list(_tensors_in(result, self._torch.Tensor))
        if any(tensor.grad_fn is not None for tensor in results):
            mistakes.add(Gradients(name))
        if model.calls == 1 or module.training or model.mistakes:
            kinds = (_random_in_training(layer) for layer in module.modules() if layer.training)
            if kind := next(filter(None, kinds), ""):
                mistakes.add(TrainingMode(name, kind))
        model.mistakes |= mistakes
        for mistake in model.mistakes:
            observe(replace(mistake, is_gone=mistake not in mistakes))
        if model.calls == 1:  # it may have been converted or moved since it was last used
            model.weights = weights_of(module, [*_tensors_in(given, self._torch.Tensor), *results])
        if _is_slow_on_this_cpu(model.weights.cpu_dtype):
            observe(SlowDtype(name, model.weights.cpu_dtype))
        if model.weights.cpu_dtype:
            observe(Threads("torch", self._torch.get_num_threads()))
        if on_gpu_use := gpu_evidence(self._torch, module, name, model.weights, results):
            observe(on_gpu_use)

    def _look_at_values(self, model: _Model, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """This runs operators, which a mode of the program's would count, trace or fake."""
        torch = self._torch
        if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
            return
        observe, name = self._recorder.observe, getattr(module, "original_name", type(module).__name__)
        with torch._C.DisableTorchFunction():
            if model.weights.cpu_dtype == "float32" and not is_flushing():
                # They may have been set to zero since a warm-up.
                if model.denormals is None or (model.calls == 1 and model.denormals):
                    model.denormals = in_torch_module(module, torch)
                if model.denormals >= ENOUGH_PER_MILLION:
                    observe(Denormals(name, "torch", model.denormals))
            if model.parameters is None:
                model.parameters = _parameters_of(module)
            names = [*model.parameters, *map(str, range(len(args)))]
            inputs = dict(zip(names, args, strict=False)) | kwargs
            if tokens := tokens_in(name, inputs):
                observe(tokens)
            if model.calls <= _CALLS_LOOKED_AT and model.sequence.has_grown(inputs):
                observe(GrowingSequence(name, next((one for one in model.parameters if one in _CACHES), "")))


def _parameters_of(module: Any) -> tuple[str, ...]:
    with ignoring(Exception):  # a scripted module has no signature
        parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
        return tuple(one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD)
    return ()


def _is_slow_on_this_cpu(dtype: str) -> bool:
    return dtype in ("float16", "float64") or (dtype == "bfloat16" and not _cpu_has_bfloat16())


def _random_in_training(layer: Any) -> str:
    """What kind of layer it is, if training mode changes its results."""
    kinds = " ".join(cls.__name__ for cls in type(layer).__mro__) + getattr(layer, "original_name", "")
    if "BatchNorm" in kinds and "Frozen" not in kinds and getattr(layer, "track_running_stats", True):
        return "batch norm"
    rate = getattr(layer, "p" if "Dropout" in kinds else "dropout", 0)
    is_one_layer_rnn = getattr(layer, "num_layers", 0) == 1 and "RNNBase" in kinds
    return "dropout" if isinstance(rate, float) and rate > 0 and not is_one_layer_rnn else ""


def _tensors_in(value: Any, tensor: type, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, tensor):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        for element in list(value.values() if isinstance(value, Mapping) else value[:16]):
            yield from _tensors_in(element, tensor, depth - 1)


@cache
def _cpu_has_bfloat16() -> bool:
    """True where we cannot tell, so as to raise no false alarm."""
    with ignoring(OSError):
        return not _BFLOAT16_FLAGS.isdisjoint(Path("/proc/cpuinfo").read_text("latin-1").split())
    return True


def _noticing_backward(original: Function, placement: Placement) -> Function:
    """After its first call, torch has its own function back."""
    autograd, observe, backward = placement.owner, placement.recorder.observe, Backward()

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        if autograd._engine_run_backward is watching:
            autograd._engine_run_backward = original
        observe(backward)
        return original(*args, **kwargs)

    watching = disguise(run_backward, original)
    return watching


def _is_graph_recording(details: tuple[object, ...]) -> bool:
    """`reduce-overhead` calls back as it records a CUDA graph, which compiles nothing. Older versions pass nothing."""
    trigger = getattr(details[0], "callback_trigger", None) if details else None
    return getattr(trigger, "name", "") == "CUDAGRAPH_RECORDING"


def _watching_compiles(clear: Function, placement: Placement) -> Function:
    """Registers our callbacks with dynamo: now, and after each `clear`, which torch.compiler.reset() calls."""
    recorder, dynamo = placement.recorder, sys.modules["torch._dynamo"]
    started: int | None = None  # unless the latest compiling was one of a model's first

    def on_start(*details: object) -> None:
        nonlocal started
        span = recorder.current_span()
        is_late = span is not None and (span.root or span).path.word("calls") >= _SETTLED_AFTER_CALLS
        started = recorder.clock() if is_late and not _is_graph_recording(details) else None

    def on_end(*_: object) -> None:
        if started is not None:
            recorder.observe(Recompiles())
            recorder.observe(RecompilingTime(max(recorder.clock() - started, 0)))

    def register() -> None:
        dynamo.on_compile_start(on_start)
        dynamo.on_compile_end(on_end)

    def clear_all_but_ours() -> None:
        clear()
        register()

    register()
    return clear_all_but_ours
