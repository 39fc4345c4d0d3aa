"""Wraps a client's method that makes a request. Of clients built on each other, only the outermost is timed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pipeinstr.adapters.http.remote_calls import FailureOf, Look, RemoteCall, noting_kind_of_misfit
from pipeinstr.adapters.http.request_names import Description
from pipeinstr.hooks.patch import Patch, Placement
from pipeinstr.instrument import compile_guard
from pipeinstr.instrument.generators import Unawaited
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.roles import Role
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path

_TOO_MANY_REQUESTS = 429


def http_failure(outcome: Any) -> str | None:
    """Every client's response has its status under one of these names, and so has the exception that stands for it."""
    for name in ("status_code", "status"):
        status = getattr(outcome, name, None) if _is_response(outcome) else None
        if isinstance(status, int):
            return str(int(status)) if status == _TOO_MANY_REQUESTS or 500 <= status < 600 else None
    return None


def _is_response(outcome: Any) -> bool:
    """A reply that an SDK has parsed has whatever fields the server sent, and one of them may be called status."""
    return isinstance(outcome, Exception) or hasattr(outcome, "headers")


class Client(NamedTuple):
    """How to read the calls of a method."""

    describe: Callable[..., Description | None]  # gets the call's arguments. None leaves it untimed
    look: Look | None = None  # gets its result, unless that is a failure
    failure_of: FailureOf = http_failure


def remote_call(target: str, client: Client, *, is_async: bool = False, is_optional: bool = False) -> Patch:
    wrap = partial(remote_wrapper, client=client, is_async=is_async)
    return Patch(target, wrap, in_subclasses=False, is_optional=is_optional)


def remote_wrapper(method: Function, placement: Placement, client: Client, is_async: bool) -> Function:
    """`is_async` says that even a plain function returns a coroutine."""
    requests = RemoteMethod(placement, method, client)
    run = requests.start_awaitable if is_async else requests.run
    guard, run_async, bind = compile_guard.guard, requests.run_async, partial

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs) if guard.is_tracing() else run(args, kwargs)

    async def coroutine_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await run_async(bind(method, *args, **kwargs), args, kwargs)

    return disguise(coroutine_wrapper if inspect.iscoroutinefunction(method) else wrapper, method)


class RemoteMethod:
    """The calls of one method."""

    def __init__(self, placement: Placement, method: Function, client: Client) -> None:
        self._recorder, self._target = placement.recorder, placement.target
        self._method, self._client = method, client
        self._sites: dict[tuple[str, str | None], Site] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        work = partial(self._method, *args, **kwargs)
        if (call := self.open(args, kwargs)) is not None:
            return call.step(work, self._client.look)
        outer = self._begin_inside()
        result = work()
        self._tell(outer, result)
        return result

    async def run_async(self, work: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (call := self.open(args, kwargs)) is not None:
            return await call.await_step(work, self._client.look)
        outer = self._begin_inside()
        result = await work()
        self._tell(outer, result)
        return result

    def start_awaitable(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a plain function that checks its arguments at once, and returns a coroutine."""
        result = self._method(*args, **kwargs)
        if not inspect.iscoroutine(result):
            return result
        unawaited = Unawaited(result)
        timed: Any = self.run_async(lambda: unawaited.coroutine, args, kwargs)
        timed.__name__, timed.__qualname__ = result.__name__, result.__qualname__
        return timed

    def open(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RemoteCall | None:
        """The call with these arguments, which its first step starts. None if it is not to be timed."""
        parent = self._recorder.current_span()
        if self._recorder.paused or (parent is not None and _covers_requests(parent.path)):
            return None
        with noting_kind_of_misfit(self._recorder, self._target):
            description = self._client.describe(*args, **kwargs)
            if description is not None and (span := self._site(description).open((), {})) is not None:
                span.items = description.items
                return RemoteCall(span, self._target, self._client.failure_of, description.model_call)
        return None

    def _site(self, description: Description) -> Site:
        key = name, stage = description.name, description.stage
        if key not in self._sites:
            options = Options(name, stage=stage, is_automatic=True, role=Role.REMOTE)
            self._sites[key] = RemoteSite(self._recorder, location_of(self._method), options)
        return self._sites[key]

    def _begin_inside(self) -> RemoteCall | None:
        outer = RemoteCall.running(self._recorder)
        if outer is not None:
            outer.begin_inner_request()
        return outer

    def _tell(self, outer: RemoteCall | None, result: Any) -> None:
        """The outer client may retry, and then its own result never shows this status."""
        if outer is not None:
            with noting_kind_of_misfit(self._recorder, self._target):
                outer.note_inner_reply(self._client.failure_of(result))


class RemoteSite(Site):
    def is_timed_under(self, path: Path) -> bool:
        return not _covers_requests(path) and super().is_timed_under(path)

    def before_outermost(self, span: Span) -> None:
        if self.recorder.config.iters and self.role is Role.REMOTE:
            self.recorder.note(
                f"INFER_BENCHMARK_ITERS did not repeat {self.op.name}, since a request may cost money or change "
                "something on the server. To repeat it, move it into a timed function."
            )


def _covers_requests(path: Path | None) -> bool:
    """A redirect or a download is part of the call that it serves."""
    while path is not None and path.role not in (Role.LOADING, Role.REMOTE):
        path = path.parent
    return path is not None
