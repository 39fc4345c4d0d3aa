"""requests 2: each call, by method and host."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.bodies import follow_socket
from pipeinstr.adapters.http.clients import Client, remote_call
from pipeinstr.adapters.http.remote_calls import RemoteCall
from pipeinstr.adapters.http.request_names import Description, describe_request
from pipeinstr.hooks.patch import Patches
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    # `request` holds the preparation too, which can take longer than a nearby server does.
    request = remote_call("requests:Session.request", Client(_describe_request, _follow_body))
    send = remote_call("requests:Session.send", Client(_describe_send, _follow_body))
    return [(request, send)]


def _describe_request(_: Any, /, method: Any = None, url: Any = "", *__: Any, **___: Any) -> Description | None:
    return describe_request(_as_text(method), _as_text(url))


def _describe_send(_: Any, /, request: Any = None, *__: Any, **___: Any) -> Description | None:
    return describe_request(getattr(request, "method", None), _as_text(getattr(request, "url", "")))


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _follow_body(call: RemoteCall, response: Any) -> None:
    follow_socket(call, getattr(getattr(response, "raw", None), "_fp", None))
