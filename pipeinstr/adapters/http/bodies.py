"""Makes the wait for a body that is read later a part of its request's call.

This is done at the connection. There it covers every way of reading, and costs nothing for each line or byte.
"""

from __future__ import annotations

from functools import partial
from socket import SocketIO
from typing import Any

from pipeinstr.adapters.http.remote_calls import RemoteCall, TimedAsyncPieces, TimedPieces
from pipeinstr.instrument.proxy import Proxy


def follow_socket(call: RemoteCall, response: Any) -> None:
    """For a response of `http.client`, which has a reader of its own until the body has been read."""
    reader: Any = getattr(getattr(response, "fp", None), "raw", None)
    if type(reader) is SocketIO and not reader.closed:
        timed: Any = reader
        timed.call, timed.__class__ = call, _TimedSocketIO
        call.keep_open()


def follow_httpx_body(call: RemoteCall, response: Any) -> None:
    if not getattr(response, "is_closed", True):
        kind = _TimedAsyncBody if hasattr(response.stream, "__aiter__") else _TimedBody
        response.stream = kind(response.stream, call)
        call.keep_open()


class _TimedSocketIO(SocketIO):
    call: RemoteCall

    def readinto(self, buffer: Any) -> Any:
        return self.call.step(partial(super().readinto, buffer))

    def close(self) -> None:
        super().close()
        self.call.close()


class _ResponseBody(Proxy):
    def __init__(self, wrapped: Any, call: RemoteCall) -> None:
        self._self_call = call


class _TimedBody(_ResponseBody):
    def __iter__(self) -> Any:
        return TimedPieces(iter(self.__wrapped__), self._self_call)

    def close(self) -> None:
        self._self_call.close()
        self.__wrapped__.close()


class _TimedAsyncBody(_ResponseBody):
    def __aiter__(self) -> Any:
        return TimedAsyncPieces(aiter(self.__wrapped__), self._self_call)

    def aclose(self) -> Any:
        self._self_call.close()
        return self.__wrapped__.aclose()
