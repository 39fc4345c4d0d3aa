"""Keeps track of the program's own torch profilers. torch's flags miss one that is warming up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from threading import get_ident
from typing import Any
from weakref import WeakSet

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.imports.finder import after_import
from pipeinstr.traces.profiling import another_profiler_runs


class OtherProfilers:
    def __init__(self, make_way: Callable[[], None]) -> None:
        """`make_way` is called just before one of them starts."""
        self._make_way = make_way
        self._started: WeakSet[Any] = WeakSet()
        self._our_thread: int | None = None
        after_import("torch", self._watch)

    def any_runs(self, torch: Any) -> bool:
        return bool(self._started) or another_profiler_runs(torch)

    @contextmanager
    def starting_ours(self) -> Iterator[None]:
        self._our_thread = get_ident()
        try:
            yield
        finally:
            self._our_thread = None

    def _watch(self, torch: Any) -> None:
        try:
            profile = torch.autograd.profiler.profile
            prepare, finish = profile._prepare_trace, profile.__exit__
        except AttributeError as error:
            warn_of_fault("watch for the program's own profiler", error)
            return

        @wraps(prepare)
        def _prepare_trace(profiler: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._our_thread != get_ident():
                self._started.add(profiler)
                self._make_way()
            return prepare(profiler, *args, **kwargs)

        @wraps(finish)
        def __exit__(profiler: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return finish(profiler, *args, **kwargs)
            finally:
                self._started.discard(profiler)

        profile._prepare_trace, profile.__exit__ = _prepare_trace, __exit__
