"""Patches that the adapters of all web frameworks use."""

from __future__ import annotations

from functools import partial
from typing import Any

from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument.web import asgi, wsgi
from pipeinstr.instrument.web.handlers import timed_body
from pipeinstr.instrument.web.requests import service_of
from pipeinstr.instrument.wrappers import Function, disguise


def wsgi_application(target: str) -> Patch:
    """`target` is the application's `__call__`."""
    return Patch(target, lambda call, placement: wsgi.timed_application(placement.recorder, call))


def asgi_application(target: str) -> Patch:
    return Patch(target, lambda call, placement: asgi.timed_application(placement.recorder, call))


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
