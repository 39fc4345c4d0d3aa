"""The one way in which a library is changed. Hooks, targets, loading and every adapter are made of patches."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from pipeinstr.config import split_target
from pipeinstr.hooks import methods
from pipeinstr.hooks.changes import put, put_in_namespace
from pipeinstr.hooks.misfits import attaching
from pipeinstr.hooks.private_wrapt import resolve
from pipeinstr.instrument.wrappers import Function
from pipeinstr.record.recorder import Recorder


class Placement(NamedTuple):
    """Where a wrapper is about to be put."""

    recorder: Recorder
    target: str
    owner: Any  # the module, class or object that holds the function
    method: str | None  # its name, if its first argument is an instance


class Slot(NamedTuple):
    """An attribute that a patch's `find` has chosen."""

    owner: Any
    attribute: str
    method: str | None = None  # as in a Placement


@dataclass(frozen=True)
class Patch:
    """Puts `wrap(function, placement)` in the place of `module:qualname`, once the program imports `module`.

    A class means its `__call__`, and `Class.*` its public methods. `wrap` may give back the function, to leave it be.
    """

    target: str
    wrap: Callable[[Any, Placement], Any]
    _: KW_ONLY
    in_subclasses: bool = True  # a method's overrides too, also those that are defined later
    only_in_subclasses: bool = False  # the base class need not have the method
    in_aliases: bool = True  # a function's other names in its package too
    is_optional: bool = False  # a version that lacks the target is no misfit
    if_missing: Callable[[], None] | None = None  # is called for such a version
    find: Callable[[type], Iterable[Slot]] | None = None  # chooses what to wrap in a class, where no name could

    def __post_init__(self) -> None:
        if split_target(self.target) is None:
            raise ValueError(f"a patch's target is module:qualname, not {self.target!r}")

    @property
    def module_name(self) -> str:
        return self.target.partition(":")[0]

    @property
    def qualname(self) -> str:
        return self.target.partition(":")[2]

    def apply(self, recorder: Recorder, module: Any) -> None:
        """Make the change. Call this inside `all_or_none`, which takes it back if it fails half-way."""
        if self.is_optional and not _has(module, self.qualname):
            if self.if_missing is not None:
                self.if_missing()
            return
        path, _, name = self.qualname.rpartition(".")
        owner = resolve(module, path) if path else module
        if isinstance(owner, type):
            names = methods.public_methods(owner) if name == "*" else [name]
            for method in names:
                self._patch_method(recorder, owner, method)
            return
        original = resolve(owner, name)
        if not isinstance(original, type):
            self._patch_function(recorder, owner, name, original)
        elif self.find is None:
            self._patch_method(recorder, original, "__call__")
        else:
            self._in_family(recorder, original, partial(self._wrap_slots, recorder, self.find))

    def _patch_function(self, recorder: Recorder, owner: Any, name: str, original: Any) -> None:
        wrapper = self.wrap(original, Placement(recorder, self.target, owner, None))
        put(owner, name, wrapper)
        if self.in_aliases:
            _replace_aliases(self.module_name.partition(".")[0], name, original, wrapper)

    def _patch_method(self, recorder: Recorder, base: type, name: str) -> None:
        def wrap_in(cls: type) -> None:
            def wrap(function: Function, method: str | None) -> Any:
                return self.wrap(function, Placement(recorder, self.target, cls, method))

            if name in vars(cls):
                methods.wrap_method(cls, name, wrap)

        if not self.only_in_subclasses:
            methods.own_method(base, name)
        self._in_family(recorder, base, wrap_in)

    def _wrap_slots(self, recorder: Recorder, find: Callable[[type], Iterable[Slot]], cls: type) -> None:
        for owner, attribute, method in find(cls):
            original = vars(owner)[attribute]
            put(owner, attribute, self.wrap(original, Placement(recorder, self.target, owner, method)))

    def _in_family(self, recorder: Recorder, base: type, change: Callable[[type], None]) -> None:
        """A subclass may be anyone's, so one that refuses the change does not cost the others theirs."""

        def change_subclass(cls: type, is_part: bool = False) -> None:
            with attaching(recorder, self.target, is_part=is_part):
                change(cls)

        change(base)
        if self.in_subclasses:
            for subclass in methods.subclasses_of(base):
                change_subclass(subclass, is_part=True)
            methods.on_new_subclass(base, change_subclass)


# What an adapter gives. The patches in a tuple are on one module, and stand or fall together.
Patches = Sequence[Patch | tuple[Patch, ...]]


def _has(owner: Any, qualname: str) -> bool:
    """Looks without asking: a stand-in for a class whose dependency is missing raises when it is asked."""
    for name in qualname.split("."):
        owner = inspect.getattr_static(owner, name, None)
        if owner is None:  # which has an __init__ of its own
            return False
    return True


def _replace_aliases(package: str, name: str, original: Any, wrapper: Any) -> None:
    """`torch.load` is `torch.serialization.load`, which the package's modules took before it was hooked."""
    for module_name, module in sys.modules.copy().items():
        if module_name.partition(".")[0] == package and issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # asking a lazy module would load it
            if namespace.get(name) is original:
                put_in_namespace(namespace, name, wrapper)
