"""The openai client: its calls of a model, with their token counts and when each streamed token came."""

from __future__ import annotations

import json
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.bodies import follow_httpx_body
from pipeinstr.adapters.http.remote_calls import Look, RemoteCall, TimedAsyncPieces, TimedPieces, remote_call
from pipeinstr.hooks.installed import has_module
from pipeinstr.hooks.patch import Patch, Patches
from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.recorder import Recorder

# As the program spells each: its module in openai.resources, its class, and the argument that may hold a batch.
_RESOURCES = {
    "chat.completions": ("chat.completions", "Completions", None),
    "responses": ("responses", "Responses", None),
    "completions": ("completions", "Completions", "prompt"),
    "embeddings": ("embeddings", "Embeddings", "input"),
}
_COUNTERS = {"prompt tokens": ("prompt_tokens", "input_tokens"), "new tokens": ("completion_tokens", "output_tokens")}
_OUTPUT_FIELDS = ("content", "tool_calls", "function_call", "refusal", "reasoning", "reasoning_content", "audio")


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    look = partial(_look_at_result, package)
    resources = list(_RESOURCES)
    if not has_module("openai.resources.responses"):  # which came in 1.66
        resources.remove("responses")
    return [_resource_patches(resource, look) for resource in resources]


def _resource_patches(resource: str, look: Look) -> tuple[Patch, ...]:
    """The module is lazy, so an optional patch sees a class only once `create` has asked for it."""
    module, class_name, batch = _RESOURCES[resource]
    patches = []
    for cls, is_async in ((class_name, False), (f"Async{class_name}", True)):
        for method in ("create", "parse"):
            target = f"openai.resources.{module}:{cls}.{method}"
            describe = partial(_describe, f"{resource}.{method}", batch)
            is_optional = method == "parse"
            patch = remote_call(target, describe, look, stage=INFERENCE, is_async=is_async, is_optional=is_optional)
            patches.append(patch)
    return tuple(patches)


def _look_at_result(openai: Any, call: RemoteCall, result: Any) -> None:
    if isinstance(result, openai.Stream | openai.AsyncStream):
        # Every way of reading the stream draws on this, so the program can keep the stream itself.
        kind = TimedPieces if isinstance(result, openai.Stream) else TimedAsyncPieces
        result._iterator = kind(result._iterator, call, _look_at_chunk)
        call.keep_open()
    elif hasattr(result, "http_response"):
        _look_at_raw_response(call, result.http_response)
    else:
        _count_tokens(call, _field(result, "usage"))


def _describe(name: str, batch: str | None, /, *_: Any, **kwargs: Any) -> tuple[str, int]:
    inputs = batch and kwargs.get(batch)
    if isinstance(inputs, list | tuple) and inputs and not isinstance(inputs[0], int):  # numbers are one input's tokens
        return name, len(inputs)
    return name, 1


def _look_at_chunk(call: RemoteCall, chunk: Any) -> None:
    if _has_output(chunk):
        call.mark_token()
    _count_tokens(call, _field(chunk, "usage") or _field(_field(chunk, "response"), "usage"))


def _has_output(chunk: Any) -> bool:
    """A stream opens with a role or a status, which a server may send before its model has begun."""
    choices = _field(chunk, "choices")
    if not isinstance(choices, list):
        return str(_field(chunk, "type")).endswith(".delta")
    return any(map(_choice_has_output, choices))


def _choice_has_output(choice: Any) -> bool:
    delta = _field(choice, "delta")
    if delta:
        return any(_field(delta, name) for name in _OUTPUT_FIELDS)
    return bool(_field(choice, "text"))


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
    _count_tokens(call, usage)


def _count_tokens(call: RemoteCall, usage: Any) -> None:
    if not usage:
        return
    for counter, fields in _COUNTERS.items():
        for field in fields:
            if isinstance(total := _field(usage, field), int):
                call.count_up_to(counter, total)


def _field(value: Any, name: str) -> Any:
    """The client does not check replies, so a server that is only nearly compatible may give anything."""
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)
