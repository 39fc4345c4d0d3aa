"""urllib.request: each call, by method and host."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.bodies import follow_socket
from pipeinstr.adapters.http.clients import Client, remote_call
from pipeinstr.adapters.http.request_names import Description, describe_request
from pipeinstr.hooks.patch import Patches
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    def describe(_: Any, /, fullurl: Any = None, data: Any = None, *__: Any, **___: Any) -> Description | None:
        if isinstance(fullurl, str):
            return describe_request("GET" if data is None else "POST", fullurl)
        if not isinstance(fullurl, package.Request):
            return None
        method = fullurl.get_method() if data is None else getattr(fullurl, "method", "POST")
        return describe_request(method, fullurl.full_url)

    return [remote_call("urllib.request:OpenerDirector.open", Client(describe, follow_socket))]
