"""OpenVINO: a row for each model, whichever of its requests runs it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from pipeinstr.adapters.batch_sizes import batch_of, first_argument
from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.adapters.nested_models import networks
from pipeinstr.adapters.predictions import prediction
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed_load
from pipeinstr.record.recorder import Recorder

_LOADS = ("read_model", "compile_model", "import_model")
_names = ModelNames()
_name_by_request: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        # Calling a compiled model, or its `infer_new_request`, comes here too.
        prediction("openvino:InferRequest.infer", family=networks, name=_name, items=_batch),
        *(
            timed_load(f"openvino:Core.{load}", f"openvino.{load}", names_its_source=_is_given_a_file)
            for load in _LOADS
        ),
    ]


def _name(request: Any, /, *_: Any, **__: Any) -> str:
    """A program may make a request for each thread or each call, so models are told apart by their ports."""
    name = _name_by_request.get(request)
    if name is None:
        ports = (*request.model_inputs, *request.model_outputs)
        source = tuple((frozenset(port.get_names()), str(port.get_partial_shape())) for port in ports)
        name = _name_by_request[request] = _names.by_source("OpenVINO model", source).text()
    return name


def _batch(request: Any, /, *args: Any, **kwargs: Any) -> int:
    with ignoring(Exception):  # OpenVINO will say what is wrong with the inputs
        inputs = first_argument(args, kwargs, "inputs")
        if inputs is None:  # they were set on the request beforehand
            inputs = request.input_tensors
        elif isinstance(inputs, Mapping):
            inputs = list(inputs.values())
        elif not isinstance(inputs, list | tuple):
            inputs = [inputs]
        # A Tensor's shape is no tuple.
        return batch_of([SimpleNamespace(shape=tuple(getattr(value, "shape", ()))) for value in inputs[:16]]) or 1
    return 1


def _is_given_a_file(_: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Otherwise the device's name is all that could be seen of the model, and every model would look the same."""
    return isinstance(first_argument(args, kwargs, "model"), str | bytes | os.PathLike)
