"""Times torch modules, classes and instances, without hooks: a hook turns off some modules' fast paths."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from pipeinstr.instrument.functions import Function, disguise
from pipeinstr.instrument.layers import wrap
from pipeinstr.instrument.options import Options, location_of
from pipeinstr.record.recorder import Recorder
from pipeinstr.record.span import Span

# A timed instance holds only a string under this name, so that its copies and checkpoints need nothing of ours.
_MARK = "_pipeinstr_timed"
_CALLS_PROBED = 32

_instance_calls: dict[str, Function] = {}


def is_module(cls: type) -> bool:
    base = getattr(sys.modules.get("torch.nn"), "Module", None)
    return base is not None and issubclass(cls, base)


def timed_call(recorder: Recorder, cls: Any, call: Function, options: Options) -> Function:
    """The timed `__call__` for a module class whose untimed one is `call`."""
    module_call = sys.modules["torch.nn"].Module.__call__
    if call is module_call:
        call = _inherited_call(cls)
    runs_forward = getattr(call, "__wrapped__", None) is module_call
    timed: Function = wrap(recorder, call, options, location_of(cls.forward if runs_forward else call), _Probe())
    return timed


def time_instance(recorder: Recorder, module: Any, options: Options) -> Any:
    """Mark `module`, and have its class time the instances that are marked."""
    cls: Any = type(module)
    original = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    name = type(original).__qualname__ if options.name is None else options.name
    if not getattr(vars(cls).get("__call__"), "_pipeinstr_dispatches", False):
        cls.__call__ = _dispatching_call(cls)
    location = location_of(getattr(original, "forward", None))
    mark = f"{recorder.token} {id(cls)} {name} {location} {options.stage} {id(options.items)}"
    if mark not in _instance_calls:
        untimed = cls.__call__.__wrapped__
        _instance_calls[mark] = wrap(recorder, untimed, replace(options, name=name), location, _Probe())
    vars(module)[_MARK] = mark
    return module


def _inherited_call(cls: Any) -> Function:
    """Looks the base's `__call__` up each time, because torch.fx and torch.export replace it while they trace."""
    parent_of: Any = super

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return parent_of(cls, self).__call__(*args, **kwargs)

    return disguise(call, cls.__call__)


def _dispatching_call(cls: Any) -> Function:
    untimed = vars(cls).get("__call__") or _inherited_call(cls)
    find, type_of, mark = timed_call_of, type, _MARK

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type_of(self) is cls and mark in self.__dict__:
            return (find(self.__dict__[mark]) or untimed)(self, *args, **kwargs)
        return untimed(self, *args, **kwargs)

    dispatching: Any = disguise(call, untimed)
    dispatching._pipeinstr_dispatches = True
    dispatching._pipeinstr = None
    return dispatching  # type: ignore[no-any-return]


def timed_call_of(mark: str) -> Function | None:
    return _instance_calls.get(mark)


class _Probe:
    """Finds out from its first calls whether an operation is a module with weights."""

    def __init__(self) -> None:
        self.calls_left = _CALLS_PROBED

    def __call__(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.calls_left > 0 and not span.op.has_parameters:
            self.calls_left -= 1
            try:
                span.op.has_parameters = next(args[0].parameters(), None) is not None
            except Exception:  # a class that gives `parameters` its own meaning
                self.calls_left = 0
