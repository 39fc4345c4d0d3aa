"""httpx, and httpx2 which has the same interface: each call, plain or async, by method and host."""

from __future__ import annotations

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.bodies import follow_httpx_body
from pipeinstr.adapters.http.clients import Client, remote_wrapper
from pipeinstr.adapters.http.request_names import Description, describe_request
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.wrappers import Function
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    name = package.__name__
    plain = Patch(f"{name}:Client.send", partial(_timed_send, is_async=False), in_subclasses=False)
    awaited = Patch(f"{name}:AsyncClient.send", partial(_timed_send, is_async=True), in_subclasses=False)
    return [(plain, awaited)]


def _timed_send(send: Function, placement: Placement, *, is_async: bool) -> Any:
    if hasattr(send, "_pipeinstr_sends"):  # one package may be an alias of the other
        return send
    wrapper: Any = remote_wrapper(send, placement, Client(_describe, follow_httpx_body), is_async)
    wrapper._pipeinstr_sends = True
    # The openai client reads and retries in another way if it finds `send` wrapped.
    if not hasattr(send, "__wrapped__"):
        wrapper.__signature__ = inspect.signature(send)
        del wrapper.__wrapped__
    return wrapper


def _describe(_: Any, /, request: Any = None, *__: Any, **___: Any) -> Description | None:
    return describe_request(getattr(request, "method", None), str(getattr(request, "url", "")))
