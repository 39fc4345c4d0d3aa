"""gRPC's clients, plain and asyncio: each call, by host. The method is matched against models' and not kept."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from types import ModuleType, coroutine
from typing import Any

from pipeinstr.adapters.http.clients import Client, RemoteMethod, remote_call
from pipeinstr.adapters.http.remote_calls import RemoteCall
from pipeinstr.adapters.http.request_names import Description, describe_rpc
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder

# The statuses that stand for HTTP's 429 and 5xx. Any other but OK is an error too, since the call raises.
SERVER_FAILURES = ("RESOURCE_EXHAUSTED", "UNAVAILABLE", "INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED", "DATA_LOSS")
# What is noted on gRPC's own objects, which the program gets as they are.
_CALL, _TARGET, _DESCRIPTION = "_pipeinstr_call", "_pipeinstr_target", "_pipeinstr_description"


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    whole, streamed = Client(_describe, None, _failure), Client(_describe, _follow_stream, _failure)
    plain = [
        remote_call(f"grpc._channel:_{kind}MultiCallable.{method}", whole)
        for kind in ("UnaryUnary", "StreamUnary")
        for method in ("__call__", "with_call")
    ]
    plain += [
        remote_call(f"grpc._channel:_{kind}MultiCallable.__call__", streamed)
        for kind in ("UnaryStream", "SingleThreadedUnaryStream", "StreamStream")
    ]
    plain.append(_patch("grpc._channel:_Rendezvous.__next__", _timing_messages))
    describing = [
        _patch(f"grpc.aio._channel:{kind}MultiCallable.__call__", _noting_description)
        for kind in ("UnaryUnary", "StreamUnary", "UnaryStream", "StreamStream")
    ]
    return [
        tuple(plain),
        (_patch("grpc.aio._channel:Channel.__init__", _noting_target), *describing),
        _patch("grpc.aio._call:_UnaryResponseMixin.__await__", _timing_await),
        _patch("grpc.aio._interceptor:_InterceptedUnaryResponseMixin.__await__", _timing_await),
        _patch("grpc.aio._call:_StreamResponseMixin._read", _timing_reads),
    ]


def _patch(target: str, wrap: Function) -> Patch:
    return Patch(target, wrap, in_subclasses=False)


def _describe(stub: Any, /, *_: Any, **__: Any) -> Description:
    return describe_rpc(_as_text(getattr(stub, "_target", "")), _as_text(stub._method))


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _failure(outcome: Any) -> str | None:
    # A stream's object is an exception too, and asking it for its code would wait for its end.
    if type(outcome).__name__ not in ("_InactiveRpcError", "AioRpcError"):
        return None
    name: str = outcome.code().name
    return name if name in SERVER_FAILURES else None


def _follow_stream(call: RemoteCall, stream: Any) -> None:
    vars(stream)[_CALL] = call
    call.keep_open()


def _timing_messages(next_message: Function, _: Placement) -> Function:
    key, bind = _CALL, partial

    def mark(call: RemoteCall, _: Any) -> None:
        call.mark_chunk()

    def wrapper(stream: Any) -> Any:
        call = stream.__dict__.get(key)
        return next_message(stream) if call is None else call.step(bind(next_message, stream), mark)

    return disguise(wrapper, next_message)


# Under asyncio a call runs in a task of gRPC's. What is timed is the program's wait for it, where that is written.


def _noting_target(initialise: Function, _: Placement) -> Function:
    key = _TARGET

    def wrapper(channel: Any, /, *args: Any, **kwargs: Any) -> None:
        channel.__dict__[key] = args[0] if args else kwargs.get("target")
        initialise(channel, *args, **kwargs)

    return disguise(wrapper, initialise)


def _noting_description(start: Function, _: Placement) -> Function:
    note = _note_description

    def wrapper(stub: Any, /, *args: Any, **kwargs: Any) -> Any:
        return note(stub, start(stub, *args, **kwargs))

    return disguise(wrapper, start)


def _note_description(stub: Any, rpc: Any) -> Any:
    channel = next(iter(getattr(stub, "_references", ())), None)
    target, method = getattr(channel, _TARGET, ""), getattr(stub, "_method", "")
    vars(rpc)[_DESCRIPTION] = describe_rpc(_as_text(target), _as_text(method))
    return rpc


def _take_description(rpc: Any) -> Description | None:
    """Only once, since a call may be awaited again."""
    description: Description | None = vars(rpc).pop(_DESCRIPTION, None)
    return description


def _timing_await(await_reply: Function, placement: Placement) -> Function:
    method, bind = RemoteMethod(placement, await_reply, Client(_take_description, None, _failure)), partial

    @coroutine
    def reply(rpc: Any) -> Generator[Any, Any, Any]:
        return (yield from await_reply(rpc))

    def wrapper(rpc: Any) -> Generator[Any, Any, Any]:
        return (yield from method.run_async(bind(reply, rpc), (rpc,), {}).__await__())

    return disguise(wrapper, await_reply)


def _timing_reads(read: Function, placement: Placement) -> Function:
    timed_read = partial(_read_message, RemoteMethod(placement, read, Client(_take_description, None, _failure)), read)

    async def wrapper(rpc: Any) -> Any:
        return await timed_read(rpc)

    return disguise(wrapper, read)


async def _read_message(method: RemoteMethod, read: Function, rpc: Any) -> Any:
    notes = vars(rpc)
    is_first = _CALL not in notes
    if is_first:
        notes[_CALL] = method.open((rpc,), {})
    if notes[_CALL] is None:
        return await read(rpc)
    return await notes[_CALL].await_step(partial(read, rpc), partial(_look_at_message, rpc, is_first))


def _look_at_message(rpc: Any, is_first: bool, call: RemoteCall, message: Any) -> None:
    if type(message).__name__ == "_EOF":
        status = rpc._cython_call
        call.close(has_failed=status.done() and not status.is_ok())
        return
    call.mark_chunk()
    if is_first:
        call.keep_open()
