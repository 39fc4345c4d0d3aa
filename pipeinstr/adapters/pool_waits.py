"""A timed call's wait for a thread of a full ThreadPoolExecutor, as queue time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pipeinstr.common.forwarding import Forwarding
from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.sites import Options, Site
from pipeinstr.instrument.tasks import current_task
from pipeinstr.model.labels import POOL_WAIT
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.tree import UNKNOWN_LOCATION
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

_JOBS = "_pipeinstr_jobs"  # on a pool and in a span's memo: the ids of their jobs that have not ended
_TURN = "_pipeinstr_turn"  # on the future of a job that is queued
_WAITING_METHODS = ("result", "exception")
_NO_ARGUMENTS: dict[str, Any] = {}


def wait_site(recorder: Recorder) -> Site:
    site = Site(recorder, UNKNOWN_LOCATION, Options(POOL_WAIT, is_automatic=True, role=Role.QUEUE, form=Form.HOOK))
    site.needs_parent = True
    return site


class PooledJob(Bound):
    """A job that a timed call gives to a pool.

    A call that has another job under way is waiting for work, and not for a thread. One that never asks for the result
    is not waiting at all.
    """

    def __init__(self, site: Site, caller: Span, pool: Any, function: Callable[..., Any]) -> None:
        super().__init__(site.recorder, function)
        if caller.memo is None:
            caller.memo = {}
        in_pool, of_caller = vars(pool).setdefault(_JOBS, set()), caller.memo.setdefault(_JOBS, set())
        self._turn = _Turn(site, not of_caller and len(in_pool) >= getattr(pool, "_max_workers", len(in_pool) + 1))
        self._unfinished: tuple[set[int], ...] = in_pool, of_caller
        for jobs in self._unfinished:
            jobs.add(id(self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._turn.leave_queue()
            return super().__call__(*args, **kwargs)
        finally:
            self.end()  # before its future is done, which lets the caller give the next

    def follow(self, future: Any) -> None:
        if (turn := self._turn).is_queued:
            if current_task() is not None:  # which is about to await it
                turn.start_wait()
            else:
                vars(future).update({name: partial(turn.wait_in, getattr(future, name)) for name in _WAITING_METHODS})
                vars(future)[_TURN] = turn
        future.add_done_callback(partial(_forget, self._unfinished, id(self), turn))

    def end(self) -> None:
        for jobs in self._unfinished:
            jobs.discard(id(self))


class _Turn:
    """A job's place in the queue. A future keeps its callbacks, so this must not keep the program's function alive."""

    def __init__(self, site: Site, is_queued: bool) -> None:
        self._site, self.is_queued = site, is_queued
        self._waits: list[Span] = []

    def wait_in(self, wait: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            self.start_wait()
            return wait(*args, **kwargs)
        finally:
            self._end_waits()

    def start_wait(self) -> None:
        if not self.is_queued:
            return
        current = self._site.recorder.current
        before = current.get()
        try:
            if (span := self._site.enter((), _NO_ARGUMENTS)) is not None:
                self._waits.append(span)
        finally:
            current.set(before)
        if not self.is_queued:  # it has started meanwhile
            self._end_waits()

    def leave_queue(self) -> None:
        self.is_queued = False
        self._end_waits()

    def _end_waits(self) -> None:
        while self._waits:
            try:
                span = self._waits.pop()
            except IndexError:  # another thread took the last
                return
            span.site.end(span, _NO_ARGUMENTS, None)


def follow_waiter(waiter: Any, futures: Iterable[Any]) -> Any:
    """`wait` and `as_completed` block on the event of a waiter. Of a call's jobs, only the first can be queued."""
    turns = (turn for future in futures if (turn := getattr(future, "__dict__", {}).get(_TURN)) is not None)
    if (queued := next((turn for turn in turns if turn.is_queued), None)) is not None:
        waiter.event = _TimedEvent(waiter.event, queued)
    return waiter


class _TimedEvent(Forwarding):
    def __init__(self, event: Any, turn: _Turn) -> None:
        self.__wrapped__ = event
        self.wait = partial(turn.wait_in, event.wait)


def _forget(unfinished: tuple[set[int], ...], job: int, turn: _Turn, future: Any) -> None:
    for name in (*_WAITING_METHODS, _TURN):
        vars(future).pop(name, None)
    turn.leave_queue()
    for jobs in unfinished:  # it may have been cancelled, or have run in another interpreter
        jobs.discard(job)
