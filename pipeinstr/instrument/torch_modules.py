"""Times torch modules, classes and instances, without hooks: a hook turns off some modules' fast paths."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from pipeinstr.common.interrupts import ignoring
from pipeinstr.instrument import compile_guard
from pipeinstr.instrument.decoration import wrap
from pipeinstr.instrument.sites import Options, location_of
from pipeinstr.instrument.wrappers import Function, disguise, inherited_method
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

_MARK = "_pipeinstr_timed"
_CALLS_PROBED = 32


class _Mark:
    """How one instance is timed. It pickles as a plain string, so that a checkpoint needs nothing of ours."""

    def __init__(self, cls: type, location: str, options: dict[Recorder, Options]) -> None:
        self.key = os.urandom(8).hex()
        self.class_id = str(id(cls))
        self.location = location
        self.options = options
        self._timed: dict[Function, Function] = {}
        _marks[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.key,)

    def __deepcopy__(self, memo: object) -> _Mark:
        return self

    def timed(self, untimed: Function) -> Function:
        if untimed not in self._timed:
            call = untimed
            for recorder, options in self.options.items():
                call = wrap(recorder, call, options, self.location, _WeightsCheck())
            self._timed[untimed] = call
        return self._timed[untimed]


_traced_classes: set[str] = set()
_marks: WeakValueDictionary[str, _Mark] = WeakValueDictionary()


def is_module(cls: type) -> bool:
    base = getattr(sys.modules.get("torch.nn"), "Module", None)
    return base is not None and issubclass(cls, base)


def timed_call(recorder: Recorder, cls: Any, call: Function, options: Options) -> Function:
    """The timed `__call__` for a module class whose untimed one is `call`."""
    where = location_of(call)
    if where == location_of(sys.modules["torch.nn"].Module.__call__):
        where = location_of(cls.forward)
    timed: Function = wrap(recorder, call, options, where, _WeightsCheck())
    return timed


def time_instance(recorder: Recorder, module: Any, options: Options) -> Any:
    """Mark `module`, and have its class time the instances that are marked."""
    # A lazy module changes class at its first call.
    for cls in filter(None, (type(module), getattr(module, "cls_to_become", None))):
        if getattr(vars(cls).get("__call__"), "_pipeinstr_dispatches", None) is not cls:
            cls.__call__ = _dispatching_call(cls)
    original = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    mark = _mark_of(module)
    by_recorder = {} if mark is None else dict(mark.options)
    earlier = by_recorder.get(recorder, Options(type(original).__qualname__))
    by_recorder[recorder] = replace(options.over(earlier), name=earlier.name if options.name is None else options.name)
    vars(module)[_MARK] = _Mark(type(module), location_of(getattr(original, "forward", None)), by_recorder)
    if str(id(type(module))) in _traced_classes:  # dynamo will reuse its graph, and not trace this instance
        _report_traced(str(id(type(module))))
    return module


def is_marked(module: Any) -> bool:
    return _mark_of(module) is not None


def has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def size_of(parameter: Any) -> int:
    """A lazy module's parameters have no size before its first call."""
    return 1 if type(parameter).__name__ == "UninitializedParameter" else int(parameter.numel())


def _mark_of(module: Any) -> _Mark | None:
    mark = module.__dict__.get(_MARK)
    return _marks.get(mark) if isinstance(mark, str) else mark


def _dispatching_call(cls: Any) -> Function:
    untimed = vars(cls).get("__call__") or inherited_method(cls)
    guard, mark_name, mark_of, report, class_id = compile_guard.guard, _MARK, _mark_of, _report_traced, str(id(cls))

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if mark_name in self.__dict__:
            # Dynamo must not see the mark, or it would compile each instance apart.
            if guard.is_tracing():
                report(class_id)
            elif (mark := mark_of(self)) is not None:
                return mark.timed(untimed)(self, *args, **kwargs)
        return untimed(self, *args, **kwargs)

    dispatching: Any = disguise(call, untimed)
    dispatching._pipeinstr_dispatches = cls
    dispatching._pipeinstr = None
    return dispatching  # type: ignore[no-any-return]


@compile_guard.run_while_tracing
def _report_traced(class_id: str) -> None:
    _traced_classes.add(class_id)
    for mark in list(_marks.values()):
        if mark.class_id == class_id:
            for recorder, options in mark.options.items():
                compile_guard.guard.report_traced(recorder.token, str(options.name))


class _WeightsCheck:
    """Finds out from its first calls whether an operation is a module with weights."""

    def __init__(self) -> None:
        self.calls_left = _CALLS_PROBED

    def __call__(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.calls_left -= 1
        with ignoring(Exception):  # a class that gives `parameters` its own meaning
            if has_parameters(args[0]):
                span.site.recorder.mark_as_model(span.site.op)
        if self.calls_left <= 0 or span.site.op.has_parameters:
            span.site.prepare = None
