"""Wrappers for hooks. Unlike a decorator, a hook chooses its operation at each call, from the arguments."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pipeinstr.instrument import blocks, compile_guard, iterators, torch_modules
from pipeinstr.instrument.hook import BuiltInHook, Hook, Surround, is_staged
from pipeinstr.instrument.layers import decoration_of, wrap_site
from pipeinstr.instrument.options import Options, both, location_of, make_site
from pipeinstr.instrument.wrappers import Function, disguise, is_plain
from pipeinstr.model.amounts import as_amount
from pipeinstr.record.hot import Site
from pipeinstr.record.recorder import Recorder
from pipeinstr.record.span import Span, call_of, operation

_MAX_SITES = 1000


class noting_misfit:
    """Turns an error in a hook into a note. A class, since it is entered several times in each hooked call."""

    def __init__(self, recorder: Recorder, target: str) -> None:
        self._recorder = recorder
        self._target = target

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if isinstance(error, Exception):
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            self._recorder.note(
                f"The hook on {self._target} does not fit the installed version ({cause}), so some figures are "
                "missing. Upgrade pipeinstr, or name the code with INFER_BENCHMARK_TARGETS."
            )
        return isinstance(error, Exception)


def hooked(recorder: Recorder, hook: Hook, function: Function, method: str | None, fired: Callable[[], None]) -> Any:
    """`method` is the attribute's name if the first argument is an instance, whose class then names the operation."""
    if isinstance(hook, BuiltInHook) and hook.times_result:
        plain = Hook(hook.target, name=hook.name, stage=hook.stage)
        return _mapping_result(function, lambda result: hooked(recorder, plain, result, None, fired))
    options = Options(stage=hook.stage, items=hook.items, is_automatic=hook.target not in recorder.targets)
    decoration = decoration_of(function, recorder)
    if decoration is not None:  # one operation, as the user named it
        function, options = decoration.target, decoration.options.over(options)
    router = _Router(recorder, hook, options, function, method, fired)
    site = Site(recorder, operation(getattr(function, "__qualname__", hook.target), ""), route=router.route)
    wrapper = wrap_site(site, _observed(router, function) if is_plain(function) else function)
    wrapper._pipeinstr = None
    return wrapper


def surrounded(recorder: Recorder, surround: Surround, function: Function) -> Function:
    guard, run = compile_guard, _run_surrounded

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if guard.is_tracing():
            return function(*args, **kwargs)
        return run(recorder, surround, function, args, kwargs)

    return disguise(wrapper, function)


class _Router:
    def __init__(
        self,
        recorder: Recorder,
        hook: Hook,
        options: Options,
        function: Function,
        method: str | None,
        fired: Callable[[], None],
    ) -> None:
        self.recorder = recorder
        self.hook = hook
        self.extras = hook if isinstance(hook, BuiltInHook) else BuiltInHook(hook.target)
        self._options = options
        self._function = function
        self._method = method
        self._fired = fired
        self._sites: dict[tuple[str, type | None], Site] = {}

    def route(self, parent: Span | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Site | None:
        if self.extras.unless_staged and is_staged(parent):
            return None
        with noting_misfit(self.recorder, self.hook.target):
            cls = type(args[0]) if self._method and args else None
            name = self._name(cls, args, kwargs)
            site = self._sites.get((name, cls)) or self._new_site(name, cls, args)
            if parent is None:
                return site
            is_super_call = parent.call is not None and parent.call.hooked == self._identity(args)
            # The same name just above is the user's own decorator.
            return None if is_super_call or parent.op.name == name else site
        return None

    def observe(self, span: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with noting_misfit(self.recorder, self.hook.target):
            if self.extras.after is not None:
                self.extras.after(span, result, *args, **kwargs)
            for name, amount in (self.hook.counters(result, *args, **kwargs) if self.hook.counters else {}).items():
                blocks.count(self.recorder, str(name), as_amount(amount, name, signed=True))

    def _identity(self, args: tuple[Any, ...]) -> tuple[int, str | None, int]:
        return id(self.hook), self._method, id(args[0] if self._method and args else self)

    def _name(self, cls: type | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        name = self._options.name or self.hook.name
        if name is not None:
            return str(name(*args, **kwargs)) if callable(name) else name
        if cls is None:
            return str(getattr(self._function, "__qualname__", self.hook.target))
        return cls.__qualname__ if self._method == "__call__" else f"{cls.__qualname__}.{self._method}"

    def _new_site(self, name: str, cls: type | None, args: tuple[Any, ...]) -> Site:
        self._fired()
        code = self._function if cls is None else getattr(cls, str(self._method), self._function)
        site = make_site(self.recorder, name, location_of(code), self._options)
        site.prepare = both(self._prepare, site.prepare)
        if cls is not None and self._method == "__call__" and torch_modules.is_module(cls):
            site.op.has_parameters |= torch_modules.has_parameters(args[0])
        if len(self._sites) < _MAX_SITES:
            self._sites[name, cls] = site
        return site

    def _prepare(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call_of(span).hooked = self._identity(args)
        if self.extras.after or self.hook.counters:
            call_of(span).observer = self
        if self.extras.before is not None:
            with noting_misfit(self.recorder, self.hook.target):
                self.extras.before(span, *args, **kwargs)


def _observed(router: _Router, function: Function) -> Function:
    guard, observe = compile_guard, _observe

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not guard.is_tracing():
            observe(router, result, args, kwargs)
        return result

    return disguise(wrapper, function)


def _observe(router: _Router, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if hasattr(type(result), "__next__") and not isinstance(result, io.IOBase):
        iterators.LAZY_TYPES.add(type(result))  # a library's lazy iterator, whose work is still to come
    span = router.recorder.current.get()
    if span is not None and span.call is not None and span.call.observer is router:
        span.call.observer = None
        router.observe(span, result, args, kwargs)


def _mapping_result(function: Function, change: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return change(function(*args, **kwargs))

    return disguise(wrapper, function)


def _run_surrounded(
    recorder: Recorder, surround: Surround, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    with ExitStack() as stack:
        show = None
        with noting_misfit(recorder, surround.target):
            show = stack.enter_context(surround.manager(recorder, *args, **kwargs))
        result = function(*args, **kwargs)
        if show is not None:
            with noting_misfit(recorder, surround.target):
                show(result)
        return result
