"""gRPC's servers: each call is a request, named by its method. On a pool, it begins with its wait for a thread."""

from __future__ import annotations

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import on_event_loop, step, writing_chunk
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.web.handlers import timed_view
from pipeinstr.instrument.web.requests import (
    READ,
    RPC,
    SERIALISE,
    Request,
    Service,
    running_request,
    service_of,
    times_requests,
)
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

# As gRPC's own documentation pairs them. Any other status is a 500.
_HTTP_STATUSES = {
    **dict.fromkeys(("INVALID_ARGUMENT", "FAILED_PRECONDITION", "OUT_OF_RANGE"), 400),
    **dict.fromkeys(("ALREADY_EXISTS", "ABORTED"), 409),
    **{"OK": 200, "UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "RESOURCE_EXHAUSTED": 429},
    **{"CANCELLED": 499, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504},
}
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_METHOD = "_pipeinstr_method"  # noted on the state of a call


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    wraps = {
        "_find_method_handler": _noting_method,
        "_handle_with_method_handler": _beginning_requests,
        "_unary_response_in_pool": _ending_requests,
        "_stream_response_in_pool": _ending_requests,
        "_call_behavior": _timing_handlers,
        "_send_response": _timing_chunks,
        "_abort": _noting_abort,
    }
    on_threads = [Patch(f"grpc._server:{name}", wrap, in_aliases=False) for name, wrap in wraps.items()]
    # Before this class came, those functions took other arguments, so none of them may be wrapped.
    on_threads.append(Patch("grpc._server:_Method.name", lambda name, _: name, in_subclasses=False))
    return [
        (*on_threads, step("grpc._server:_serialize_response", SERIALISE, in_aliases=False)),
        Patch("grpc.aio._server:Server.__init__", partial(_intercepting, package), in_subclasses=False),
    ]


def _http_status(code: Any, has_raised: bool) -> int:
    """`code` is the one that the handler has set, if any."""
    if code is None:
        return 500 if has_raised else 200
    return _HTTP_STATUSES.get(getattr(code, "name", ""), 500)


def _code_set_on(context: Any) -> Any:
    """An interceptor may have put an object of its own in the context's place."""
    with ignoring(Exception):
        return context.code()
    return None


def _kind_of(handler: Any) -> str:
    return _KINDS[2 * bool(handler.request_streaming) + bool(handler.response_streaming)]


class _PooledRequest(Request):
    """It begins on the server's own thread, and goes on in the call's context on one of the pool's."""

    for_a_thread: Span | None = None
    is_aborted = False
    _pool_size: object = None
    _got_thread_at: int | None = None

    def arrive(self, state: Any, handler: Any, pool: Any) -> None:
        if self.begin():
            self._pool_size = getattr(pool, "_max_workers", None)
            self.name_route(getattr(state, _METHOD, ""), getattr(handler, _kind_of(handler), None))
            self.for_a_thread = self.start_step(self.service.pool_wait)

    def take_thread(self) -> None:
        self.end_step(self.for_a_thread)
        self._got_thread_at = self.service.recorder.clock()

    def read(self, receive: Function) -> Any:
        reading = self.start_step(self.service.steps[READ])
        try:
            return receive()
        finally:
            self.end_step(reading)

    def finish(self, code: Any) -> None:
        self.end_step(self.for_a_thread)
        if self._got_thread_at is not None:
            self.count_thread_time(self._got_thread_at, self._pool_size)
        self.status = _http_status(code, self.is_aborted)
        self.end()

    def finish_if_cancelled(self, job: Any) -> None:
        if job.cancelled():  # its pool was shut down
            self.is_aborted = True
            self.finish(None)


def _running() -> _PooledRequest | None:
    request = running_request()
    return request if isinstance(request, _PooledRequest) else None


def _noting_method(find: Function, _: Placement) -> Function:
    key = _METHOD

    def wrapper(event: Any, state: Any, method: Any, *args: Any) -> Any:
        state.__dict__[key] = method.name() or event.call_details.method.decode(errors="replace")
        return find(event, state, method, *args)

    return disguise(wrapper, find)


def _beginning_requests(hand_over: Function, placement: Placement) -> Function:
    begin = partial(_begin, service_of(placement.recorder), hand_over)
    return disguise(lambda *args: begin(*args), hand_over)


def _begin(service: Service, hand_over: Function, event: Any, state: Any, handler: Any, pool: Any, *args: Any) -> Any:
    request, variable = _PooledRequest(service, RPC), service.recorder.current
    state.context.run(request.arrive, state, handler, pool)
    if not request.is_open:
        return hand_over(event, state, handler, pool, *args)
    before = variable.get()
    try:
        variable.set(request.span)  # or else the job would be taken for one that this thread waits for
        job = hand_over(event, state, handler, pool, *args)
    except BaseException:
        request.is_aborted = True
        request.finish(None)
        raise
    finally:
        variable.set(before)
    job.add_done_callback(request.finish_if_cancelled)
    return job


def _ending_requests(respond: Function, _: Placement) -> Function:
    running, bind = _running, partial

    def wrapper(event: Any, state: Any, behavior: Any, receive: Any, *args: Any) -> Any:
        request = running()
        if request is None:
            return respond(event, state, behavior, receive, *args)
        try:
            request.take_thread()
            return respond(event, state, behavior, bind(request.read, receive), *args)
        finally:
            request.finish(state.code)

    return disguise(wrapper, respond)


def _timing_handlers(call_behavior: Function, placement: Placement) -> Function:
    running, timed = _running, partial(timed_view, placement.recorder, method=RPC)

    def wrapper(event: Any, state: Any, behavior: Any, *args: Any, **kwargs: Any) -> Any:
        return call_behavior(event, state, timed(behavior) if running() else behavior, *args, **kwargs)

    return disguise(wrapper, call_behavior)


def _timing_chunks(send: Function, _: Placement) -> Function:
    writing = writing_chunk

    def wrapper(*args: Any) -> Any:
        with writing():
            return send(*args)

    return disguise(wrapper, send)


def _noting_abort(abort: Function, _: Placement) -> Function:
    running = _running

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (request := running()) is not None:
            request.is_aborted = True
        return abort(*args, **kwargs)

    return disguise(wrapper, abort)


# The server for asyncio is compiled, so an interceptor is the only way in.


def _intercepting(grpc: Any, initialise: Function, placement: Placement) -> Function:
    def with_ours(interceptors: Any) -> tuple[Any, ...]:
        interceptor = type("Timing", (_Interceptor, grpc.aio.ServerInterceptor), {})
        return (*(interceptors or ()), interceptor(placement.recorder))

    def wrapper(server: Any, pool: Any, handlers: Any, interceptors: Any, *args: Any, **kwargs: Any) -> Any:
        return initialise(server, pool, handlers, with_ours(interceptors), *args, **kwargs)

    return disguise(wrapper, initialise)


class _Interceptor:
    """It is the innermost, so it sees the user's own handler. One that is not async gets no row."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._serve = recorder, on_event_loop(recorder)

    async def intercept_service(self, find: Function, details: Any) -> Any:
        handler = await find(details)
        if not hasattr(handler, "_replace"):
            return handler
        kind = _kind_of(handler)
        behavior = getattr(handler, kind)
        if inspect.isasyncgenfunction(behavior):
            return handler._replace(**{kind: self._as_stream(details.method, behavior)})
        if inspect.iscoroutinefunction(behavior):
            return handler._replace(**{kind: self._as_coroutine(details.method, behavior)})
        return handler

    def _as_coroutine(self, method: str, behavior: Function) -> Function:
        serve, answer = self._serve, partial(self._answer, method, behavior)
        rpc, bind = RPC, partial

        async def wrapper(message: Any, context: Any) -> Any:
            return await serve(rpc, bind(answer, message, context))

        return disguise(wrapper, behavior)

    def _as_stream(self, method: str, behavior: Function) -> Function:
        """The user's interceptors must still get a generator, so the request is kept open from step to step."""
        stream, any_error = partial(self._begin_stream, method, behavior), BaseException

        async def wrapper(message: Any, context: Any) -> Any:
            request, replies = stream(message, context)
            try:
                async for reply in replies:
                    request.note_reply()
                    yield reply
            except any_error as error:
                request.finish(context, error)
                raise
            request.finish(context, None)

        return disguise(wrapper, behavior)

    async def _answer(self, method: str, behavior: Function, message: Any, context: Any) -> Any:
        request = running_request()
        if request is None:
            return await behavior(message, context)
        request.name_route(method, behavior)
        try:
            reply = await timed_view(self._recorder, behavior, RPC)(message, context)
        except Exception:
            request.status = _http_status(_code_set_on(context), True)
            request.end()  # so that an abort with the status of a client's mistake is no error
            raise
        request.status = _http_status(_code_set_on(context), False)
        return reply

    def _begin_stream(self, method: str, behavior: Function, message: Any, context: Any) -> tuple[_Stream, Any]:
        request = _Stream(service_of(self._recorder), RPC)
        self._recorder.current.set(None)  # the task is this call's alone
        if request.begin():
            request.name_route(method, behavior)
            behavior = timed_view(self._recorder, behavior, RPC)
        return request, behavior(message, context)


class _Stream(Request):
    def note_reply(self) -> None:
        if self.is_open:
            self.mark_chunk()

    def finish(self, context: Any, error: BaseException | None) -> None:
        self.status = _http_status(_code_set_on(context), isinstance(error, Exception))
        self.end()
