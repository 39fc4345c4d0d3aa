"""Ties what a pool's thread does to the place that handed it the job.

A sampler sees only code. So each such place gets a wrapper with a code object of its own, which is named after it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

from pipeinstr.model.frames import JOB_PREFIX


class Job:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.function(*args, **kwargs)
        except BaseException as error:  # the program may print the traceback, which is to be as it was
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a pool of interpreters, where nothing is recorded."""
        return partial, (self.function,)


@cache
def job_class(site_number: int) -> type[Job]:
    name = f"{JOB_PREFIX}{site_number}"
    code = Job.__call__.__code__.replace(co_name=name)
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=name)
    return type("Job", (Job,), {"__call__": FunctionType(code, globals())})
