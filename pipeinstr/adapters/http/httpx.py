"""httpx, and httpx2 which has the same interface: each call, plain or async, by method and host."""

from __future__ import annotations

import inspect
from typing import Any

from pipeinstr.adapters.http.bodies import follow_httpx_body
from pipeinstr.adapters.http.remote_calls import time_method
from pipeinstr.adapters.http.request_names import describe_request
from pipeinstr.record.recorder import Recorder


def install(recorder: Recorder, httpx: Any) -> None:
    for client in (httpx.Client, httpx.AsyncClient):
        if not hasattr(client.send, "_pipeinstr_sends"):  # one package may be an alias of the other
            _time_send(recorder, client)


def _time_send(recorder: Recorder, client: Any) -> None:
    original = client.send
    time_method(recorder, client, "send", _describe, follow_httpx_body)
    client.send._pipeinstr_sends = True
    # The openai client reads and retries in another way if it finds `send` wrapped.
    if not hasattr(original, "__wrapped__"):
        client.send.__signature__ = inspect.signature(original)
        del client.send.__wrapped__


def _describe(_: Any, /, request: Any = None, *__: Any, **___: Any) -> tuple[str, int] | None:
    return describe_request(getattr(request, "method", None), str(getattr(request, "url", "")))
