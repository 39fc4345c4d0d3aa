"""Notices when a program calls `model.forward` or another method of a torch module, from outside any model.

Once a module class has an instance, a descriptor takes the place of each of its methods. On the class, and inside a
model, that gives the method itself, so layers get no further frame. Only elsewhere does it give a wrapper.

The wrappers close over functions alone: for a module that compiled code builds, dynamo refuses other objects.
"""

from __future__ import annotations

import gc
import inspect
import operator
import os
import sys
from collections.abc import Callable
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakSet

from pipeinstr.adapters.torch.dynamo import hide_from_dynamo
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.changes import put
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument.portable import reduce_portably
from pipeinstr.instrument.wrappers import Function, disguise, is_plain

# Only `forward` is watched in these: torch's other methods manage a module, and adapters cover the rest.
_ONLY_FORWARD = ("torch.", "sentence_transformers.", "ultralytics.engine.", "transformers.generation.")
# Its own names are odd ones, so that they hide none of the method's.
_WRAPPER = """
def make(_pipeinstr_is_compiling, _pipeinstr_route, _pipeinstr_method):
    def method({parameters}):
        if not _pipeinstr_is_compiling() and _pipeinstr_route():
            return _pipeinstr_route()({arguments})
        return _pipeinstr_method({arguments})
    return method
"""


class MethodWatcher:
    def __init__(self, get_scope: Callable[[], object], is_eager: Callable[[], bool], run: Function) -> None:
        """`get_scope` gives None outside any model. `run` gets a method's name and function, then its arguments."""
        self.get_scope, self.is_eager, self.run = get_scope, is_eager, run
        self._base = sys.modules["torch"].nn.Module
        self._classes: WeakSet[type] = WeakSet()
        self._has_compiled = False

    def module_patches(self) -> tuple[Patch, ...]:
        """On the two ways in which a module comes to be."""
        return (
            Patch("torch.nn:Module.__setstate__", self._watching_class, in_subclasses=False),
            Patch("torch.nn:Module.__init__", self._watching_all_classes, in_subclasses=False),
        )

    def dynamo_patch(self) -> Patch:
        """In a version without this target there is no telling when dynamo traces, so we make way at its import."""
        return Patch(
            "torch._dynamo.output_graph:OutputGraph.__init__",
            self._making_way_first,
            in_subclasses=False,
            is_optional=True,
            if_missing=self._make_way_for_dynamo,
        )

    def _making_way_first(self, original: Function, _: Placement) -> Function:
        make_way = self._make_way_for_dynamo

        def __init__(*args: Any, **kwargs: Any) -> None:
            make_way()
            original(*args, **kwargs)

        return disguise(__init__, original)

    def _make_way_for_dynamo(self) -> None:
        """Dynamo follows only plain functions, as in `super().forward(x)`. So from now on, classes hold only those."""
        if not self._has_compiled:
            self._has_compiled = True
            for cls in list(self._classes):
                for name, attribute in list(vars(cls).items()):
                    if type(attribute) is _WatchedMethod:
                        setattr(cls, name, attribute.as_function())

    def _watching_all_classes(self, original: Function, placement: Placement) -> Function:
        """`_watching_class`, and the classes of the modules that were made before we came."""
        hide_from_dynamo(_WatchedMethod.__get__)
        is_being_imported = getattr(sys.modules["torch"].__spec__, "_initializing", False)
        if not is_being_imported:
            classes_in_use = {id(cls): cls for cls in map(type, gc.get_objects())}
            for cls in classes_in_use.values():
                if issubclass(cls, self._base):
                    self._watch(cls)
        return self._watching_class(original, placement)

    def _watching_class(self, original: Function, _: Placement) -> Function:
        # Not when the class is defined: its decorators expect functions, and most of a library's classes go unused.
        compiling = sys.modules["torch"].compiler.is_dynamo_compiling

        def watch(cls: type) -> None:
            if self.is_eager():
                self._watch(cls)

        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not compiling():
                watch(self.__class__)
            return original(self, *args, **kwargs)

        disguised = disguise(method, original)
        hide_from_dynamo(disguised)
        hide_from_dynamo(watch)
        return disguised

    def _watch(self, cls: type) -> None:
        with ignoring(Exception):  # a metaclass may refuse
            if cls in self._classes:
                return
            for base in cls.__mro__:
                if base is not self._base and base not in self._classes:
                    self._classes.add(base)
                    self._watch_own_methods(base)

    def _watch_own_methods(self, cls: type) -> None:
        for name, attribute in list(vars(cls).items()):
            if self._may_run_network(cls, name, attribute):
                watched = _WatchedMethod(self, name, attribute)
                put(cls, name, watched.as_function() if self._has_compiled else watched)

    def _may_run_network(self, cls: type, name: str, attribute: Any) -> bool:
        if type(attribute) is not FunctionType or not is_plain(attribute) or cls.__module__.startswith("torch.jit"):
            return False
        is_timed = hasattr(attribute, "_pipeinstr")
        if name == "forward":
            has_adapter = is_timed and cls.__module__.startswith(_ONLY_FORWARD)
            # torch.fx generates a class and its `forward` for each graph.
            return not (has_adapter or cls.__module__.startswith("torch.fx"))
        return not (
            is_timed or name.startswith("__") or hasattr(self._base, name) or cls.__module__.startswith(_ONLY_FORWARD)
        )


class _WatchedMethod:
    def __init__(self, watcher: MethodWatcher, name: str, function: FunctionType) -> None:
        self.watched_function = self.__wrapped__ = function
        self._watcher, self._name, self._get_scope = watcher, name, watcher.get_scope

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self.watched_function
        if self._get_scope() is not None or not self._watcher.is_eager():
            return MethodType(self.watched_function, instance)
        return MethodType(self._wrapper, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """For code that takes the method from the class's `__dict__`."""
        return self.watched_function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A class that is pickled by value takes along nothing of ours."""
        return operator.getitem, ((self.watched_function,), 0)

    def as_function(self) -> Function:
        """The wrapper, unless each layer would pay for it, or TorchScript would miss the method's closure."""
        code = getattr(inspect.unwrap(self.watched_function), "__code__", None)
        can_wrap = self._name != "forward" and code is not None and set(code.co_freevars) <= {"__class__"}
        return self._wrapper if can_wrap else self.watched_function

    @cached_property
    def _wrapper(self) -> Function:
        function, watcher = self.watched_function, self._watcher
        with ignoring(Exception):
            wrapper = _with_parameters_of(
                function, _Route(watcher.is_eager, partial(watcher.run, self._name, function))
            )
            # Dynamo starts no graph in torch's own files. Given such a method, it needs the wrapper to start at.
            if not function.__code__.co_filename.startswith(sys.modules["torch"].__path__[0] + os.sep):
                hide_from_dynamo(wrapper)
            return wrapper
        return function


class _Route:
    """Where a wrapper sends its calls. It is left behind when the wrapper is pickled."""

    def __init__(self, is_eager: Callable[[], bool], run: Function) -> None:
        self.is_eager, self.run = is_eager, run

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_portably(None, (), "is_eager")


def _with_parameters_of(function: FunctionType, route: _Route) -> Function:
    """A wrapper with the very same parameters, since programs read them from `model.forward.__code__`."""
    signature = inspect.signature(FunctionType(function.__code__, {}, closure=function.__closure__))
    parameters = str(signature)[1:-1]
    arguments = ", ".join(map(_as_argument, signature.parameters.values()))

    def find_route() -> Function | None:
        return route.run if route.is_eager() else None

    hide_from_dynamo(find_route)
    compiling = sys.modules["torch"].compiler.is_dynamo_compiling
    source = _WRAPPER.format(parameters=parameters, arguments=arguments)
    namespace: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), namespace)
    wrapper = disguise(namespace["make"](compiling, find_route, function), function)
    wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return wrapper


def _as_argument(parameter: inspect.Parameter) -> str:
    """The source that passes a parameter on."""
    if parameter.kind is parameter.KEYWORD_ONLY:
        return f"{parameter.name}={parameter.name}"
    return str(parameter)
