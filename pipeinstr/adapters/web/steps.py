"""Patches that the adapters of all web frameworks use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument.web import asgi, wsgi
from pipeinstr.instrument.web.handlers import timed_body
from pipeinstr.instrument.web.requests import running_request, service_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder

frameworks_in_use: set[str] = set()  # the known ones, of which this process has made an application


def application_made(target: str) -> Patch:
    """`target` is a method that runs as each application of a framework is made."""

    def wrap(method: Function, _: Placement) -> Function:
        note, framework = frameworks_in_use.add, target.partition(".")[0]

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            note(framework)
            return method(*args, **kwargs)

        return disguise(wrapper, method)

    return Patch(target, wrap, in_subclasses=False)


def wsgi_application(target: str) -> Patch:
    """`target` is the application's `__call__`."""
    return Patch(target, lambda call, placement: wsgi.timed_application(placement.recorder, call))


def asgi_application(target: str) -> Patch:
    return Patch(target, lambda call, placement: asgi.timed_application(placement.recorder, call))


def on_event_loop(recorder: Recorder) -> Function:
    """For a server on asyncio that is not ASGI: a coroutine function that awaits `work()` as a request."""

    async def call(work: Function, *_: Any) -> Any:
        return await work()

    application = asgi.timed_application(recorder, call)

    def serve(method: str, work: Function, receive: Any = None, proxy_stamp: str | None = None) -> Any:
        """`receive` is a method of the protocol, whose transport tells how long the request has waited."""
        headers = [(b"x-request-start", proxy_stamp.encode(errors="replace"))] if proxy_stamp else []
        return application(work, {"type": "http", "method": method, "headers": headers}, receive, None)

    return serve


@contextmanager
def writing_chunk() -> Iterator[None]:
    """The block sends a piece of the running request's streamed reply."""
    request = running_request()
    if request is None:
        yield
        return
    request.mark_chunk()
    sending = request.start_step(request.service.send)
    try:
        yield
    finally:
        request.end_step(sending)


def step(target: str, name: str, *, in_aliases: bool = True) -> Patch:
    """Times the target as the step `name` of whichever request is running."""

    def wrap(function: Function, placement: Placement) -> Function:
        return service_of(placement.recorder).timed_step(name, function)

    return Patch(target, wrap, in_aliases=in_aliases)


def streamed_reply(target: str, keyword: str) -> Patch:
    """For the `__init__` of a reply whose first argument, `keyword`, may be a generator."""
    return Patch(target, partial(_timing_body, keyword))


def _timing_body(keyword: str, initialise: Function, placement: Placement) -> Function:
    timed = partial(timed_body, placement.recorder)

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (timed(args[0]), *args[1:])
        elif keyword in kwargs:
            kwargs[keyword] = timed(kwargs[keyword])
        return initialise(self, *args, **kwargs)

    return disguise(wrapper, initialise)
