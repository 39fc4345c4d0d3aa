"""A proxy that times a callable object and leaves the rest of it as it is."""

from __future__ import annotations

import copy
import functools
import sys
from types import MethodType
from typing import Any

from pipeinstr.instrument.decoration import wrap
from pipeinstr.instrument.proxy import Proxy
from pipeinstr.instrument.sites import Options, location_of
from pipeinstr.record.recorder import Recorder


class TimedCallable(Proxy):
    def __init__(self, wrapped: Any, recorder: Recorder, options: Options) -> None:
        self._self_recorder = recorder
        self._self_options = options
        self._self_timed = wrap(recorder, wrapped, options, location_of(wrapped))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_timed(*args, **kwargs)

    def _self_bind(self, instance: Any, owner: type | None = None) -> Any:
        """The proxy's `__get__`, if the object has one, as an lru_cache does."""
        wrapped = self.__wrapped__
        if isinstance(wrapped, MethodType | functools.partial):
            return self
        bound = wrapped.__get__(instance, owner)
        if bound is wrapped:
            return self
        if isinstance(bound, MethodType) and bound.__func__ is wrapped:
            return MethodType(self, bound.__self__)
        return self._self_around(bound)

    def __copy__(self) -> TimedCallable:
        return self._self_around(copy.copy(self.__wrapped__))

    def __deepcopy__(self, memo: dict[int, Any]) -> TimedCallable:
        return self._self_around(copy.deepcopy(self.__wrapped__, memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = getattr(self.__wrapped__, "__qualname__", "")
        found: Any = sys.modules.get(getattr(self.__wrapped__, "__module__", ""))
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:  # it has taken the name that the object is pickled by
            return name
        return _rebuild, (self.__wrapped__, self._self_recorder, self._self_options)

    def _self_around(self, wrapped: Any) -> TimedCallable:
        return TimedCallable(wrapped, self._self_recorder, self._self_options)


def _rebuild(wrapped: Any, recorder: Recorder, options: Options) -> TimedCallable:
    return TimedCallable(wrapped, recorder, options)
