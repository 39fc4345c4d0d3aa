"""Wrappers for hooks. Unlike a decorator, a hook may choose its operation at each call, from the arguments."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.hook import BuiltInHook, Hook, LoadingHook, Surround
from pipeinstr.hooks.loads import count_load
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.instrument import torch_modules
from pipeinstr.instrument.compile_guard import guard
from pipeinstr.instrument.decoration import decoration_of, wrap_site
from pipeinstr.instrument.portable import OnlyHere, reduce_portably
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import HOOK, LOADING
from pipeinstr.model.run import MEASURED
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Recorder, recorders

_MAX_SITES = 1000
_hooks: dict[str, Hook] = {}  # by target, for wrappers that another process pickled


def hooked(recorder: Recorder, hook: Hook, function: Function, method: str | None) -> Any:
    """`method` is the attribute's name if the first argument is an instance, whose class then names the operation."""
    if isinstance(hook, BuiltInHook) and hook.times_result:
        plain = Hook(hook.target, name=hook.name, stage=hook.stage, items=hook.items)
        return _mapping_result(function, lambda result: hooked(recorder, plain, result, None))
    _hooks[hook.target] = hook
    options = options_for(recorder, hook)
    decoration = decoration_of(function, recorder)
    if decoration is not None:  # one operation, as the user named it
        function, options = decoration.target, decoration.options.over(options)
    qualname = str(getattr(function, "__qualname__", hook.target))
    wrapper = wrap_site(_first_site(recorder, hook, options, method, qualname, location_of(function)), function)
    wrapper._pipeinstr = None
    return wrapper


def options_for(recorder: Recorder, hook: Hook) -> Options:
    is_automatic = hook.target not in recorder.targets
    return Options(stage=hook.stage, items=hook.items, is_automatic=is_automatic, target=hook.target)


def surrounded(recorder: Recorder, surround: Surround, function: Function) -> Function:
    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        with ExitStack() as stack:
            show = None
            with noting_misfit(recorder, surround.target):
                show = stack.enter_context(surround.manager(Call(recorder), *args, **kwargs))
            result = function(*args, **kwargs)
            if show is not None:
                with noting_misfit(recorder, surround.target):
                    show(result)
            return [result]

    torch_guard, around = guard, OnlyHere(run)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        results = None if torch_guard.is_tracing() else around.run(args, kwargs)
        return results[0] if results else function(*args, **kwargs)

    return disguise(wrapper, function)


class _HookSite(Site):
    adopts_any_iterator = True  # libraries have lazy iterators of their own

    def __init__(self, recorder: Recorder, location: str, options: Options, hook: Hook, method: str | None) -> None:
        self._hook = hook
        self._extras = extras = hook if isinstance(hook, BuiltInHook) else BuiltInHook(hook.target)
        self._method_name = method
        self.method = method and sys.intern(f"{id(hook)}.{method}")
        self.sees_results = bool(extras.after or hook.counters)
        if isinstance(hook, LoadingHook):
            options = replace(options, form=LOADING)
        elif self.sees_results or extras.before or callable(hook.name):
            options = replace(options, form=HOOK)
        super().__init__(recorder, location, options, self._before if extras.before else None)
        if options.form == LOADING:
            self.prepare = count_load

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.recorder.token, self._hook.target, self._method_name, self.op.name, self.op.location)
        return reduce_portably(
            _site_in_this_process, arguments, "enter leave end stepper current_span note_if_outlived"
        )

    def is_timed_under(self, path: Path) -> bool:
        self.recorder.mark_fired(self.options.target)
        # The same name just above is the user's own decorator.
        if (path.depth and path.op.name == self.op.name) or (self._extras.unless_staged and path.is_staged):
            return False
        if path.form == LOADING and self.options.is_automatic:
            return False
        return super().is_timed_under(path)

    def before_outermost(self, span: Span) -> None:
        if self.form == LOADING:  # it may happen only once, so it is never warm-up
            span.phase = MEASURED

    def take_result(self, span: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.form == LOADING:  # an iterator that was loaded is not work still to come
            return result
        if self.sees_results:
            with noting_misfit(self.recorder, self._hook.target):
                if self._extras.after is not None:
                    self._extras.after(Call(self.recorder, span), result, *args, **kwargs)
                if self._hook.counters is not None:
                    for name, amount in self._hook.counters(result, *args, **kwargs).items():
                        self.recorder.count(str(name), amount)
        return super().take_result(span, result, args, kwargs)

    def _before(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with noting_misfit(self.recorder, self._hook.target):
            self._extras.before(Call(self.recorder, span), *args, **kwargs)  # type: ignore[misc]


def _first_site(
    recorder: Recorder, hook: Hook, options: Options, method: str | None, qualname: str, location: str
) -> Site:
    """The site that the wrapper enters. If the name depends on the arguments, it only routes to the real ones."""
    name = options.name or hook.name
    if method is None and not callable(name):
        return _HookSite(recorder, location, replace(options, name=name or qualname), hook, None)
    sites: dict[tuple[str, type | None], Site] = {}
    by_class: dict[type, Site] = {}

    def route(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Site | None:
        with noting_misfit(recorder, hook.target):
            cls = type(args[0]) if method and args else None
            given = name(*args, **kwargs) if callable(name) else name or _method_name(cls, method) or qualname
            if given is None and isinstance(hook, LoadingHook):
                return None
            chosen = str(given)
            site = sites.get((chosen, cls))
            if site is None:
                where = location if cls is None else location_of(getattr(cls, str(method), None))
                site = _HookSite(recorder, where, replace(options, name=chosen), hook, method)
                if (
                    method == "__call__"
                    and cls
                    and torch_modules.is_module(cls)
                    and torch_modules.has_parameters(args[0])
                ):
                    recorder.mark_as_model(site.op)
                if len(sites) < _MAX_SITES:
                    sites[chosen, cls] = site
                    by_class.update({cls: site} if cls and not callable(name) else {})
            return site
        return None

    router = _HookSite(recorder, location, replace(options, name=qualname), hook, method)
    router.route, router.by_class = route, by_class
    return router


def _method_name(cls: type | None, method: str | None) -> str | None:
    return cls and (cls.__qualname__ if method == "__call__" else f"{cls.__qualname__}.{method}")  # type: ignore[return-value]


def _site_in_this_process(token: str, target: str, method: str | None, name: str, location: str) -> Site | None:
    recorder, hook = recorders.get(token), _hooks.get(target)
    if recorder is None or hook is None:
        return None
    return _first_site(recorder, hook, options_for(recorder, hook), method, name, location)


def _mapping_result(function: Function, change: Callable[[Any], Any]) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return change(function(*args, **kwargs))

    return disguise(wrapper, function)
