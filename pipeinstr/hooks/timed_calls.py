"""Patches that time a call. Unlike a decorator, one may choose its operation at each call, from the arguments."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.hook import Hook
from pipeinstr.hooks.loads import count_load
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument import torch_modules
from pipeinstr.instrument.decoration import decoration_of, wrap_site
from pipeinstr.instrument.decorators import time_target
from pipeinstr.instrument.portable import reduce_portably
from pipeinstr.instrument.sites import Items, Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.run import MEASURED
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Recorder, recorders

Name = str | Callable[..., str | None] | None
_MAX_SITES = 1000
_timings: dict[str, Timing] = {}  # by target, for wrappers that another process pickled


@dataclass(frozen=True)
class Timing:
    """How a target's calls are timed. The first five fields are those of a `Hook`."""

    target: str
    _: KW_ONLY
    name: Name = None
    stage: str | None = None
    items: Items = None
    counters: Callable[..., Mapping[str, float]] | None = None
    before: Callable[..., None] | None = None  # gets a Call, then the arguments
    after: Callable[..., None] | None = None  # gets a Call, the result, then the arguments
    unless_staged: bool = False  # not inside an operation that has a stage
    is_load: bool = False
    names_its_source: Callable[..., bool] | None = None  # whether a load's arguments say what it loads


def timed(target: str, *, only_in_subclasses: bool = False, is_optional: bool = False, **timing: Any) -> Patch:
    """Gives each call a row. The other keywords are the fields of `Timing`."""
    wrap = partial(_wrap, Timing(target, **timing))
    return Patch(target, wrap, only_in_subclasses=only_in_subclasses, in_aliases=False, is_optional=is_optional)


def patch_for(hook: Hook) -> Patch:
    return timed(hook.target, name=hook.name, stage=hook.stage, items=hook.items, counters=hook.counters)


def timed_load(
    target: str, name: Name = None, *, in_subclasses: bool = True, names_its_source: Callable[..., bool] | None = None
) -> Patch:
    """Times what loads a model. Such a call is no iteration, and a version that lacks the target is no misfit.

    A function as `name` gives None for a call that is not to be timed. A call for which `names_its_source` is false
    is never taken for a repeated load.
    """
    wrap = partial(_wrap, Timing(target, name=name, is_load=True, names_its_source=names_its_source))
    return Patch(target, wrap, in_subclasses=in_subclasses, is_optional=True)


def timed_result(target: str, *, is_optional: bool = False, **timing: Any) -> Patch:
    """Like `timed`, for the function that the target returns."""
    timing_of_result = Timing(target, **timing)

    def wrap(function: Function, placement: Placement) -> Function:
        time = partial(timed_wrapper, placement.recorder, timing_of_result)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return time(function(*args, **kwargs), None)

        return disguise(wrapper, function)

    return Patch(target, wrap, in_aliases=False, is_optional=is_optional)


def timed_wrapper(recorder: Recorder, timing: Timing, function: Function, method: str | None) -> Any:
    """`method` is the attribute's name if the first argument is an instance, whose class then names the operation."""
    _timings[timing.target] = timing
    options = _options_for(recorder, timing)
    decoration = decoration_of(function, recorder)
    if decoration is not None:  # one operation, as the user named it
        function, options = decoration.target, decoration.options.over(options)
    qualname = str(getattr(function, "__qualname__", timing.target))
    site = _first_site(recorder, timing, options, method, qualname, location_of(function))
    wrapper = wrap_site(site, function)
    wrapper._pipeinstr = None
    return wrapper


def timed_when_needed(
    recorder: Recorder, timing: Timing, function: Function, method: str | None
) -> Callable[[], Function]:
    """Makes the `timed_wrapper` at its first use, since most of a library's methods are never called."""
    return cache(partial(timed_wrapper, recorder, timing, function, method))


def _wrap(timing: Timing, original: Any, placement: Placement) -> Any:
    recorder = placement.recorder
    if inspect.isfunction(original) or isinstance(placement.owner, type):
        return timed_wrapper(recorder, timing, original, placement.method)
    # Any other callable, such as a model or a cached function, is timed as `timeit` would time it.
    name = timing.name if isinstance(timing.name, str) else timing.target.partition(":")[2]
    return time_target(recorder, original, replace(_options_for(recorder, timing), name=name))


def _options_for(recorder: Recorder, timing: Timing) -> Options:
    is_automatic = timing.target not in recorder.targets
    return Options(stage=timing.stage, items=timing.items, is_automatic=is_automatic, target=timing.target)


class _HookSite(Site):
    adopts_any_iterator = True  # libraries have lazy iterators of their own

    def __init__(self, recorder: Recorder, location: str, options: Options, timing: Timing, method: str | None) -> None:
        self._timing = timing
        self._method_name = method
        self.method = method and sys.intern(f"{id(timing)}.{method}")
        self.sees_results = bool(timing.after or timing.counters)
        if timing.is_load:
            options = replace(options, role=Role.LOADING)
        elif self.sees_results or timing.before or callable(timing.name):
            options = replace(options, form=Form.HOOK)
        super().__init__(recorder, location, options, self._before if timing.before else None)
        if timing.is_load:
            self.prepare = self._count_load
        elif recorder.keeper is not None and method is not None:
            self.prepare = recorder.keeper.watching(timing.target, method, self.prepare)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.recorder.token, self._timing.target, self._method_name, self.op.name, self.op.location)
        return reduce_portably(
            _site_in_this_process, arguments, "enter leave end stepper current_span note_if_outlived"
        )

    def is_timed_under(self, path: Path) -> bool:
        self.recorder.mark_fired(self.options.target)
        if path.depth and path.op.name == self.op.name:  # the same name just above is the user's own decorator
            return False
        if self._timing.unless_staged and path.is_staged:
            return False
        if path.role is Role.LOADING and self.options.is_automatic:
            return False
        return super().is_timed_under(path)

    def before_outermost(self, span: Span) -> None:
        if self.role is Role.LOADING:  # it may happen only once, so it is never warm-up
            span.phase = MEASURED

    def take_result(self, span: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.role is Role.LOADING:  # an iterator that was loaded is not work still to come
            return result
        if self.sees_results:
            timing = self._timing
            with noting_misfit(self.recorder, timing.target):
                if timing.after is not None:
                    timing.after(Call(self.recorder, span), result, *args, **kwargs)
                if timing.counters is not None:
                    for name, amount in timing.counters(result, *args, **kwargs).items():
                        self.recorder.count(str(name), amount)
        return super().take_result(span, result, args, kwargs)

    def _count_load(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        names_its_source = self._timing.names_its_source
        with noting_misfit(self.recorder, self._timing.target):
            if names_its_source is None or names_its_source(*args, **kwargs):
                count_load(span, args, kwargs)

    def _before(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with noting_misfit(self.recorder, self._timing.target):
            self._timing.before(Call(self.recorder, span), *args, **kwargs)  # type: ignore[misc]


def _first_site(
    recorder: Recorder, timing: Timing, options: Options, method: str | None, qualname: str, location: str
) -> Site:
    """The site that the wrapper enters. If the name depends on the arguments, it only routes to the real ones."""
    name = options.name or timing.name
    if method is None and not callable(name):
        return _HookSite(recorder, location, replace(options, name=name or qualname), timing, None)
    sites: dict[tuple[str, type | None], Site] = {}
    by_class: dict[type, Site] = {}  # the core looks here before it asks `route`

    def route(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Site | None:
        with noting_misfit(recorder, timing.target):
            cls = type(args[0]) if method and args else None
            chosen = name(*args, **kwargs) if callable(name) else fixed_name(cls)
            if chosen is None and timing.is_load:
                return None
            return sites.get((str(chosen), cls)) or add_site(str(chosen), cls, args)
        return None

    def fixed_name(cls: type | None) -> str:
        if name:
            return str(name)
        if cls is None:
            return qualname
        return cls.__qualname__ if method == "__call__" else f"{cls.__qualname__}.{method}"

    def add_site(chosen: str, cls: type | None, args: tuple[Any, ...]) -> Site:
        where = location if cls is None else location_of(getattr(cls, str(method), None))
        site = _HookSite(recorder, where, replace(options, name=chosen), timing, method)
        is_torch_call = method == "__call__" and cls is not None and torch_modules.is_module(cls)
        if is_torch_call and torch_modules.has_parameters(args[0]):
            recorder.mark_as_model(site.op)
        if len(sites) < _MAX_SITES:
            sites[chosen, cls] = site
            if cls is not None and not callable(name):
                by_class[cls] = site
        return site

    router = _HookSite(recorder, location, replace(options, name=qualname), timing, method)
    router.route, router.by_class = route, by_class
    return router


def _site_in_this_process(token: str, target: str, method: str | None, name: str, location: str) -> Site | None:
    recorder, timing = recorders.get(token), _timings.get(target)
    if recorder is None or timing is None:
        return None
    return _first_site(recorder, timing, _options_for(recorder, timing), method, name, location)
