"""Tickets and batches: work that several requests wait for, and that is done once for all of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pipeinstr.instrument.sites import Options, Site
from pipeinstr.model.roles import Role
from pipeinstr.record.core import Span
from pipeinstr.record.mirrors import Wait
from pipeinstr.record.recorder import Recorder

_MAX_SITES = 1000


class Ticket:
    """Stands for a request's work while that waits. In another process it is as blank as one made with timing off."""

    __slots__ = ("is_used", "recorder", "wait")

    def __init__(self, recorder: Recorder, wait: Wait) -> None:
        self.recorder, self.wait, self.is_used = recorder, wait, False

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()

    def __copy__(self) -> Ticket:
        return self

    def __deepcopy__(self, _: object) -> Ticket:
        return self


class Batch:
    """Times a block as an entry point wherever it runs, since a batcher's task is often started by some request."""

    def __init__(self, site: Site, size: int, tickets: Iterable[Ticket] = ()) -> None:
        self._site, self._size, self._tickets = site, size, list(tickets)
        self._token: dict[str, Any] = {}
        self._span: Span | None = None
        self._caller: Span | None = None

    def __enter__(self) -> None:
        current = self._site.recorder.current
        self._caller = current.get()
        try:
            current.set(None)
            span = self._span = self._site.enter((self._size,), self._token)
            now = self._site.recorder.clock()
            for ticket in self._tickets:
                used = not ticket.is_used  # a ticket is spent by its first batch only
                ticket.is_used = True
                if span is None:
                    ticket.wait.latest.add_tickets(-used, now)
                else:
                    ticket.wait.latest.join(span, used, span.start)
        except BaseException as error:
            self.__exit__(type(error), error)
            raise

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None = None, *_: object) -> None:
        recorder, span = self._site.recorder, self._span
        is_here = span is None or recorder.current.get() is span  # not so when the collector closes a coroutine
        try:
            self._site.end(span, self._token, error)
            if span is not None:  # after the end, so that it falls in the same window of time
                span.path.add_size(self._size)
        finally:
            if is_here:
                recorder.current.set(self._caller)
            tickets, self._tickets, self._span, self._caller = self._tickets, [], None, None
        if span is not None:
            now = recorder.clock()
            for ticket in tickets:
                ticket.wait.latest.after_batch(span, now)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self.__exit__(kind, error)


class Batches:
    """Makes a recorder's tickets and batches. A location is `file:line`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sites: dict[tuple[Role, str], Site] = {}

    def enqueue(self, location: str) -> object:
        recorder = self._recorder
        if recorder.paused:
            return object()
        if (span := recorder.current_span()) is None:
            recorder.note(
                "enqueue() was called outside any timed call, so there is no request to give the wait to. "
                "Put @benchmark.timeit on the function that handles the request."
            )
            return object()
        wait = Wait.of(span, self.site(Role.QUEUE, location))
        wait.add_tickets(1, recorder.clock())
        return Ticket(recorder, wait)

    def batch(self, location: str, tickets: Iterable[object]) -> Batch:
        if not isinstance(tickets, Iterable):
            raise TypeError(f"batch takes a list of tickets, as in batch([ticket]), not one {type(tickets).__name__}")
        given = list(tickets)
        for ticket in given:
            if type(ticket) not in (Ticket, object) and ticket is not None:
                raise TypeError(f"batch takes the tickets that enqueue() returned, not a {type(ticket).__name__}")
        ours = [ticket for ticket in given if isinstance(ticket, Ticket) and ticket.recorder is self._recorder]
        return Batch(self.site(Role.BATCH, location), len(given), ours)

    def site(self, role: Role, location: str) -> Site:
        site = self._sites.get((role, location))
        if site is None:
            if len(self._sites) >= _MAX_SITES:
                self._sites.clear()
            options = Options(role.value, items=int if role is Role.BATCH else None, role=role)
            site = self._sites[role, location] = Site(self._recorder, location, options)
        return site
