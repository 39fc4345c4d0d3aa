"""urllib3, which requests and botocore build on: each call, by method and host."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.bodies import follow_socket
from pipeinstr.adapters.http.clients import Client, remote_call
from pipeinstr.adapters.http.remote_calls import RemoteCall
from pipeinstr.adapters.http.request_names import Description, describe_request
from pipeinstr.hooks.patch import Patches
from pipeinstr.record.recorder import Recorder

_POOL = "urllib3.connectionpool:HTTPConnectionPool"


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        remote_call("urllib3.poolmanager:PoolManager.urlopen", Client(_describe, _follow_body)),  # with its redirects
        remote_call(f"{_POOL}.urlopen", Client(_describe, _follow_body)),
        # One try. It has no row of its own, and tells the call that it is part of its status.
        remote_call(f"{_POOL}._make_request", Client(lambda *_, **__: None), is_optional=True),
    ]


def _describe(pool: Any, /, method: Any = None, url: Any = "", *_: Any, **__: Any) -> Description | None:
    if not isinstance(url, str):
        return None
    if url.startswith("/") and hasattr(pool, "host"):
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        port = f":{pool.port}" if pool.port else ""
        url = f"{pool.scheme}://{host}{port}{url}"
    return describe_request(method, url)


def _follow_body(call: RemoteCall, response: Any) -> None:
    follow_socket(call, getattr(response, "_fp", None))
