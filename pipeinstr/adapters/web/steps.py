"""Hooks that the adapters of all web frameworks use."""

from __future__ import annotations

from functools import partial
from typing import Any

from pipeinstr.hooks.patcher import Replacement
from pipeinstr.instrument.web.handlers import timed_body
from pipeinstr.instrument.web.requests import service_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def step(target: str, name: str) -> Replacement:
    return Replacement(target, lambda recorder, function, _: service_of(recorder).timed_step(name, function))


def streaming(keyword: str, recorder: Recorder, initialise: Function, _: object) -> Function:
    """For the `__init__` of a reply whose first argument, `keyword`, may be a generator."""
    timed = partial(timed_body, recorder)

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (timed(args[0]), *args[1:])
        elif keyword in kwargs:
            kwargs[keyword] = timed(kwargs[keyword])
        return initialise(self, *args, **kwargs)

    return disguise(wrapper, initialise)
