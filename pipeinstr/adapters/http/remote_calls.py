"""One call over the network: its tries, the sleeps between them, and the reading of its reply.

`timed` would not do: it repeats a call for INFER_BENCHMARK_ITERS, hands back a stand-in for a lazy result, counts a
stream's first item from its first step, and quotes errors in its notes.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any
from weakref import ref

from pipeinstr.common.interrupts import raise_if_interrupt
from pipeinstr.common.unpatched import thread
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.instrument.proxy import Proxy
from pipeinstr.instrument.sites import Site
from pipeinstr.instrument.tasks import current_task
from pipeinstr.instrument.web.requests import running_request
from pipeinstr.model.labels import FAILED_REPLIES, PAUSE_AFTER_FAILURE_MS
from pipeinstr.model.model_call import MODEL_CALL, ModelCall
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

# Sees what a step of a call gave, while the call still runs.
Look = Callable[["RemoteCall", Any], None]
# Gives the status of a result or an exception, if it says that the server failed or was limiting its clients.
FailureOf = Callable[[Any], str | None]

_FAILURE = RuntimeError()
# A call that comes sooner or later than this after a failure is the program's next, and no retry.
_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 20_000_000, 120_000_000_000
_ALIKE = 0.2
# The name of the latest call here, its end, and whether its reply was a failure.
_latest_reply: ContextVar[tuple[str, int, bool] | None] = ContextVar("pipeinstr_remote_reply", default=None)
# By a call's name, the latest pauses that came after a success.
_usual_pauses: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=3))


class RemoteCall:
    """One request and the reading of its reply, in steps. The time between two steps is the program's own.

    A client that retries does so inside the first step. Each try and each sleep then takes over with a span of its own.
    """

    def __init__(self, span: Span, target: str, failure_of: FailureOf, model_call: ModelCall | None) -> None:
        self._site: Site = span.site
        self._recorder: Recorder = span.site.recorder
        self._target, self._failure_of, self._model_call = target, failure_of, model_call
        self._runner = _runner()
        self._token: object = None  # of the latest step
        self._failure: str | None = None  # the status of the present try
        self._has_reply = self._is_followed = self._has_failed = False
        self._new_chunks = self._last_chunk_at = 0
        self._totals: dict[str, int] = {}
        self._pause_ns = self._pause_since_failure()
        self._take(span)

    @staticmethod
    def running(recorder: Recorder) -> RemoteCall | None:
        """The one that is waiting for its reply on this thread or task, with no other timed call inside it."""
        span = recorder.current_span()
        weak = span.memo.get("remote call") if span is not None and span.memo else None
        call: RemoteCall | None = weak and weak()
        if call is None or call._has_reply or call._runner != _runner():
            return None
        return call

    def step(self, work: Callable[[], Any], look: Look | None = None) -> Any:
        token = self._token = object()
        try:
            self._span.resume(token)
            result = work()
            self._end_step(token, result, look)
        except BaseException as error:
            self._end_raising(token, error)
            raise
        return result

    async def await_step(self, work: Callable[[], Awaitable[Any]], look: Look | None = None) -> Any:
        token = self._token = object()
        try:
            self._span.resume(token)
            result = await work()
            self._end_step(token, result, look)
        except BaseException as error:
            self._end_raising(token, error)
            raise
        return result

    def keep_open(self) -> None:
        """More steps follow, until one raises or ends an iterator, or this is closed or dropped."""
        self._is_followed = self._span.goes_on = True
        self._span.cut(self._recorder.clock())  # counts the call where the request was made
        self._recorder.follow(self._span, self)

    def close(self, has_failed: bool = False) -> None:
        """End it now, or else with the step that is running. Only that step can say that it has failed."""
        self._is_followed = False
        self._has_failed |= has_failed
        if not self._span.is_running:
            self._span.close()

    def mark_chunk(self) -> None:
        """The running step has brought a token, or another piece of a stream."""
        self._new_chunks += 1

    def count_up_to(self, name: str, total: int) -> None:
        """Some servers send running totals with each piece of a reply."""
        if (more := total - self._totals.get(name, 0)) > 0:
            self._totals[name] = total
            self._recorder.count(name, more)

    def as_own_time(self, function: Callable[..., None], /, *args: Any) -> None:
        """Call `function`, and leave its time out of the program's figures."""
        self._recorder.as_own_time(function, *args)

    def begin_inner_request(self) -> None:
        """A client that this one is built on sends a request. After a failed one, that is the next try."""
        if self._failure is not None:
            self.fail_try()
            self.go_on_as()

    def note_inner_reply(self, failure: str | None) -> None:
        self._failure = failure

    def fail_try(self) -> None:
        self._count_failure()
        self._span.suspend(self._token, False, _FAILURE)

    def go_on_as(self, site: Site | None = None) -> None:
        """The running step goes on as a new call of `site`, or else as the next try."""
        self._span.suspend(self._token, False, None)
        if (span := (site or self._site).open((), {})) is not None:
            self._take(span)
            span.resume(self._token)

    def _pause_since_failure(self) -> int:
        """The only sign of a retry loop that is the program's own, or an unknown library's."""
        latest = _latest_reply.get()
        if latest is None:
            return 0
        forget_reply()
        name, replied_at, has_failed = latest
        pause = self._recorder.clock() - replied_at
        if name != self._site.op.name or not _SHORTEST_PAUSE_NS <= pause < _LONGEST_PAUSE_NS:
            return 0
        if not has_failed:
            _usual_pauses[name].append(pause)
            return 0
        # A program that paces its calls, or polls, waits as long whatever the reply.
        return 0 if any(abs(pause - usual) <= _ALIKE * usual for usual in tuple(_usual_pauses[name])) else pause

    def _take(self, span: Span) -> None:
        self._span = span
        span.memo = {"remote call": ref(self)}  # weak, since dropping this is what ends an abandoned stream
        if span.site is self._site:  # and not a sleep between two tries
            span.memo[MODEL_CALL] = self._model_call

    def _end_step(self, token: object, result: Any, look: Look | None) -> None:
        span = self._span
        if self._recorder.current_span() is not span:
            span.suspend(token, False, None)
            return
        if not self._has_reply and self._take_reply(result):
            span.suspend(token, False, _FAILURE)
            return
        if look is not None:
            with noting_kind_of_misfit(self._recorder, self._target):
                look(self, result)
        if self._is_followed:
            span.site.leave(span, None, (), {})  # unlike `suspend`, this pauses the call without counting an item
            self._add_chunks()
            return
        if self._new_chunks:
            span.cut(self._recorder.clock())
            self._add_chunks()
        span.suspend(token, False, _FAILURE if self._has_failed else None)

    def _end_raising(self, token: object, error: BaseException) -> None:
        try:
            if not self._has_reply and self._recorder.current_span() is self._span:
                self._take_reply(error)
            if not isinstance(error, Exception) and (request := running_request()) is not None:
                request.note_cancelled(self._span.home or self._span.path)
        finally:
            self._span.suspend(token, False, error)

    def _take_reply(self, outcome: Any) -> bool:
        """Whether its status is a failure."""
        self._has_reply = True
        with noting_kind_of_misfit(self._recorder, self._target):
            self._failure = self._failure_of(outcome) or self._failure
        if self._pause_ns:
            self._recorder.count(PAUSE_AFTER_FAILURE_MS, self._pause_ns / 1e6)
        has_failed = self._failure is not None
        self._count_failure()
        _latest_reply.set((self._site.op.name, self._recorder.clock(), has_failed))
        return has_failed

    def _count_failure(self) -> None:
        if self._failure is not None:
            self._recorder.count(FAILED_REPLIES + self._failure, 1)
            self._failure = None

    def _add_chunks(self) -> None:
        span = self._span
        while self._new_chunks:
            self._new_chunks -= 1
            span.add_item(max(span.elapsed - self._last_chunk_at, 0))
            self._last_chunk_at = span.elapsed


def _runner() -> tuple[int, int]:
    """Only the context that started a span can put another in its place."""
    return thread.get_ident(), id(current_task())


def forget_reply() -> None:
    """The sleep that follows it has a row, so it is not to be counted as a pause too."""
    if _latest_reply.get() is not None:
        _latest_reply.set(None)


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


class noting_kind_of_misfit(noting_misfit):
    """Leaves out the error's message, which may quote an address, a key or a prompt."""

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if error is None:
            return False
        raise_if_interrupt(error)
        return super().__exit__(kind, RuntimeError(type(error).__name__), None)
