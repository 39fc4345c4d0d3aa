"""A request as an entry point, and the steps that every framework's requests have."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, timed_function
from pipeinstr.model.labels import BLOCKING_NS, FULL_NS, POOL_WAIT, POSTPROCESSING, PREPROCESSING, UNMATCHED
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.tree import UNKNOWN_LOCATION
from pipeinstr.record import route_figures
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import NEVER, Recorder

READ, PARSE, SERIALISE, SEND = "read request", "parse request", "serialise", "send"
_STAGES = {READ: PREPROCESSING, PARSE: PREPROCESSING, SERIALISE: POSTPROCESSING, SEND: POSTPROCESSING}
# A client may send any word as the method, and a route may accept all.
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY"))
RPC = "gRPC"  # in the place of a method
_MAX_ROUTES = 1000
_NO_LIMIT = 1 << 31  # threads in a pool
_NO_ARGUMENTS: dict[str, Any] = {}
_FAILURE = RuntimeError()

current: ContextVar[Request | None] = ContextVar("pipeinstr_request", default=None)


def running_request() -> Request | None:
    request = current.get()
    return request if request is not None and request.is_open else None


class Service:
    """The sites that all requests of one recorder share."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.unmatched = self._site(UNMATCHED, Role.REQUEST)
        self.unmatched.may_be_renamed = True
        self.steps = {name: self._site(name, Role.STEP, stage) for name, stage in _STAGES.items()}
        self.send, self.pool_wait = self.steps[SEND], self._site(POOL_WAIT, Role.QUEUE)
        self.routes: dict[tuple[str, str], Site] = {}
        self.first_request_ns: int | None = None
        self.look_at_wait_from = -NEVER
        self.latest_wait_ns = 0  # it stands in for the waits that a busy server has no time to measure

    def route(self, method: str, template: str, handler: Any) -> Site:
        method = method if method in _METHODS or method == RPC else "OTHER"
        site = self.routes.get((method, template))
        if site is None:
            if len(self.routes) >= _MAX_ROUTES:
                self.recorder.note(f"Only {_MAX_ROUTES:,} routes are told apart, and the rest count as {UNMATCHED}.")
                return self.unmatched
            name, location = f"{method} {template}", location_of(handler)
            site = self.routes[method, template] = self._site(name, Role.REQUEST, location=location)
        return site

    def timed_step(self, name: str, function: Function) -> Function:
        """`function`, as the step `name` of whichever request is running. Outside one it is not timed."""
        return timed_function(self.steps[name], function)

    def _site(self, name: str, role: Role, stage: str | None = None, location: str = UNKNOWN_LOCATION) -> Site:
        kind = Site if role is Role.REQUEST else _StepSite
        return kind(self.recorder, location, Options(name, stage=stage, is_automatic=True, role=role, form=Form.HOOK))


class _StepSite(Site):
    """Timed only inside a request."""

    is_frameworks = True

    def __init__(self, recorder: Recorder, location: str, options: Options) -> None:
        super().__init__(recorder, location, options)
        self.needs_parent = True

    def is_timed_under(self, path: Path) -> bool:
        """Reading or serialising inside a step that has a stage is part of that step."""
        outermost = path
        while outermost.parent is not None and outermost.parent.depth:
            outermost = outermost.parent
        return (
            outermost.role is Role.REQUEST and not (self.op.label and path.is_staged) and super().is_timed_under(path)
        )


_services: dict[str, Service] = {}


def service_of(recorder: Recorder) -> Service:
    return _services.get(recorder.token) or _services.setdefault(recorder.token, Service(recorder))


def times_requests(recorder: Recorder) -> bool:
    """ITERS repeats an outermost handler and STRICT allows only one level of calls, so neither has room for them."""
    return not (recorder.config.iters or recorder.config.strict)


class Request:
    """It begins as unmatched, since only the framework can find its route, after the middleware has run."""

    span: Span
    in_flight_at: Path | None = None  # a reset or a trace may move the span from there
    is_open = is_routed = False
    status = 0
    prefix = ""  # the template under which the application that routes it is mounted
    handler: Any = None
    last_chunk_ns: int | None = None
    _counts: tuple[tuple[str, float], ...] = ()
    _holds: tuple[tuple[int, int], ...] = ()
    _cancelled: tuple[Path, ...] = ()  # one for each remote call that was cancelled
    _excused: tuple[Path, ...] = ()
    _wait: int | None = None  # before the application, as we measured it
    _proxy_wait: int | None = None  # and by X-Request-Start

    def __init__(self, service: Service, method: str) -> None:
        self.service, self.method = service, method

    def begin(self) -> bool:
        """Make it the current call and the current request. False if nothing is being recorded."""
        span = self.service.unmatched.enter((), _NO_ARGUMENTS)
        if span is not None:
            self.span, self.is_open = span, True
            current.set(self)
        return self.is_open

    def name_route(self, template: str, handler: Any) -> None:
        if not self.is_routed:
            self.is_routed, self.handler, service = True, handler, self.service
            template = self.prefix + template
            site = service.routes.get((self.method, template)) or service.route(self.method, template, handler)
            if site is not service.unmatched and self.span.is_running:
                service.recorder.rename(self.span, site)
            if self.is_open:
                self.count_in_flight()
            if self._holds:
                self._count_holds()

    def count_in_flight(self) -> None:
        """It is counted once it has its route. Call this sooner if it may have to wait before that."""
        if self.in_flight_at is not None:
            route_figures.add_in_flight(self.in_flight_at, -1)
        self.in_flight_at = path = self.span.path
        route_figures.add_in_flight(path, 1)

    def start_step(self, site: Site) -> Span | None:
        """Start a step that is not the current call, so that it can end on another thread or in another context."""
        variable = self.service.recorder.current
        before = variable.get()
        try:
            return site.enter((), _NO_ARGUMENTS)
        finally:
            variable.set(before)

    @staticmethod
    def end_step(step: Span | None) -> None:
        if step is not None:
            step.site.end(step, _NO_ARGUMENTS, None)

    def mark_chunk(self) -> None:
        """A piece of a streamed reply is ready."""
        now = self.service.recorder.clock()
        since = self.span.start if self.last_chunk_ns is None else self.last_chunk_ns
        self.span.add_item(max(now - since, 0))
        self.last_chunk_ns = now

    def count(self, name: str, amount: float = 1) -> None:
        if self.is_open and not self.is_routed:  # it is not yet known whose count this is
            self._counts += ((name, amount),)
        else:
            self.span.path.counter(name).add_amount(amount)

    def count_hold(self, start: int, end: int) -> None:
        """It has kept its event loop to itself."""
        if self.is_open and not self.is_routed:
            self._holds += ((start, end),)
        elif (locator := self.service.recorder.locator) is not None:
            locator.count_hold(self.span.path, start, end, end - start >= BLOCKING_NS)

    def count_thread_time(self, start: int, pool_size: object) -> None:
        """From `start` until now, it had one of the server's threads."""
        if type(pool_size) is int and 0 < pool_size < _NO_LIMIT:  # or else it is unknown, or as good as infinite
            route_figures.add_pool_time(self.span.path, max(self.service.recorder.clock() - start, 0), pool_size)

    def _count_holds(self) -> None:
        holds, self._holds = self._holds, ()
        for start, end in holds:
            self.count_hold(start, end)

    def end(self, has_raised: bool = False) -> None:
        if self.is_open:
            if self.prefix and self.status != 404:  # a mounted application that has no routes of its own
                self.name_route("/{path}", None)
            self.is_open, self.handler = False, None
            self._count_reply(has_raised)  # first, since ending the span is what writes the files
            has_failed = has_raised or self.status >= 500
            if not has_failed:
                self.span.excuse(self._is_excused)
            self.span.site.end(self.span, _NO_ARGUMENTS, _FAILURE if has_failed else None)
            for name, amount in self._counts:
                self.count(name, amount)
            if self._holds:
                self._count_holds()

    def note_cancelled(self, remote_call: Path) -> None:
        self._cancelled += (remote_call,)

    def _is_excused(self, path: Path) -> bool:
        """An exception that left the handler, in a request that has not failed, was a reply or the client's leaving.

        So it is no error of the calls that it passed through, which are asked about from the outside in. A remote call
        that failed by itself stays an error.
        """
        if path.role is Role.REMOTE:
            if path not in self._cancelled:
                return False
            at = self._cancelled.index(path)  # its earlier tries may have failed by themselves
            self._cancelled = self._cancelled[:at] + self._cancelled[at + 1 :]
        if path not in self._excused and (path.parent in self._excused or self._raises_to_framework(path)):
            self._excused += (path,)
        return path in self._excused

    def _raises_to_framework(self, path: Path) -> bool:
        """Whether it is the handler, the generator of the reply, or a step of the framework's own."""
        route = self.span.path
        if path.parent is route and (path.role is Role.HANDLER or self.last_chunk_ns is not None):
            return True
        return path.op.location == route.op.location or any(path.op is step.op for step in self.service.steps.values())

    def _count_reply(self, has_raised: bool) -> None:
        service, span = self.service, self.span
        if self._wait is not None:
            service.latest_wait_ns = self._wait if self._wait >= FULL_NS else 0
        wait_ns = service.latest_wait_ns
        if self._proxy_wait is not None and self._proxy_wait > wait_ns:
            wait_ns = self._proxy_wait
        status = self.status
        if has_raised and not status:  # the server answers for the application
            status = 500
        path, took_ns = span.path, service.recorder.clock() - span.start
        route_figures.add_request(
            path, took_ns + wait_ns if took_ns > 0 else wait_ns, status, self.in_flight_at is path
        )
        if self.in_flight_at is not path and self.in_flight_at is not None:
            route_figures.add_in_flight(self.in_flight_at, -1)
