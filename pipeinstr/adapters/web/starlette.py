"""Starlette, which FastAPI builds on: requests, their routes and their steps."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.request_jobs import RequestJobs
from pipeinstr.adapters.web.steps import application_made, asgi_application, step, streamed_reply
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.web.event_loop import here, watched
from pipeinstr.instrument.web.handlers import timed_handler, watching
from pipeinstr.instrument.web.requests import READ, SERIALISE, Request, current, running_request, times_requests
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import POOL_FULL
from pipeinstr.record.recorder import Recorder


def _naming_route(handle: Function, _: Placement) -> Function:
    running, name, watch, thread = current, _name_route, watched, here

    async def wrapper(route: Any, scope: Any, receive: Any, send: Any) -> Any:
        request = running.get()
        if request is not None and request.is_open and not request.is_routed:
            name(request, route, scope)
        steps = handle(route, scope, receive, send)
        return await (steps if thread.loop.is_held else watch(steps))

    return disguise(wrapper, handle)


def _name_route(request: Request, route: Any, scope: Any) -> None:
    # FastAPI keeps a route of an included router as it was written, and its whole path apart.
    included = scope["fastapi"].get("effective_route_context") if "fastapi" in scope else None
    whole: Any = included if included is not None and getattr(included, "original_route", None) is route else route
    if not whole.methods or request.method in whole.methods:
        request.name_route(whole.path_format, route.endpoint)


def _noting_mount(handle: Function, _: Placement) -> Function:
    running = running_request

    async def wrapper(mount: Any, scope: Any, receive: Any, send: Any) -> Any:
        if (request := running()) is not None:
            request.prefix += mount.path
        return await handle(mount, scope, receive, send)

    return disguise(wrapper, handle)


def _watching_middleware(call: Function, _: Placement) -> Function:
    """Each of these runs what is inside it, be that the next one or the route, in a task of its own."""
    return watching(call)


def _timing_handlers(request_response: Function, placement: Placement) -> Function:
    recorder = placement.recorder

    def change(function: Any) -> Any:
        if getattr(function, "__module__", "") == "fastapi.routing":  # an older FastAPI's own, which calls the user's
            return function
        return timed_handler(recorder, function)

    return disguise(lambda func: request_response(change(func)), request_response)


def _timing_pool_waits(run_sync: Function, placement: Placement) -> Function:
    running, wait, jobs = running_request, _run_after_waiting, RequestJobs(placement.recorder)

    async def wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
        request = running()
        if request is None:
            return await run_sync(func, *args, **kwargs)
        if jobs.is_in_request():
            func, args = jobs.timed(func, args)
        return await wait(request, run_sync, func, args, kwargs)

    return disguise(wrapper, run_sync)


async def _run_after_waiting(request: Request, run_sync: Function, function: Any, args: Any, kwargs: Any) -> Any:
    from anyio.to_thread import current_default_thread_limiter

    limiter = kwargs.get("limiter") or current_default_thread_limiter()
    if not limiter.available_tokens:
        request.count(POOL_FULL)
    pool_size = None if kwargs.get("limiter") else limiter.total_tokens
    wait = request.start_step(request.service.pool_wait)

    def run(*args: Any) -> Any:
        request.end_step(wait)
        start = request.service.recorder.clock()
        try:
            return function(*args)
        finally:
            request.count_thread_time(start, pool_size)

    try:
        return await run_sync(run, *args, **kwargs)
    finally:
        request.end_step(wait)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    return [
        application_made("starlette.applications:Starlette.__init__"),
        asgi_application("starlette.applications:Starlette.__call__"),
        Patch("starlette.routing:Route.handle", _naming_route),
        Patch("starlette.routing:Mount.handle", _noting_mount),
        Patch("starlette.middleware.base:BaseHTTPMiddleware.__call__", _watching_middleware),
        Patch("starlette.routing:request_response", _timing_handlers),
        Patch("anyio.to_thread:run_sync", _timing_pool_waits),
        *(step(f"starlette.requests:Request.{name}", READ) for name in ("body", "json", "_get_form")),
        step("starlette.responses:JSONResponse.render", SERIALISE),
        streamed_reply("starlette.responses:StreamingResponse.__init__", "content"),
    ]
