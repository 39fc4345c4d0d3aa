"""The openai client: its calls of a model, with their token counts and when each streamed token came."""

from __future__ import annotations

import json
import re
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.bodies import follow_httpx_body
from pipeinstr.adapters.http.clients import Client, remote_call
from pipeinstr.adapters.http.model_events import count_tokens, field, look_at_event
from pipeinstr.adapters.http.remote_calls import Look, RemoteCall, TimedAsyncPieces, TimedPieces
from pipeinstr.adapters.http.request_names import Description
from pipeinstr.hooks.installed import has_module
from pipeinstr.hooks.patch import Patch, Patches
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.model_call import ModelCall
from pipeinstr.record.recorder import Recorder

# As the program spells each: its module in openai.resources, its class, the argument that may hold a batch, and its
# operation.
_RESOURCES = {
    "chat.completions": ("chat.completions", "Completions", None, "chat"),
    "responses": ("responses", "Responses", None, "chat"),
    "completions": ("completions", "Completions", "prompt", "text_completion"),
    "embeddings": ("embeddings", "Embeddings", "input", "embeddings"),
}
_MODEL_NAME = re.compile(r"[\w./:@-]{1,100}")
_MAX_MODELS = 16


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    look = partial(_look_at_result, package)
    resources = list(_RESOURCES)
    if not has_module("openai.resources.responses"):  # which came in 1.66
        resources.remove("responses")
    return [_resource_patches(recorder, resource, look) for resource in resources]


def _resource_patches(recorder: Recorder, resource: str, look: Look) -> tuple[Patch, ...]:
    """The module is lazy, so an optional patch sees a class only once `create` has asked for it."""
    module, class_name, batch, operation = _RESOURCES[resource]
    patches = []
    for method in ("create", "parse"):
        client = Client(_Describer(recorder, f"{resource}.{method}", batch, operation).describe, look)
        for cls, is_async in ((class_name, False), (f"Async{class_name}", True)):
            target = f"openai.resources.{module}:{cls}.{method}"
            patches.append(remote_call(target, client, is_async=is_async, is_optional=method == "parse"))
    return tuple(patches)


def _look_at_result(openai: Any, call: RemoteCall, result: Any) -> None:
    if isinstance(result, openai.Stream | openai.AsyncStream):
        # Every way of reading the stream draws on this, so the program can keep the stream itself.
        kind = TimedPieces if isinstance(result, openai.Stream) else TimedAsyncPieces
        result._iterator = kind(result._iterator, call, look_at_event)
        call.keep_open()
    elif hasattr(result, "http_response"):
        _look_at_raw_response(call, result.http_response)
    else:
        count_tokens(call, field(result, "usage"))


class _Describer:
    """Describes the calls of one method. Those of its first model keep its name, and the others add their model's."""

    def __init__(self, recorder: Recorder, method: str, batch: str | None, operation: str) -> None:
        self._recorder, self._method, self._batch, self._operation = recorder, method, batch, operation
        self._models: list[str] = []

    def describe(self, /, *_: Any, **kwargs: Any) -> Description:
        inputs = self._batch and kwargs.get(self._batch)
        # Numbers are one input's tokens.
        items = len(inputs) if isinstance(inputs, list | tuple) and inputs and not isinstance(inputs[0], int) else 1
        model = kwargs.get("model")
        model = model if type(model) is str and _MODEL_NAME.fullmatch(model) else None
        return Description(self._name(model), items, INFERENCE, ModelCall("openai", self._operation, model))

    def _name(self, model: str | None) -> str:
        if model is None:
            return self._method
        if model not in self._models:
            if len(self._models) >= _MAX_MODELS:
                return f"{self._method} (other models)"
            self._models.append(model)
        first = self._models[0]
        if model == first:
            return self._method
        self._recorder.note(f"{self._method} with no model after it is the model {first}.")
        return f"{self._method} ({model})"


def _look_at_raw_response(call: RemoteCall, response: Any) -> None:
    """For `with_raw_response` and `with_streaming_response`, which leave the parsing to the program."""
    if not response.is_closed:
        follow_httpx_body(call, response)
        return
    body = response.content
    at = body.rfind(b'"usage"')  # parsing all of a batch of embeddings would take long
    if at < 0:
        return
    _, _, after_key = body[at : at + 4096].partition(b":")
    try:
        usage, _ = json.JSONDecoder().raw_decode(after_key.decode("latin-1").lstrip())
    except ValueError:
        return
    count_tokens(call, usage)
