"""aiohttp's client: each call, by method and host, with the waits for its body."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from pipeinstr.adapters.http.chunks import chunk_finder
from pipeinstr.adapters.http.clients import Client, remote_call
from pipeinstr.adapters.http.remote_calls import Look, RemoteCall
from pipeinstr.adapters.http.request_names import Description, describe_request
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder

_READER = "aiohttp.streams:StreamReader"


class _Body:
    """A body that is still to be read. Its response keeps this alive."""

    def __init__(self, call: RemoteCall, reader: Any, look: Look | None) -> None:
        self.call, self.look = call, look
        self._reader = reader  # so that no other takes its id meanwhile

    def take(self, read: Function) -> Any:
        """Take a piece of a stream that has arrived."""
        try:
            return self.call.step(read, self.look)
        finally:
            if self._reader.at_eof():
                self.call.close()


_bodies: WeakValueDictionary[int, _Body] = WeakValueDictionary()  # by the id of the reader, which has only slots


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        remote_call("aiohttp.client:ClientSession._request", Client(_describe, _follow_body)),
        (
            Patch(f"{_READER}._wait", _timing_waits, in_subclasses=False),
            Patch(f"{_READER}._read_nowait_chunk", _finding_chunks, in_subclasses=False),
        ),
        Patch("aiohttp.client_reqrep:ClientResponse.release", _ending_call, in_subclasses=False),
        Patch("aiohttp.client_reqrep:ClientResponse.close", _ending_call, in_subclasses=False),
    ]


def _describe(session: Any, /, method: Any = None, str_or_url: Any = "", **_: Any) -> Description | None:
    url, base = str(str_or_url), getattr(session, "_base_url", None)
    if base is not None and "://" not in url.partition("?")[0]:
        url = f"{str(base).rstrip('/')}/{url.lstrip('/')}"
    return describe_request(method, url)


def _follow_body(call: RemoteCall, response: Any) -> None:
    reader = response.content
    if not type(reader).__module__.startswith("aiohttp") or reader.at_eof():
        return
    look = chunk_finder(response.headers, is_decoded=True)
    if look is None and reader.is_eof():
        return
    _bodies[id(reader)] = response._pipeinstr_body = _Body(call, reader, look)
    call.keep_open()
    if look is None:
        reader.on_eof(call.close)


def _timing_waits(wait: Function, _: Placement) -> Function:
    body_of, bind = _body_of, partial

    def wrapper(reader: Any, /, *args: Any, **kwargs: Any) -> Any:
        body = body_of(reader)
        if body is None:
            return wait(reader, *args, **kwargs)
        return body.call.await_step(bind(wait, reader, *args, **kwargs))

    return disguise(wrapper, wait)


def _finding_chunks(read: Function, _: Placement) -> Function:
    body_of, bind = _body_of, partial

    def wrapper(reader: Any, /, *args: Any, **kwargs: Any) -> Any:
        body = body_of(reader)
        if body is None or body.look is None:
            return read(reader, *args, **kwargs)
        return body.take(bind(read, reader, *args, **kwargs))

    return disguise(wrapper, read)


def _body_of(reader: Any) -> _Body | None:
    return _bodies.get(id(reader))


def _ending_call(end: Function, _: Placement) -> Function:
    def wrapper(response: Any) -> Any:
        if (body := response.__dict__.get("_pipeinstr_body")) is not None:
            body.call.close()
        return end(response)

    return disguise(wrapper, end)
