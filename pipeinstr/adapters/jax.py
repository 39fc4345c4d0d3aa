"""JAX: a row for each function that the program gives to `jax.jit`, when it is called outside any transformation."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import partial
from types import MethodType, ModuleType
from typing import Any

from pipeinstr.adapters.jax_arrays import is_jax_tracing, waits
from pipeinstr.adapters.nested_models import networks, run_without_rows
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import Timing, timed_when_needed
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.recorder import Recorder

_TARGET = "jax:jit"
# What these jit is a piece of their own work, not a step of the program.
_JITTING_FOR_THEMSELVES = ("jax", "jaxlib", "keras", "optax", "orbax")
# Any code may be jitted, and only its name tells what it is for.
_TRAINING = re.compile(r"(^|_)(train|training|fit)(_|$)", re.IGNORECASE)
_NO_MODEL = re.compile(r"(pre|post)_?proc|(^|_)(normali[sz]e|resize|crop|augment|nms|init)(_|$)", re.IGNORECASE)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    """Only the public name is replaced. Most of JAX takes `jit` from the module that defines it."""
    return [Patch(_TARGET, _timing_results, in_aliases=False)]


def _timing_results(original: Function, placement: Placement) -> Function:
    timed = partial(_timed, placement.recorder)
    get_frame, for_themselves, kind = sys._getframe, _JITTING_FOR_THEMSELVES, str

    def jit(*args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        if kind(get_frame(1).f_globals.get("__name__")).partition(".")[0] in for_themselves:
            return made
        if args:
            return timed(made)
        return lambda function: timed(made(function))  # it is a decorator with options

    wrapper = disguise(jit, original)
    wrapper.__module__ = "jax"  # where pickle finds it
    return wrapper


def _timed(recorder: Recorder, jitted: Any) -> Any:
    with noting_misfit(recorder, _TARGET):
        name = _name_of(jitted)
        if _TRAINING.search(name):
            return _Jitted(jitted, lambda: partial(run_without_rows, jitted))
        timing = Timing(
            _TARGET,
            name=f"jit({name})",
            stage=None if _NO_MODEL.search(name) else INFERENCE,
            items=_batch_size,
            unless_staged=True,
            **waits(recorder),
        )
        with_row = timed_when_needed(recorder, timing, jitted, None)

        def choose() -> Any:
            with noting_misfit(recorder, _TARGET):
                if not (networks.is_inside() or is_jax_tracing()):
                    return partial(networks.run, with_row())
            return jitted

        return _Jitted(jitted, choose)
    return jitted


def _name_of(jitted: Any) -> str:
    function = getattr(jitted, "__wrapped__", jitted)
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", "__call__"))
    return type(getattr(function, "__self__", function)).__name__ if name == "__call__" else name


def _batch_size(*args: Any, **kwargs: Any) -> int:
    """Weights are arguments too. They mostly come in a container, and where bare arrays disagree it is unknown."""
    shapes = (getattr(argument, "shape", None) for argument in (*args, *kwargs.values()))
    sizes = {shape[0] for shape in shapes if isinstance(shape, tuple) and len(shape) > 1}
    return sizes.pop() if len(sizes) == 1 else 0


class _Jitted:
    """Passes for a jitted function. Unlike a Proxy it leaves `__wrapped__` alone, which gives the unjitted one."""

    __slots__ = ("__weakref__", "_pipeinstr_choose", "_pipeinstr_jitted")
    _pipeinstr_choose: Callable[[], Function]
    _pipeinstr_jitted: Any

    def __init__(self, jitted: Any, choose: Callable[[], Function]) -> None:
        object.__setattr__(self, "_pipeinstr_jitted", jitted)
        object.__setattr__(self, "_pipeinstr_choose", choose)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._pipeinstr_choose()(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattribute__(self, name: str) -> Any:
        if name in ("_pipeinstr_choose", "_pipeinstr_jitted", "__call__", "__get__"):
            return object.__getattribute__(self, name)
        return getattr(self._pipeinstr_jitted, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._pipeinstr_jitted, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._pipeinstr_jitted, name)

    def __repr__(self) -> str:
        return repr(self._pipeinstr_jitted)
