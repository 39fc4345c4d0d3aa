"""Replaces a class's methods, whatever kind of attribute each is, and finds the subclasses that may override them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.changes import put
from pipeinstr.instrument.portable import OnlyHere
from pipeinstr.instrument.proxy import Proxy
from pipeinstr.instrument.wrappers import Function, as_method, disguise, inherited_method, is_plain

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class CannotTime(TypeError):
    """The target exists. The message says why it cannot be timed."""


def subclasses_of(base: type) -> list[type]:
    """Those that exist now, at any depth."""
    found: dict[type, None] = {}
    pending = [base]
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        for subclass in children:
            if subclass not in found:
                found[subclass] = None
                pending.append(subclass)
    return list(found)


def on_new_subclass(base: Any, action: Callable[[type], None]) -> None:
    """Apply `action` to each subclass that is defined from now on."""
    earlier = vars(base).get("__init_subclass__")
    on_subclass = OnlyHere(action)

    def __init_subclass__(cls: type, /, **kwargs: Any) -> None:
        if earlier is None:
            super(base, cls).__init_subclass__(**kwargs)
        else:
            earlier.__get__(None, cls)(**kwargs)
        on_subclass.run(cls)

    put(base, "__init_subclass__", classmethod(__init_subclass__))


def _is_method(attribute: Any) -> bool:
    """A function, or anything else that gives one when it is looked up on an instance."""
    if isinstance(attribute, staticmethod | classmethod):
        return callable(attribute.__func__)
    is_value = inspect.isdatadescriptor(attribute) or isinstance(attribute, cached_property | type)
    return hasattr(type(attribute), "__get__") and not is_value


def public_methods(cls: type) -> list[str]:
    names = [name for name, attribute in vars(cls).items() if not name.startswith("_") and _is_method(attribute)]
    if not names:
        raise AttributeError(f"{cls.__qualname__} defines no public methods")
    return names


def own_method(cls: type, name: str) -> None:
    """See that `cls` itself defines the method, so that timing it leaves its base classes alone."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), None)
    if owner is None:
        raise AttributeError(f"{cls.__qualname__} has no method {name}")
    attribute = vars(owner)[name]
    if not _is_method(attribute):
        raise CannotTime(f"it is a {type(attribute).__name__}, not a method. Name the function that uses it")
    if cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) != _HEAP_TYPE:
        raise CannotTime(f"{cls.__qualname__} is written in C and cannot be changed. Name the function that calls it")
    if owner is not cls:
        is_dynamic = inspect.isfunction(attribute) and is_plain(attribute)
        put(cls, name, inherited_method(cls, name) if is_dynamic else attribute)


def wrap_method(cls: type, name: str, wrap: Callable[[Function, str | None], Any]) -> None:
    """`wrap` gets the function, and its name if its first argument is an instance."""
    attribute = vars(cls)[name]
    replacement: Any
    if isinstance(attribute, staticmethod | classmethod):
        function = attribute.__func__
        wrapper = wrap(function, None)
        replacement = type(attribute)(wrapper)
    elif inspect.isfunction(attribute):
        function = attribute
        replacement = wrapper = wrap(function, name)
    elif _is_method(attribute):
        function = as_method(attribute)
        with ignoring(Exception):
            function = disguise(function, getattr(cls, name))
        wrapper = wrap(function, name)
        replacement = _TimedDescriptor(attribute, wrapper)
    else:
        return
    if wrapper is not function:
        put(cls, name, replacement)


class _TimedDescriptor(Proxy):
    """Stands in for a descriptor that gives a method. That still decides whether an instance has the method at all."""

    def __init__(self, wrapped: Any, timed: Function) -> None:
        self._self_timed = timed

    def _self_bind(self, instance: Any, owner: type | None = None) -> Any:
        found = self.__wrapped__.__get__(instance, owner)
        if instance is None or not callable(found):
            return found
        return _TimedMethod(found, partial(self._self_timed, instance))


class _TimedMethod(Proxy):
    def __init__(self, wrapped: Any, timed: Function) -> None:
        self._self_timed = timed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_timed(*args, **kwargs)
