"""Times whatever it is given: a function, a method, a class, a torch module or a callable object."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection
from dataclasses import replace
from types import FunctionType
from typing import Any

from pipeinstr.instrument import torch_modules
from pipeinstr.instrument.callables import TimedCallable
from pipeinstr.instrument.decoration import decoration_of, wrap
from pipeinstr.instrument.proxy import is_proxy
from pipeinstr.instrument.sites import Options, location_of
from pipeinstr.instrument.wrappers import as_method, inherited_method, is_plain
from pipeinstr.record.recorder import Recorder


def time_target(recorder: Recorder, target: Any, options: Options) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(time_target(recorder, target.__func__, options))
    if (
        is_proxy(target, TimedCallable)
        and target._self_recorder is recorder
        and _is_same(options, target._self_options)
    ):
        return time_target(recorder, target.__wrapped__, options.over(target._self_options))
    if isinstance(target, type):
        return _time_class(recorder, target, options)
    if torch_modules.is_module(type(target)):
        return torch_modules.time_instance(recorder, target, options)
    if type(target) is FunctionType:
        earlier = decoration_of(target, recorder)
        if earlier is not None and _is_same(options, earlier.options):
            target, options = earlier.target, replace(options.over(earlier.options), name=earlier.options.name)
        return wrap(recorder, target, _named(options, target), location_of(target))
    if callable(target):
        return TimedCallable(target, recorder, _named(options, target))
    raise TypeError(f"timeit needs a function, a class with __call__ or a callable object, not {type(target).__name__}")


def time_public_methods(recorder: Recorder, cls: type, exclude: Collection[str]) -> None:
    for name, attribute in list(vars(cls).items()):
        function = attribute.__func__ if isinstance(attribute, staticmethod | classmethod) else attribute
        is_method = inspect.isfunction(function) or isinstance(function, functools._lru_cache_wrapper)
        is_timed = is_proxy(function, TimedCallable) or decoration_of(function, recorder) is not None
        if is_method and not is_timed and not name.startswith("_") and name not in exclude:
            setattr(cls, name, time_target(recorder, attribute, Options()))


def _time_class(recorder: Recorder, cls: type, options: Options) -> type:
    owner = next((base for base in cls.__mro__ if "__call__" in vars(base)), None)
    if owner is None:
        raise TypeError(f"timeit times a class's __call__, and {cls.__qualname__} has none: use time_methods")
    call = vars(owner)["__call__"]
    name = cls.__qualname__ if options.name is None else options.name
    earlier = decoration_of(call, recorder)
    if earlier is not None:  # one record, under this class's name
        call, options = earlier.target, options.over(earlier.options)
    elif owner is not cls and inspect.isfunction(call) and is_plain(call):
        call = inherited_method(cls)
    options = replace(options, name=name)
    if isinstance(call, staticmethod | classmethod):
        timed = time_target(recorder, call, options)
    elif torch_modules.is_module(cls):
        timed = torch_modules.timed_call(recorder, cls, call, options)
    elif inspect.isfunction(call):
        timed = wrap(recorder, call, options, location_of(call))
    else:
        timed = wrap(recorder, as_method(call), options, location_of(call))
    cls.__call__ = timed  # type: ignore[method-assign]
    return cls


def _is_same(options: Options, earlier: Options) -> bool:
    """Whether a second decoration is of the same operation."""
    return options.name is None or options.name == earlier.name


def _named(options: Options, target: Any) -> Options:
    if options.name is not None:
        return options
    while isinstance(target, functools.partial):
        target = target.func
    name = getattr(target, "__qualname__", None)
    return replace(options, name=name if isinstance(name, str) else type(target).__qualname__)
