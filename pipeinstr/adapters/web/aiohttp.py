"""aiohttp's server: requests, their routes and their steps."""

from __future__ import annotations

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import on_event_loop, step, writing_chunk
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.web.handlers import handler_site
from pipeinstr.instrument.web.requests import READ, SERIALISE, Request, running_request, times_requests
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

_NO_ARGUMENTS: dict[str, Any] = {}


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    return [
        (
            Patch("aiohttp.web_protocol:RequestHandler._handle_request", _timing_requests, in_subclasses=False),
            Patch("aiohttp.web_protocol:RequestHandler.finish_response", _timing_send, in_subclasses=False),
        ),
        Patch("aiohttp.web_app:Application._handle", _ending_handler, in_subclasses=False),
        Patch("aiohttp.web_urldispatcher:UrlMappingMatchInfo.freeze", _naming_route, in_subclasses=False),
        Patch("aiohttp.web_response:StreamResponse.write", _timing_chunks, in_subclasses=False),
        step("aiohttp.web_response:json_response", SERIALISE),
        *(step(f"aiohttp.web_request:BaseRequest.{name}", READ) for name in ("read", "json", "post")),
    ]


def _timing_requests(handle: Function, placement: Placement) -> Function:
    serve, bind = on_event_loop(placement.recorder), partial

    async def wrapper(protocol: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        work = bind(handle, protocol, request, *args, **kwargs)
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await work()
        return await serve(request.method, work, protocol.data_received, request.headers.get("X-Request-Start"))

    return disguise(wrapper, handle)


def _naming_route(freeze: Function, _: Placement) -> Function:
    """The application freezes a match just before it calls the middleware and the handler."""
    start = _start_handler

    def wrapper(match: Any) -> Any:
        start(match)
        return freeze(match)

    return disguise(wrapper, freeze)


def _start_handler(match: Any) -> None:
    """The handler is not wrapped, since middleware may ask which one it is. So its row holds the middleware too."""
    request, resource = running_request(), getattr(match.route, "resource", None)
    if request is None or request.is_routed or resource is None:
        return
    code = match.handler
    if inspect.isclass(code):  # a view
        code = getattr(code, request.method.lower(), code)
    request.name_route(resource.canonical, code)
    if getattr(code, "_pipeinstr", False) is False:  # or else a decorator or a target times it already
        request.handler = handler_site(request.service.recorder, code).enter((), _NO_ARGUMENTS)


def _ending_handler(handle: Function, _: Placement) -> Function:
    running, end, fail, any_error = running_request, _end_handler, _fail_handler, BaseException

    async def wrapper(application: Any, its_request: Any) -> Any:
        request = running()
        try:
            response = await handle(application, its_request)
        except any_error as error:
            fail(request, error, its_request.transport)
            raise
        end(request, None)
        return response

    return disguise(wrapper, handle)


def _fail_handler(request: Request | None, error: BaseException, transport: Any) -> None:
    """Reading and writing raise once the client has left. aiohttp makes a 500 of that, which nobody gets."""
    _end_handler(request, error)
    if request is not None and isinstance(error, ConnectionError) and (transport is None or transport.is_closing()):
        request.end()


def _end_handler(request: Request | None, error: BaseException | None) -> None:
    if request is not None and isinstance(span := request.handler, Span):
        request.handler = None
        span.site.end(span, _NO_ARGUMENTS, error)


def _timing_send(finish: Function, _: Placement) -> Function:
    running, status_of = running_request, _status_sent

    async def wrapper(protocol: Any, its_request: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        request = running()
        if request is None:
            return await finish(protocol, its_request, response, *args, **kwargs)
        sending = request.start_step(request.service.send)
        try:
            result = await finish(protocol, its_request, response, *args, **kwargs)
        finally:
            request.end_step(sending)
        request.status = status_of(response, result)
        return result

    return disguise(wrapper, finish)


def _status_sent(response: Any, result: Any) -> int:
    """Newer versions return the reply that they sent, which is a 500 if the handler gave none."""
    status = getattr(result[0] if isinstance(result, tuple) else response, "status", 500)
    return status if isinstance(status, int) else 500


def _timing_chunks(write: Function, _: Placement) -> Function:
    running, writing = running_request, writing_chunk

    async def wrapper(response: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (request := running()) is not None and response.prepared:  # a stream that is cut short has sent this
            request.status = response.status
        with writing():
            return await write(response, *args, **kwargs)

    return disguise(wrapper, write)
