"""Work given to a ThreadPoolExecutor keeps its parent. Outside any timed call, it is tied to the place that gave it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.pool_waits import PooledJob, follow_waiter, wait_site
from pipeinstr.adapters.request_jobs import RequestJobs
from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        Patch("concurrent.futures.thread:ThreadPoolExecutor.submit", _keeping_parent, in_subclasses=False),
        Patch("concurrent.futures._base:_create_and_install_waiters", _following_waiters, in_aliases=False),
    ]


def _following_waiters(install: Function, _: Placement) -> Function:
    follow = follow_waiter
    return disguise(lambda fs, *args, **kwargs: follow(install(fs, *args, **kwargs), fs), install)


def _keeping_parent(original: Function, placement: Placement) -> Function:
    recorder, site = placement.recorder, wait_site(placement.recorder)
    jobs = RequestJobs(recorder)

    def submit_for(caller: Span, pool: Any, function: Function, args: Any, kwargs: Any) -> Any:
        if jobs.is_in_request() and jobs.is_waited_for():
            function, args = jobs.timed(function, args)
        job = PooledJob(site, caller, pool, function)
        try:
            future = original(pool, job, *args, **kwargs)
        except BaseException:
            job.end()
            raise
        job.follow(future)
        return future

    def tied(function: Function) -> Function:
        if recorder.current.get() is not None:  # a call that has ended
            return Bound(recorder, function)
        if recorder.locator is not None:
            try:
                return recorder.as_own_time(recorder.locator.hand_over, function)  # type: ignore[no-any-return]
            except Exception as error:
                warn_of_fault("follow a job to its thread", error)
        return function

    def submit(self: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (caller := recorder.current_span()) is not None:
            return submit_for(caller, self, fn, args, kwargs)
        return original(self, tied(fn), *args, **kwargs)

    return disguise(submit, original)
