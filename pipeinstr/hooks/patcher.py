"""Puts hooks in place as their modules are imported. It never imports one itself."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any

from pipeinstr.common.interrupts import ignoring, raise_if_interrupt
from pipeinstr.config import split_target
from pipeinstr.hooks.changes import all_or_none, put
from pipeinstr.hooks.hook import BuiltInHook, Hook, LoadingHook, Surround
from pipeinstr.hooks.installed import has_module
from pipeinstr.hooks.main_script import MainScript
from pipeinstr.hooks.misfits import attaching, misfit
from pipeinstr.hooks.timed_calls import hooked, options_for, surrounded
from pipeinstr.imports.finder import after_import
from pipeinstr.instrument.decorators import time_target
from pipeinstr.instrument.portable import OnlyHere
from pipeinstr.instrument.proxy import Proxy
from pipeinstr.instrument.wrappers import Function, as_method, disguise, inherited_method, is_plain
from pipeinstr.model.run import FIRED, NEVER_CALLED, NEVER_IMPORTED
from pipeinstr.record.recorder import Recorder

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
# Makes the wrapper for a function. The second argument is as for `hooked`.
Wrap = Callable[[Function, str | None], Any]


@dataclass(frozen=True)
class Replacement:
    """Puts `wrap(recorder, function, method)` in the target's place, and in that of its overrides in all subclasses."""

    target: str
    wrap: Callable[[Recorder, Function, str | None], Function]


class _CannotTime(TypeError):
    """The target exists. The message says why it cannot be timed."""


class Patcher:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._main_script = MainScript()

    def on_import(self, module_name: str, action: Callable[[Any], object], what: str) -> None:
        def run(module: ModuleType) -> None:
            with attaching(self.recorder, what):
                # A lazy module may have taken its place.
                self.recorder.as_own_time(action, sys.modules.get(module_name, module))

        after_import(module_name, run)

    def expect(self, module_name: str, what: str, *, at_once: bool = False) -> None:
        """Note it if the package turns out to lack a module that a hook waits for.

        `at_once` says that the module should be imported by now. Otherwise, the program may just not need it.
        """
        notes = self.recorder.unattached

        def check(_: Any) -> None:
            if module_name in sys.modules or module_name in notes:
                return
            if not has_module(module_name):
                notes[module_name] = misfit(what, f"it has no module {module_name}")
            elif at_once:
                notes[module_name] = misfit(what, f"it never imported {module_name}")
            else:
                return
            # It may yet come, from an importer that needs no files.
            self.on_import(module_name, lambda _: notes.pop(module_name, None), what)

        self.on_import(module_name.partition(".")[0], check, what)

    def add(self, hook: Hook | Surround | Replacement, *, at_once: bool = False) -> None:
        module_name, qualname = _parts(hook.target)
        is_required = not getattr(hook, "is_optional", False)
        if is_required:
            self.expect(module_name, hook.target, at_once=at_once)

        def patch(module: Any) -> None:
            if is_required or _has(module, qualname):
                self._patch(hook, module, qualname)

        self.on_import(module_name, patch, hook.target)

    def add_target(self, hook: Hook) -> None:
        """Like `add`, for one that the user named: what becomes of it is reported."""
        module_name, qualname = _parts(hook.target)
        fates = self.recorder.targets
        fates[hook.target] = NEVER_IMPORTED

        def patch(module: Any) -> None:
            if fates[hook.target] != FIRED:
                fates[hook.target] = NEVER_CALLED
            try:
                with all_or_none():
                    self._patch(hook, module, qualname)
            except Exception as error:
                raise_if_interrupt(error)
                missing = getattr(error, "name", None)  # Python's own message would blame a circular import
                cause = f"there is no {missing}" if missing else error
                fates[hook.target] = str(error) if isinstance(error, _CannotTime) else f"it did not match ({cause})"

        if self._main_script.is_called(module_name):
            self._main_script.on_definition(qualname.partition(".")[0], patch, partial(fates.__setitem__, hook.target))
        if module_name != "__main__":
            self.on_import(module_name, patch, hook.target)

    def _patch(self, hook: Hook | Surround | Replacement, module: Any, qualname: str) -> None:
        *path, attribute = qualname.split(".")
        owner = module
        for name in path:
            owner = getattr(owner, name)
        if attribute != "*" and not isinstance(owner, type) and isinstance(getattr(owner, attribute), type):
            owner, attribute = getattr(owner, attribute), "__call__"

        def wrap(function: Function, method: str | None) -> Any:
            if isinstance(hook, Surround):
                return surrounded(self.recorder, hook, function)
            if isinstance(hook, Replacement):
                return hook.wrap(self.recorder, function, method)
            return hooked(self.recorder, hook, function, method)

        if not isinstance(owner, type):
            original = getattr(owner, attribute)
            put(owner, attribute, self._wrapped_attribute(original, hook, wrap, qualname))
            if isinstance(hook, LoadingHook | Replacement):
                _replace_in_packages(_parts(hook.target)[0], attribute, original, getattr(owner, attribute))
            return
        names = _public_methods(owner) if attribute == "*" else [attribute]
        for name in names:
            if not (isinstance(hook, BuiltInHook) and hook.only_in_subclasses):
                _own_method(owner, name)
            if name in vars(owner):
                _wrap_method(owner, name, wrap)
            if not isinstance(hook, Surround | LoadingHook) or hook.in_subclasses:
                for_each_subclass(owner, partial(self._wrap_override, hook.target, name, wrap, owner))

    def _wrapped_attribute(self, value: Any, hook: Hook | Surround | Replacement, wrap: Wrap, name: str) -> Any:
        if inspect.isfunction(value) or isinstance(hook, Surround | Replacement):
            return wrap(value, None)
        name = hook.name if isinstance(hook.name, str) else name
        return time_target(self.recorder, value, replace(options_for(self.recorder, hook), name=name))

    def _wrap_override(self, target: str, name: str, wrap: Wrap, base: type, cls: type) -> None:
        """A subclass may be anyone's, so one that refuses does not cost the others their hook."""
        if cls is not base and name in vars(cls):
            with attaching(self.recorder, target):
                _wrap_method(cls, name, wrap)


def for_each_subclass(base: Any, action: Callable[[type], None]) -> None:
    """Apply `action` to `base`, to its subclasses, and to those that are defined later."""
    family = {base: None}
    pending = [base]
    while pending:
        for subclass in type.__subclasses__(pending.pop()):
            if subclass not in family:
                family[subclass] = None
                pending.append(subclass)
    for cls in family:
        action(cls)
    earlier, on_subclass = vars(base).get("__init_subclass__"), OnlyHere(action)

    def __init_subclass__(cls: type, /, **kwargs: Any) -> None:
        (super(base, cls).__init_subclass__ if earlier is None else earlier.__get__(None, cls))(**kwargs)
        on_subclass.run(cls)

    put(base, "__init_subclass__", classmethod(__init_subclass__))


def _parts(target: str) -> tuple[str, str]:
    return split_target(target) or ("", "")


def _has(owner: Any, qualname: str) -> bool:
    """Looks without asking: a stand-in for a class whose dependency is missing raises when it is asked."""
    for name in qualname.split("."):
        owner = inspect.getattr_static(owner, name, None)
        if owner is None:  # which has an __init__ of its own
            return False
    return True


def _replace_in_packages(module_name: str, name: str, original: Any, wrapper: Any) -> None:
    """`torch.load` is `torch.serialization.load`, which the package's modules took before it was hooked."""
    package = module_name.partition(".")[0]
    for other, module in sys.modules.copy().items():
        if other.partition(".")[0] == package and issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # asking a lazy module would load it
            if namespace.get(name) is original:
                namespace[name] = wrapper


def _is_method(attribute: Any) -> bool:
    """A function, or anything else that gives one when it is looked up on an instance."""
    if isinstance(attribute, staticmethod | classmethod):
        return callable(attribute.__func__)
    is_value = inspect.isdatadescriptor(attribute) or isinstance(attribute, cached_property | type)
    return hasattr(type(attribute), "__get__") and not is_value


def _public_methods(cls: type) -> list[str]:
    names = [name for name, attribute in vars(cls).items() if not name.startswith("_") and _is_method(attribute)]
    if not names:
        raise AttributeError(f"{cls.__qualname__} defines no public methods")
    return names


def _own_method(cls: type, name: str) -> None:
    """See that `cls` itself defines the method, so that timing it leaves its base classes alone."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), None)
    if owner is None:
        raise AttributeError(f"{cls.__qualname__} has no method {name}")
    attribute = vars(owner)[name]
    if not _is_method(attribute):
        raise _CannotTime(f"it is a {type(attribute).__name__}, not a method. Name the function that uses it")
    if cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) != _HEAP_TYPE:
        raise _CannotTime(f"{cls.__qualname__} is written in C and cannot be changed. Name the function that calls it")
    if owner is not cls:
        is_dynamic = inspect.isfunction(attribute) and is_plain(attribute)
        put(cls, name, inherited_method(cls, name) if is_dynamic else attribute)


def _wrap_method(cls: type, name: str, wrap: Wrap) -> None:
    attribute = vars(cls)[name]
    if isinstance(attribute, staticmethod | classmethod):
        put(cls, name, type(attribute)(wrap(attribute.__func__, None)))
    elif inspect.isfunction(attribute):
        put(cls, name, wrap(attribute, name))
    elif _is_method(attribute):
        method = as_method(attribute)
        with ignoring(Exception):
            method = disguise(method, getattr(cls, name))
        put(cls, name, _TimedDescriptor(attribute, wrap(method, name)))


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
