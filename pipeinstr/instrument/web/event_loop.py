"""Measures how long a request holds its event loop at a time, and whether other requests wait meanwhile.

A request's coroutines are stepped from here, which works on any event loop and adds no timer to it.
"""

from __future__ import annotations

from collections.abc import Generator
from types import coroutine
from typing import Any

from pipeinstr.common.unpatched import thread
from pipeinstr.instrument.tasks import current_task
from pipeinstr.instrument.web.requests import Request, current
from pipeinstr.model.labels import BLOCKING_NS, LOOP_HOLD_MS, LOOP_HOLDS, LOOP_STALLS
from pipeinstr.record.route_figures import add_loop_time

_AWAIT_SAMPLE_NS = 2_000_000  # for each request that is running, so that a busy loop takes no more samples
_NOTABLE_NS, _LONG_NS, _STALL_NS = 1_000_000, 10_000_000, 25_000_000


class EventLoop:
    """What is known of the loop on one thread."""

    def __init__(self) -> None:
        self.requests = 0  # that have begun and not ended
        self.is_held = False
        self.uncounted_wait_ns = 0  # of its requests at an await, in their calls' own time
        self._held_long_until = 0
        self._turn: tuple[int, object] | None = None  # when the first hold of this turn began, and its task's id
        self._unwitnessed: tuple[Request, int, int] | None = None  # a long hold that no request has yet waited for

    def note_hold(self, request: Request, start: int, end: int) -> None:
        request.count_hold(start, end)
        if end - start >= _LONG_NS:
            self._held_long_until = end
        if end - start >= BLOCKING_NS:
            self._unwitnessed = request, start, end
            other_requests = self.requests - 1 if request.is_open else self.requests
            if other_requests > 0:
                self._note_waiter(start)
        if self._turn is None and (task := current_task()) is not None:
            self._turn = start, id(task)
            task.get_loop().call_soon(self._end_turn)  # it runs after all the tasks that are ready now

    def turn_wait_ns(self, now: int) -> int | None:
        """How long a request that starts now has been ready for at least, if others held the loop in this turn."""
        turn = self._turn
        return None if turn is None or turn[1] == id(current_task()) else max(now - turn[0], 0)

    def note_late_arrival(self, request: Request, since: int, now: int) -> None:
        """This is the only sign of a blocking task that is not stepped from here, such as a batcher."""
        self._note_waiter(since)
        if now - since >= _STALL_NS and self._held_long_until <= since:
            request.count(LOOP_STALLS)

    def _note_waiter(self, since: int) -> None:
        """Some request has been waiting from `since` on."""
        if self._unwitnessed is not None:
            (request, start, end), self._unwitnessed = self._unwitnessed, None
            if since < end - (end - start) // 10:
                request.count(LOOP_HOLDS)
                request.count(LOOP_HOLD_MS, (end - start) / 1e6)

    def _end_turn(self) -> None:
        self._turn = None


class _OnThisThread(thread._local):
    def __init__(self) -> None:
        self.loop = EventLoop()


here = _OnThisThread()


def watched(steps: Any) -> Any:
    """`steps` is a coroutine, or a step of an async generator. It needs driving if it runs in a task of its own."""
    request = current.get()
    if here.loop.is_held or request is None or not request.is_open or not hasattr(steps, "throw"):
        return steps
    return drive(request, steps)


@coroutine
def drive(request: Request, steps: Any) -> Generator[Any, Any, Any]:
    """The same as `await steps`."""
    loop, recorder = here.loop, request.service.recorder
    clock, resume, value = recorder.clock, steps.send, None
    held_ns = 0
    try:
        while True:
            start = None if loop.is_held else clock()  # or else an outer one of these is measuring
            try:
                loop.is_held = True
                value = resume(value)
            except StopIteration as stop:
                return stop.value
            finally:
                if start is not None:
                    loop.is_held = False
                    end = clock()
                    held_ns += end - start
                    if end - start >= _NOTABLE_NS:
                        loop.note_hold(request, start, end)
            if request.in_flight_at is None and request.is_open:  # it waits in a middleware
                request.count_in_flight()
            span = recorder.current_span()
            own_before = 0 if span is None else span.own_until(clock())
            try:
                resume, value = steps.send, (yield value)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                resume, value = steps.throw, error
            # No sampler sees a coroutine that is not running, so where it has waited is noted before it goes on.
            if span is not None and recorder.locator is not None:
                loop.uncounted_wait_ns += max(span.own_until(clock()) - own_before, 0)
                interval = _AWAIT_SAMPLE_NS * max(loop.requests, 1)
                if loop.uncounted_wait_ns >= interval:
                    # The remainder stays, or a long wait would take the time of the short ones before it.
                    samples, loop.uncounted_wait_ns = divmod(loop.uncounted_wait_ns, interval)
                    recorder.locator.count_await(steps, samples * interval)
    finally:
        value = None  # an exception would keep this frame alive through its own traceback
        if held_ns:
            add_loop_time(request.span.path, held_ns)
