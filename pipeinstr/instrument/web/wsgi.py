"""Times a WSGI application's requests, each until the server has sent the last piece of its reply."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.instrument.web import arrival
from pipeinstr.instrument.web.requests import Request, current, service_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

_END: Any = object()


def timed_application(recorder: Recorder, call: Function) -> Function:
    """`call` is the application's `__call__` method."""
    service, serve = service_of(recorder), _WsgiRequest.serve
    running, new_request = current, _WsgiRequest

    def wrapper(self: Any, environ: Any, start_response: Any) -> Any:
        outer = running.get()
        if outer is not None and outer.is_open:  # it is mounted in another application
            return call(self, environ, start_response)
        return serve(new_request(service, environ.get("REQUEST_METHOD", "")), call, self, environ, start_response)

    return disguise(wrapper, call)


class _WsgiRequest(Request):
    has_length = has_sent = False
    _has_the_only_thread = False

    def serve(self, call: Function, application: Any, environ: Any, start_response: Any) -> Any:
        self._start_response = start_response
        with _Serving(self):
            self.service.recorder.current.set(None)
            if not self.begin():
                return call(application, environ, start_response)
            self._arrive(environ)
            body = call(application, environ, self.start_response)
            file_wrapper = environ.get("wsgi.file_wrapper")
            if isinstance(file_wrapper, type) and isinstance(body, file_wrapper):  # the server must get the very object
                self.end()
                return body
            return _timed_reply(self, body)

    def start_response(self, status: str, headers: Any, *error: Any, **named: Any) -> Any:
        with ignoring(Exception):
            self.status = int(status[:3])
            self.has_length = type(headers) is list and any(name.lower() == "content-length" for name, _ in headers)
        return self._start_response(status, headers, *error, **named)

    def end(self, has_raised: bool = False) -> None:
        if self.is_open:
            if has_raised and not self.has_sent:  # the server holds the status back until the first piece
                self.status = 500
            if self._has_the_only_thread:
                self.count_thread_time(self.span.start, 1)
            Request.end(self, has_raised)
            arrival.count_waits(self, self._wait, self._proxy_wait)

    def _arrive(self, environ: Any) -> None:
        self.count_in_flight()
        self._has_the_only_thread = environ.get("wsgi.multithread") is False
        if stamp := environ.get("HTTP_X_REQUEST_START"):
            self._proxy_wait = arrival.proxy_wait_ns(stamp)
        if arrival.is_due(self):
            self._wait = arrival.socket_wait_ns(self, environ.get("gunicorn.socket") or environ.get("werkzeug.socket"))


class _Serving:
    """A block that works for a request on the server's thread, and may make it the current request and call.

    Afterwards the server has its own back. An exception that leaves the block ends the request.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._variable = request.service.recorder.current
        self._call_before = self._variable.get()
        self._request_before = current.get()

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is not None:
                self._request.end(has_raised=True)
        finally:
            self._variable.set(self._call_before)
            current.set(self._request_before)


class _Reply:
    """The reply, as the server reads it. From one piece to its asking for the next, the server is sending."""

    def __init__(self, request: _WsgiRequest, body: Any) -> None:
        self._request, self._body = request, body
        self._sending: Span | None = None
        self._is_stream = getattr(body, "streaming", not request.has_length and not isinstance(body, list))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def __iter__(self) -> Iterator[bytes]:
        """An iterator apart from this, since iterating again starts a list afresh and lets its iterator go on."""
        return self._timed(None)

    def _timed(self, pieces: Iterator[bytes] | None) -> Iterator[bytes]:
        request = self._request
        variable = request.service.recorder.current
        while True:
            request.end_step(self._sending)
            with _Serving(request):
                variable.set(request.span)
                current.set(request)
                if pieces is None:
                    pieces = iter(self._body)
                piece = next(pieces, _END)
                if piece is _END:
                    request.end()
                    return
                if request.is_open:
                    request.has_sent = True
                    if self._is_stream and piece:
                        request.mark_chunk()
                    self._sending = request.start_step(request.service.send)
            yield piece

    def close(self) -> None:
        self._end()
        if hasattr(self._body, "close"):
            self._body.close()

    def _end(self) -> None:
        self._request.end_step(self._sending)
        self._request.end()

    __del__ = _end  # a test client may drop a reply without closing it


class _IteratorReply(_Reply):
    def __next__(self) -> bytes:
        return next(self._timed(self._body))


class _SizedReply(_Reply):
    def __len__(self) -> int:  # a server gives a reply of one piece its Content-Length
        return len(self._body)


def _timed_reply(request: _WsgiRequest, body: Any) -> _Reply:
    """It has the protocols of `body`, since a server may look for them."""
    if hasattr(body, "__next__"):
        return _IteratorReply(request, body)
    if hasattr(body, "__len__"):
        return _SizedReply(request, body)
    return _Reply(request, body)
