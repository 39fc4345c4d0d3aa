"""LitServe: its workers' batches and steps, and each request from LitServe's own time stamp to its reply.

The API server and the workers are different processes, and nothing is added to what they send each other. So a request
is seen twice: by the API server, where it waits for the worker, and by the worker, which knows its queue and its batch.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import timed, timed_load
from pipeinstr.instrument.batches import Batch, Batches, Ticket
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.web.requests import times_requests
from pipeinstr.instrument.wrappers import Function, disguise, timed_function
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import UNKNOWN_LOCATION
from pipeinstr.record.core import Span
from pipeinstr.record.mirrors import RAISED, RETURNED, Wait, begin_outermost
from pipeinstr.record.recorder import Recorder

_STEPS = {
    **dict.fromkeys(("decode_request", "batch"), PREPROCESSING),
    "predict": INFERENCE,
    **dict.fromkeys(("unbatch", "encode_response"), POSTPROCESSING),
}
_SIMPLE, _STREAMING = "litserve.loops.simple_loops", "litserve.loops.streaming_loops"
_FAILURE = RuntimeError()


class _Worker:
    """Follows the requests that a worker's loop has taken, by their ids, until it has answered them."""

    def __init__(self, recorder: Recorder, path: str, location: str) -> None:
        self._recorder, self.fitting = recorder, noting_misfit(recorder, "litserve.loops")
        options = Options(f"POST {path} in the worker", is_automatic=True, role=Role.REQUEST)
        self._request_site, batches = Site(recorder, location, options), Batches(recorder)
        self._queue_site, self._batch_site = (
            batches.site(Role.QUEUE, UNKNOWN_LOCATION),
            batches.site(Role.BATCH, location),
        )
        self._requests: dict[object, Span] = {}
        self._waiting: dict[object, Ticket | None] = {}
        self._batch: Batch | None = None  # of a loop that runs one at a time
        self._unanswered: set[object] = set()  # in that batch

    def take(self, message: Any) -> None:
        _, uid, stamp, _ = message
        if uid is not None:  # or else it tells the loop to stop
            # The monotonic clock is the same in all processes of a host.
            start = self._recorder.clock() - max(round((time.monotonic() - stamp) * 1e9), 0)
            self._waiting[uid] = None
            if (span := begin_outermost(self._request_site, start)) is not None:
                wait = Wait.of(span, self._queue_site)
                wait.add_tickets(1, start)
                self._requests[uid], self._waiting[uid] = span, Ticket(self._recorder, wait)

    def batch_of(self, uids: list[object]) -> Batch:
        return Batch(self._batch_site, len(uids), filter(None, [self._waiting.pop(uid, None) for uid in uids]))

    def before_step(self) -> None:
        """A batch begins with its first step, and holds all the requests that were taken and did not time out."""
        if self._batch is None and self._waiting:
            self._unanswered, self._batch = set(self._waiting), self.batch_of(list(self._waiting))
            self._batch.__enter__()

    def answer(self, uid: object, data: object, status: str, response_type: Any) -> None:
        if status == "START" or (status == "OK" and response_type.name == "STREAMING"):
            return
        error = _FAILURE if status == "ERROR" else None
        self._waiting.pop(uid, None)
        self._unanswered.discard(uid)
        if self._batch is not None and not self._unanswered:
            batch, self._batch = self._batch, None
            batch.__exit__(None, error)
        if (span := self._requests.pop(uid, None)) is not None:
            has_failed = error is not None and getattr(data, "status_code", 500) >= 500  # a 4xx is the client's fault
            span.finish(RAISED if has_failed else RETURNED, self._recorder.clock())


class _WatchedQueue:
    """The loop's request queue, which shows the worker each message that is taken."""

    def __init__(self, queue: Any, worker: _Worker) -> None:
        self._queue, self._worker = queue, worker

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._queue, name)
        return partial(self._take, found) if name in ("get", "get_nowait") else found

    def _take(self, get: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        message = get(*args, **kwargs)
        with self._worker.fitting:
            self._worker.take(message)
        return message


_workers: list[_Worker] = []  # a process runs one loop


def _loop(call: Function, placement: Placement) -> Function:
    recorder = placement.recorder

    def follow(loop: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        # A loop of the user's may take and answer requests in any way, so it has only its steps timed.
        with noting_misfit(recorder, "litserve.loops"):
            if type(loop).__module__ in (_SIMPLE, _STREAMING):
                api, device, number, queue, *rest = args
                _workers[:] = [_Worker(recorder, api.api_path, location_of(call))]
                return api, device, number, _WatchedQueue(queue, _workers[0]), *rest
        return args

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(self, *follow(self, args), **kwargs)

    return disguise(wrapper, call)


def _step(inject_context: Function, _: Placement) -> Function:
    workers = _workers

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for worker in workers:
            with worker.fitting:
                worker.before_step()
        return inject_context(*args, **kwargs)

    return disguise(wrapper, inject_context)


def _async_request(process: Function, _: Placement) -> Function:
    workers = _workers

    async def wrapper(self: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not workers:
            return await process(self, request, *args, **kwargs)
        with workers[0].batch_of([request[1]]):
            return await process(self, request, *args, **kwargs)

    return disguise(wrapper, process)


def _response(put: Function, placement: Placement) -> Function:
    recorder = placement.recorder
    options = Options("send reply", stage=POSTPROCESSING, is_automatic=True)
    workers, timed_put = _workers, timed_function(Site(recorder, location_of(put), options), put)

    def answer(
        worker: _Worker,
        transport: Any,
        response_queue_id: Any,
        uid: Any,
        response_data: Any,
        status: Any,
        response_type: Any,
    ) -> None:
        worker.answer(uid, response_data, status, response_type)

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        send = put if recorder.current_span() is None else timed_put
        result = send(self, *args, **kwargs)  # if this fails, the loop answers again, with the error
        for worker in workers:
            with worker.fitting:
                answer(worker, *args, **kwargs)
        return result

    return disguise(wrapper, put)


def _wait(function: Function, placement: Placement) -> Function:
    recorder = placement.recorder
    options = Options("wait for the worker", is_automatic=True, role=Role.DELEGATED)
    return timed_function(Site(recorder, location_of(function), options), function)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    steps = [timed(f"litserve.api:LitAPI.{step}", stage=stage) for step, stage in _STEPS.items()]
    requests = _request_patches() if times_requests(recorder) else []
    return [timed_load("litserve.api:LitAPI.setup"), *steps, *requests]


def _request_patches() -> list[Patch]:
    return [
        *(Patch(f"{_SIMPLE}:{loop}", _loop) for loop in ("SingleLoop", "BatchedLoop")),
        *(Patch(f"{_STREAMING}:{loop}", _loop) for loop in ("StreamingLoop", "BatchedStreamingLoop")),
        Patch("litserve.loops.base:_inject_context", _step),
        Patch("litserve.loops.base:LitLoop.put_response", _response),
        Patch(f"{_SIMPLE}:SingleLoop._process_single_request", _async_request),
        Patch(f"{_STREAMING}:StreamingLoop._process_streaming_request", _async_request),
        Patch("litserve.server:RegularRequestHandler.handle_request", _wait),
        Patch("litserve.server:LitServer.data_streamer", _wait),
        Patch("litserve.specs.openai_embedding:OpenAIEmbeddingSpec.embeddings_endpoint", _wait),
    ]
