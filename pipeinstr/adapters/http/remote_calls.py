"""Times calls over the network. The reply may be read after the function has returned, as the rest of the same call.

`timed` would not do: it repeats a call for INFER_BENCHMARK_ITERS, hands back a stand-in for a lazy result, counts a
stream's first item from its first step, and quotes errors in its notes.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pipeinstr.common.interrupts import raise_if_interrupt
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument import compile_guard
from pipeinstr.instrument.generators import Unawaited
from pipeinstr.instrument.proxy import Proxy
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.roles import Role
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Recorder

# Gives a call's name and items from its arguments, or None if it is not to be timed.
Describe = Callable[..., tuple[str, int] | None]
# Sees what a step of a call gave, while the call still runs.
Look = Callable[["RemoteCall", Any], None]


class RemoteCall:
    """One request and the reading of its reply, in steps. The time between two steps is the program's own."""

    def __init__(self, span: Span, target: str) -> None:
        self._span, self._target = span, target
        self._recorder: Recorder = span.site.recorder
        self._is_followed = self._has_token = False
        self._last_token_at = 0
        self._totals: dict[str, int] = {}

    def step(self, work: Callable[[], Any], look: Look | None = None) -> Any:
        token = object()
        try:
            self._span.resume(token)
            result = work()
            self._end_step(token, result, look)
        except BaseException as error:
            self._span.suspend(token, False, error)
            raise
        return result

    async def await_step(self, work: Callable[[], Awaitable[Any]], look: Look | None = None) -> Any:
        token = object()
        try:
            self._span.resume(token)
            result = await work()
            self._end_step(token, result, look)
        except BaseException as error:
            self._span.suspend(token, False, error)
            raise
        return result

    def keep_open(self) -> None:
        """More steps follow, until one raises or ends an iterator, or this is closed or dropped."""
        self._is_followed = self._span.goes_on = True
        self._span.cut(self._recorder.clock())  # counts the call where the request was made
        self._recorder.follow(self._span, self)

    def close(self) -> None:
        if not self._span.is_running:
            self._span.close()

    def mark_token(self) -> None:
        """The running step has brought a token."""
        self._has_token = True

    def count_up_to(self, name: str, total: int) -> None:
        """Some servers send running totals with each piece of a reply."""
        if (more := total - self._totals.get(name, 0)) > 0:
            self._totals[name] = total
            self._recorder.count(name, more)

    def _end_step(self, token: object, result: Any, look: Look | None) -> None:
        span = self._span
        is_timed = self._recorder.current_span() is span
        if is_timed and look is not None:
            with _noting_kind_of_misfit(self._recorder, self._target):
                look(self, result)
        if not (is_timed and self._is_followed):
            span.suspend(token, False, None)
            return
        span.site.leave(span, None, (), {})  # unlike `suspend`, this pauses the call without counting an item
        if self._has_token:
            span.add_item(max(span.elapsed - self._last_token_at, 0))
            self._has_token, self._last_token_at = False, span.elapsed


class _Pieces(Proxy):
    """Stands in for an iterator over a reply. Each piece is a step of the call."""

    def __init__(self, wrapped: Any, call: RemoteCall, look: Look | None = None) -> None:
        self._self_call, self._self_look = call, look


class TimedPieces(_Pieces):
    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self._self_call.step(self.__wrapped__.__next__, self._self_look)


class TimedAsyncPieces(_Pieces):
    def __aiter__(self) -> Any:
        return self

    def __anext__(self) -> Any:
        return self._self_call.await_step(self.__wrapped__.__anext__, self._self_look)


def remote_call(
    target: str,
    describe: Describe,
    look: Look,
    *,
    stage: str | None = None,
    is_async: bool = False,
    is_optional: bool = False,
) -> Patch:
    """Times a method that makes a request. `look` sees its result."""
    wrap = partial(remote_wrapper, describe=describe, look=look, stage=stage, is_async=is_async)
    return Patch(target, wrap, in_subclasses=False, is_optional=is_optional)


def remote_wrapper(
    method: Function, placement: Placement, describe: Describe, look: Look, stage: str | None, is_async: bool
) -> Function:
    """`is_async` says that even a plain function returns a coroutine."""
    requests = _RemoteMethod(placement.recorder, placement.target, method, describe, look, stage)
    run = requests.start_awaitable if is_async else requests.run
    guard, run_async, bind = compile_guard.guard, requests.run_async, partial

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs) if guard.is_tracing() else run(args, kwargs)

    async def coroutine_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await run_async(bind(method, *args, **kwargs), args, kwargs)

    return disguise(coroutine_wrapper if inspect.iscoroutinefunction(method) else wrapper, method)


class _RemoteMethod:
    """The calls of one method."""

    def __init__(
        self, recorder: Recorder, target: str, method: Function, describe: Describe, look: Look, stage: str | None
    ) -> None:
        self._recorder, self._target, self._method = recorder, target, method
        self._describe, self._look, self._stage = describe, look, stage
        self._sites: dict[str, Site] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call, work = self._open(args, kwargs), partial(self._method, *args, **kwargs)
        return work() if call is None else call.step(work, self._look)

    async def run_async(self, work: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._open(args, kwargs)
        return await (work() if call is None else call.await_step(work, self._look))

    def start_awaitable(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a plain function that checks its arguments at once, and returns a coroutine."""
        result = self._method(*args, **kwargs)
        if not inspect.iscoroutine(result):
            return result
        unawaited = Unawaited(result)
        timed: Any = self.run_async(lambda: unawaited.coroutine, args, kwargs)
        timed.__name__, timed.__qualname__ = result.__name__, result.__qualname__
        return timed

    def _open(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RemoteCall | None:
        parent = self._recorder.current_span()
        if self._recorder.paused or (parent is not None and _covers_requests(parent.path)):
            return None
        with _noting_kind_of_misfit(self._recorder, self._target):
            if (description := self._describe(*args, **kwargs)) is not None:
                name, items = description
                if name not in self._sites:
                    options = Options(name, stage=self._stage, is_automatic=True, role=Role.REMOTE)
                    self._sites[name] = _RemoteSite(self._recorder, location_of(self._method), options)
                if (span := self._sites[name].open((), {})) is not None:
                    span.items = items
                    return RemoteCall(span, self._target)
        return None


class _RemoteSite(Site):
    def is_timed_under(self, path: Path) -> bool:
        return not _covers_requests(path) and super().is_timed_under(path)

    def before_outermost(self, span: Span) -> None:
        if self.recorder.config.iters:
            self.recorder.note(
                f"INFER_BENCHMARK_ITERS did not repeat {self.op.name}, since a request may cost money or change "
                "something on the server. To repeat it, move it into a timed function."
            )


def _covers_requests(path: Path | None) -> bool:
    """A redirect, a retry or a download is part of the call that it serves."""
    while path is not None and path.role not in (Role.LOADING, Role.REMOTE):
        path = path.parent
    return path is not None


class _noting_kind_of_misfit(noting_misfit):
    """Leaves out the error's message, which may quote an address, a key or a prompt."""

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if error is None:
            return False
        raise_if_interrupt(error)
        return super().__exit__(kind, RuntimeError(type(error).__name__), None)
