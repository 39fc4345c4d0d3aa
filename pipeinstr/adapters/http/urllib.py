"""urllib.request: each call, by method and host."""

from __future__ import annotations

from typing import Any

from pipeinstr.adapters.http.bodies import follow_socket
from pipeinstr.adapters.http.remote_calls import time_method
from pipeinstr.adapters.http.request_names import describe_request
from pipeinstr.record.recorder import Recorder


def install(recorder: Recorder, module: Any) -> None:
    def describe(_: Any, /, fullurl: Any = None, data: Any = None, *__: Any, **___: Any) -> tuple[str, int] | None:
        if isinstance(fullurl, str):
            return describe_request("GET" if data is None else "POST", fullurl)
        if not isinstance(fullurl, module.Request):
            return None
        method = fullurl.get_method() if data is None else getattr(fullurl, "method", "POST")
        return describe_request(method, fullurl.full_url)

    time_method(recorder, module.OpenerDirector, "open", describe, follow_socket)
