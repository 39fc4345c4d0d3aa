"""Makes the wait for a body that is read later a part of its request's call.

This is done at the connection. There it covers every way of reading, and costs nothing for each line or byte.
"""

from __future__ import annotations

from functools import partial
from socket import SocketIO
from typing import Any

from pipeinstr.adapters.http.chunks import chunk_finder
from pipeinstr.adapters.http.remote_calls import Look, RemoteCall, TimedAsyncPieces, TimedPieces
from pipeinstr.instrument.proxy import Proxy


def follow_socket(call: RemoteCall, response: Any) -> None:
    """For a response of `http.client`, which has a reader of its own until the body has been read."""
    reader: Any = getattr(getattr(response, "fp", None), "raw", None)
    if type(reader) is not SocketIO or reader.closed:
        return
    timed: Any = reader
    timed.call, timed.look, timed.__class__ = call, chunk_finder(response.headers), _TimedSocketIO
    call.keep_open()
    if timed.look is not None:
        timed.look(call, timed.buffered_in(response.fp))


def follow_httpx_body(call: RemoteCall, response: Any) -> None:
    if not getattr(response, "is_closed", True):
        kind = _TimedAsyncBody if hasattr(response.stream, "__aiter__") else _TimedBody
        response.stream = kind(response.stream, call, chunk_finder(response.headers))
        call.keep_open()


class _TimedSocketIO(SocketIO):
    call: RemoteCall
    look: Look | None
    _is_peeking = False

    def buffered_in(self, file: Any) -> Any:
        """The bytes that came along with the headers. Peeking at an empty buffer must not wait for more."""
        self._is_peeking = True
        try:
            return file.peek()
        finally:
            self._is_peeking = False

    def readinto(self, buffer: Any) -> Any:
        if self._is_peeking:
            return None
        look = None if self.look is None else partial(_look_at_buffer, self.look, buffer)
        return self.call.step(partial(super().readinto, buffer), look)

    def close(self) -> None:
        super().close()
        self.call.close()


def _look_at_buffer(look: Look, buffer: Any, call: RemoteCall, size: int | None) -> None:
    if size:
        look(call, bytes(buffer[:size]))


class _ResponseBody(Proxy):
    def __init__(self, wrapped: Any, call: RemoteCall, look: Look | None) -> None:
        self._self_call, self._self_look = call, look


class _TimedBody(_ResponseBody):
    def __iter__(self) -> Any:
        return TimedPieces(iter(self.__wrapped__), self._self_call, self._self_look)

    def close(self) -> None:
        self._self_call.close()
        self.__wrapped__.close()


class _TimedAsyncBody(_ResponseBody):
    def __aiter__(self) -> Any:
        return TimedAsyncPieces(aiter(self.__wrapped__), self._self_call, self._self_look)

    def aclose(self) -> Any:
        self._self_call.close()
        return self.__wrapped__.aclose()
