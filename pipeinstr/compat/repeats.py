"""INFER_BENCHMARK_ITERS: runs the first outermost call of each operation several times."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import AsyncIterator, Generator, Iterator
from functools import partial
from typing import Any

from pipeinstr.common import stderr
from pipeinstr.instrument import compile_guard
from pipeinstr.instrument.generators import is_lazy
from pipeinstr.instrument.sites import Site
from pipeinstr.instrument.wrappers import Function, async_generator_wrapper, disguise, is_kind
from pipeinstr.model.roles import Role


def repeated_function(site: Site, timed: Function, target: Function) -> Function:
    """A wrapper of `target`'s kind, which calls `timed` as often as is due."""
    if site.role is Role.LOADING:
        return timed
    if is_kind(inspect.isgeneratorfunction, target):
        wrapper = _repeat_generator(site, timed)
    elif is_kind(inspect.isasyncgenfunction, target):
        wrapper = async_generator_wrapper(site, target, partial(_run_extra_async_generators, site, timed))
    elif is_kind(inspect.iscoroutinefunction, target):
        wrapper = _repeat_coroutine(site, timed)
    else:
        wrapper = _repeat_plain(site, timed)
    return disguise(wrapper, target)


def _extra_runs(site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
    """Yields before each run but the last, which follows the loop. For most calls it yields nothing."""
    recorder, schedule = site.recorder, site.recorder.schedule
    if recorder.paused or recorder.current_span() is not None:
        return
    routed = site if site.route is None else site.route(args, kwargs)
    if routed is None or schedule.was_repeated(routed.op):
        return
    op = routed.op
    if any(_is_one_shot(argument) for argument in (*args, *kwargs.values())):
        recorder.note(
            f"INFER_BENCHMARK_ITERS did not repeat {op.name}, because an argument is an iterator that can be read "
            "only once. Pass a list."
        )
        return
    if not schedule.claim_repeats(op):
        return
    runs = schedule.warmup + schedule.iters
    try:
        for number in range(runs):
            stderr.show_status(f"pipeinstr: {op.name[:40]}: run {number + 1} of {runs}")
            schedule.announce_repeat(op, number)
            if number < runs - 1:
                yield
    finally:
        stderr.show_status("")


def _is_one_shot(argument: Any) -> bool:
    """Whether the first run would use it up."""
    if type(argument) in (list, tuple, dict):
        elements = argument.values() if type(argument) is dict else argument
        return any(isinstance(element, Iterator | AsyncIterator) for element in elements)
    return isinstance(argument, Iterator | AsyncIterator) or inspect.iscoroutine(argument)


def _drain(result: object, site: Site) -> None:
    if is_lazy(result, site.adopts_any_iterator) and isinstance(result, Iterator):
        deque(result, maxlen=0)


async def _finish_coroutine_runs(first: Any, runs: Iterator[None], run: Function) -> Any:
    await first
    for _ in runs:
        await run()
    return await run()


def _repeat_plain(site: Site, timed: Function) -> Function:
    guard, run_all = compile_guard.guard, _run_plain

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if guard.is_tracing():
            return timed(*args, **kwargs)
        return run_all(site, timed, args, kwargs)

    return wrapper


def _run_plain(site: Site, timed: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    runs = _extra_runs(site, args, kwargs)
    for _ in runs:
        result = timed(*args, **kwargs)
        if inspect.iscoroutine(result):
            return _finish_coroutine_runs(result, runs, lambda: timed(*args, **kwargs))
        if inspect.isasyncgen(result):
            site.recorder.note(
                f"INFER_BENCHMARK_ITERS did not repeat {site.op.name}, which returns an async generator. "
                "Time the async generator function itself."
            )
            return result
        _drain(result, site)
    return timed(*args, **kwargs)


def _repeat_coroutine(site: Site, timed: Function) -> Function:
    extra_runs = _extra_runs

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        for _ in extra_runs(site, args, kwargs):
            await timed(*args, **kwargs)
        return await timed(*args, **kwargs)

    return wrapper


def _repeat_generator(site: Site, timed: Function) -> Function:
    extra_runs, drain = _extra_runs, _drain

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        for _ in extra_runs(site, args, kwargs):
            drain(timed(*args, **kwargs), site)
        return (yield from timed(*args, **kwargs))

    return wrapper


async def _run_extra_async_generators(
    site: Site, timed: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    for _ in _extra_runs(site, args, kwargs):
        async for _ in timed(*args, **kwargs):
            pass
