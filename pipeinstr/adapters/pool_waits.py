"""A timed call's wait for a thread of a full ThreadPoolExecutor, as queue time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.sites import Options, Site
from pipeinstr.instrument.tasks import current_task
from pipeinstr.model.labels import POOL_WAIT
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.tree import UNKNOWN_LOCATION
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

_JOBS = "_pipeinstr_jobs"  # on a pool and in a span's memo: the ids of their jobs that have not ended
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
        self._site = site
        self._is_queued = not of_caller and len(in_pool) >= getattr(pool, "_max_workers", len(in_pool) + 1)
        self._unfinished: tuple[set[int], ...] = in_pool, of_caller
        self._waits: list[Span] = []
        for jobs in self._unfinished:
            jobs.add(id(self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._leave_queue()
            return super().__call__(*args, **kwargs)
        finally:
            self.end()  # before its future is done, which lets the caller give the next

    def follow(self, future: Any) -> None:
        if self._is_queued:
            if current_task() is not None:  # which is about to await it
                self._start_wait()
            else:
                future.result = partial(self._wait_for, future.result)
        future.add_done_callback(partial(_forget, self._unfinished, id(self), self._waits))

    def end(self) -> None:
        for jobs in self._unfinished:
            jobs.discard(id(self))

    def _wait_for(self, result: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._start_wait()
            return result(*args, **kwargs)
        finally:
            _end_waits(self._waits)

    def _start_wait(self) -> None:
        if not self._is_queued:
            return
        before = self._current.get()
        try:
            if (span := self._site.enter((), _NO_ARGUMENTS)) is not None:
                self._waits.append(span)
        finally:
            self._current.set(before)
        if not self._is_queued:  # it has started meanwhile
            _end_waits(self._waits)

    def _leave_queue(self) -> None:
        self._is_queued = False
        _end_waits(self._waits)


def _forget(unfinished: tuple[set[int], ...], job: int, waits: list[Span], future: Any) -> None:
    """It holds no job, since a future keeps its callbacks, and that would keep the program's function alive."""
    vars(future).pop("result", None)
    _end_waits(waits)
    for jobs in unfinished:  # it may have been cancelled, or have run in another interpreter
        jobs.discard(job)


def _end_waits(waits: list[Span]) -> None:
    while waits:
        try:
            span = waits.pop()
        except IndexError:  # another thread took the last
            return
        span.site.end(span, _NO_ARGUMENTS, None)
