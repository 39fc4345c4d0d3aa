"""A function of the user's that a request runs on another thread, and waits for, is timed like a handler.

With no row of its own, its samples would belong to no request, and the request would show only its wait for the job.
"""

from __future__ import annotations

import sys
from contextvars import Context
from dis import get_instructions
from functools import lru_cache, partial, update_wrapper
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from pipeinstr.instrument.sites import Options, Site
from pipeinstr.instrument.tasks import current_task
from pipeinstr.instrument.wrappers import Function, timed_function
from pipeinstr.model.facts import CallerFact
from pipeinstr.model.frames import Frames
from pipeinstr.model.roles import Role
from pipeinstr.program.origins import frames_in_caller, origins_here
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

Arguments = tuple[Any, ...]

_IS_LAZY = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_PUTS_AWAY = ("POP_", "STORE_", "YIELD_", "LIST_APPEND", "SET_ADD", "MAP_ADD")
_WAITS, _RETURNS, _KEEPS = range(3)
_MAX_JOBS, _MAX_WRAPPERS = 1000, 20


class RequestJobs:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._origins = recorder, origins_here(recorder.config.own_code)
        self._runners: dict[tuple[str, int], Function] = {}
        self._placed: WeakKeyDictionary[object, set[object]] = WeakKeyDictionary()  # for each recording

    def is_in_request(self) -> bool:
        """Inside a step that has a stage, a job is part of that step."""
        caller = self._recorder.current_span()
        if caller is None or not (caller.root or caller).site.is_request or caller.path.is_staged:
            return False
        task = current_task()
        return task is None or self._is_awaited_by_a_timed_call() or _is_awaited(task)

    def _is_awaited_by_a_timed_call(self) -> bool:
        """A task that a request starts has the request as its parent too, but may outlive it."""
        frame: FrameType | None = sys._getframe()
        is_ours = self._origins.is_ours
        while frame is not None and (is_ours(frame.f_code.co_filename) or not frame.f_code.co_flags & CO_COROUTINE):
            frame = frame.f_back
        while frame is not None and frame.f_code.co_flags & _IS_LAZY:
            if is_ours(frame.f_code.co_filename):
                return True
            frame = frame.f_back
        return False

    def is_waited_for(self) -> bool:
        """Whether the future that is being made is awaited at once, or asked for its result.

        Any other job may outlive its request, and its work is then an entry point of its own.
        """
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            code = frame.f_code
            use = _RETURNS if self._origins.is_ours(code.co_filename) else _use_of_result(code, frame.f_lasti)
            if use != _RETURNS:
                return use == _WAITS
            frame = frame.f_back
        return False

    def timed(self, function: Any, args: Arguments) -> tuple[Any, Arguments]:
        """What to call in the place of `function(*args)`."""
        if type(function) is partial:
            inner, bound = self.timed(function.func, function.args)
            is_same = inner is function.func and bound is function.args
            return function if is_same else partial(inner, *bound, **function.keywords), args
        if type(function) is BuiltinMethodType and type(function.__self__) is Context and args:
            inner, rest = self.timed(args[0], args[1:])  # in that context, so that its calls find it as their parent
            return function, (inner, *rest)
        runner = self._runner_of(function)
        return function if runner is None else _TimedJob(runner, function, self._placer(runner)), args

    def _placer(self, runner: Function) -> Function | None:
        """Only the line that hands a job over shows on which side of a model it is, and the job's thread lacks that."""
        recorder = self._recorder
        caller, placed = recorder.current_span(), self._placed.setdefault(recorder.recording, set())
        if caller is None or (key := (caller.path.id, runner)) in placed:
            return None
        return partial(self._place, placed, key, frames_in_caller(self._origins))

    def _place(self, placed: set[object], key: object, frames: Frames) -> None:
        recorder = self._recorder
        span, sampler = recorder.current_span(), recorder.locator and recorder.locator.sampler
        if span is None or not isinstance(span.site, _JobSite) or (caller := span.path.parent) is None:
            return
        placed.add(key)
        if sampler is not None:
            recorder.recording.add_fact(CallerFact(span.path.id, caller.op.location, sampler.stacks_seen(), frames))

    def _runner_of(self, function: Any) -> Function | None:
        """One for each piece of code, since a handler may make a new closure for each request."""
        function = function.__func__ if type(function) is MethodType else function
        for _ in range(_MAX_WRAPPERS):
            if type(function) is not FunctionType or self._origins.is_ours(function.__code__.co_filename):
                return None
            if "__wrapped__" not in vars(function):
                break
            function = vars(function)["__wrapped__"]
        else:
            return None
        code = function.__code__
        if code.co_flags & _IS_LAZY or not self._origins.is_yours(code.co_filename):
            return None
        key = code.co_filename, code.co_firstlineno
        if key not in self._runners and len(self._runners) < _MAX_JOBS:
            name = function.__qualname__.rpartition("<locals>.")[2].strip("<>")
            options = Options(name, is_automatic=True, role=Role.HANDLER)
            site = _JobSite(self._recorder, f"{code.co_filename}:{code.co_firstlineno}", options)
            site.needs_parent = True
            self._runners[key] = timed_function(site, _call)
        return self._runners.get(key)


class _JobSite(Site):
    def take_result(self, span: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A generator that it returns is no work of the job's."""
        return result


class _TimedJob:
    def __init__(self, runner: Function, function: Function, place: Function | None) -> None:
        update_wrapper(self, function, updated=())
        self._runner, self._function, self._place = runner, function, place

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._runner(self._place, self._function, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a pool of interpreters, where nothing is recorded."""
        return partial, (self._function,)


def _is_awaited(task: Any) -> bool:
    """By another task, or through `gather`, `wait_for` or a task group. Each of those gives it a callback."""
    for callback, _ in getattr(task, "_callbacks", None) or ():
        function = callback.func if type(callback) is partial else callback
        owner = type(function.__self__) if type(function) is BuiltinMethodType else function
        if str(getattr(owner, "__module__", "")).partition(".")[0] in ("asyncio", "_asyncio", "anyio"):
            return True
    return False


def _call(place: Function | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if place is not None:
        place()
    return function(*args, **kwargs)


@lru_cache(_MAX_JOBS)
def _use_of_result(code: CodeType, offset: int) -> int:
    """What the statement does with the result of its call at `offset`, which may pass through `wait_for`, say."""
    for step in get_instructions(code):
        if step.offset <= offset:
            continue
        if step.opname == "GET_AWAITABLE" or (step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval == "result"):
            return _WAITS
        if step.opname == "RETURN_VALUE":
            return _KEEPS if code.co_flags & _IS_LAZY else _RETURNS
        if step.opname.startswith(_PUTS_AWAY):
            break
    return _KEEPS
