"""Times an ASGI application's HTTP requests, each up to its last byte."""

from __future__ import annotations

from typing import Any

from pipeinstr.instrument.web import arrival, event_loop
from pipeinstr.instrument.web.requests import Request, current, service_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import FULL_NS
from pipeinstr.record.recorder import Recorder

_CLIENT_LEFT = ("ClientDisconnect", "ClientDisconnected", "RequestAborted")


def timed_application(recorder: Recorder, call: Function) -> Function:
    """`call` is the application's `__call__` method."""
    service, variable, drive = service_of(recorder), recorder.current, event_loop.drive
    running, new_request, any_error = current, _AsgiRequest, BaseException
    recorder.watch_await = event_loop.watched

    async def wrapper(self: Any, scope: Any, receive: Any, send: Any) -> Any:
        outer = running.get()
        if scope["type"] != "http" or (outer is not None and outer.is_open):  # as in a mounted application
            return await call(self, scope, receive, send)
        request, before = new_request(service, scope.get("method", "")), variable.get()
        try:
            if before is not None:  # a test client, or a timed function that runs the server
                variable.set(None)
            if not request.begin():
                return await call(self, scope, receive, send)
            request.arrive(scope, receive, send)
            result = await drive(request, call(self, scope, receive, request.send))
            if not request.status:
                request.note_no_reply(receive)
            return result
        except any_error as error:
            request.fail(error)
            raise
        finally:
            if request.is_open:
                request.end()
            variable.set(before)
            running.set(outer)

    return disguise(wrapper, call)


class _AsgiRequest(Request):
    _loop: event_loop.EventLoop | None = None

    def arrive(self, scope: Any, receive: Any, send: Any) -> None:
        self._send = send
        self._loop = loop = event_loop.here.loop
        loop.requests += 1
        for name, value in scope.get("headers", ()):
            if name == b"x-request-start":
                self._proxy_wait = arrival.proxy_wait_ns(value)
        if self.span.start >= self.service.look_at_wait_from and arrival.is_due(self):
            now = self.span.start
            transport = _transport_of(receive)
            connection = transport.get_extra_info("socket") if hasattr(transport, "get_extra_info") else None
            self._wait = max(arrival.socket_wait_ns(self, connection) or 0, loop.turn_wait_ns(now) or 0)
            if self._wait >= FULL_NS:
                loop.note_late_arrival(self, now - self._wait, now)

    async def send(self, message: Any) -> Any:
        kind = message["type"]
        if kind == "http.response.start":
            self.status = message["status"]
        if not self.is_open or kind not in ("http.response.body", "http.response.pathsend"):
            return await self._send(message)
        has_more = message.get("more_body")
        if (has_more or self.last_chunk_ns is not None) and message.get("body"):
            self.mark_chunk()
        step = self.start_step(self.service.send)
        try:
            result = await self._send(message)
        finally:
            self.end_step(step)
        if not has_more:  # background tasks come after this
            self.end()
        return result

    def note_no_reply(self, receive: Any) -> None:
        """The server answers for the application, if the client is still there."""
        transport = _transport_of(receive)
        if hasattr(transport, "is_closing") and not transport.is_closing():
            self.status = 500

    def fail(self, error: BaseException) -> None:
        """A request that is cancelled, or whose client has left, has not failed."""
        self.end(isinstance(error, Exception) and type(error).__name__ not in _CLIENT_LEFT)

    def end(self, has_raised: bool = False) -> None:
        if self.is_open:
            Request.end(self, has_raised)
            if self._loop is not None:
                self._loop.requests -= 1
            if self._wait is not None or self._proxy_wait is not None:
                arrival.count_waits(self, self._wait, self._proxy_wait)


def _transport_of(receive: Any) -> Any:
    """ASGI has no word on the connection. This is where uvicorn keeps it."""
    return getattr(getattr(receive, "__self__", None), "transport", None)
