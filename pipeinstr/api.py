"""Benchmark, the public face of a recorder. While it is off, this imports next to nothing."""

from __future__ import annotations

import os
import sys

from pipeinstr import stderr
from pipeinstr.block import Block
from pipeinstr.config import Config, read_config
from pipeinstr.model.amounts import as_amount, as_batch_size
from pipeinstr.model.labels import check_stage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Iterable
    from typing import Any, Literal, TypeVar, overload

    from pipeinstr.report import Report
    from pipeinstr.session import Session

    Target = TypeVar("Target", bound="Callable[..., Any] | classmethod[Any, ..., Any]")
    Function = TypeVar("Function", bound="Callable[..., Any]")
    Class = TypeVar("Class", bound=type)
    Steps = TypeVar("Steps", bound="Iterable[Any] | AsyncIterator[Any]")
    Stage = Literal["preprocessing", "inference", "postprocessing"]
    Rows = list[tuple[Any, ...]]


class Benchmark:
    """An independent recorder. `clock` returns integer nanoseconds."""

    def __init__(self, enabled: bool, *, clock: Callable[[], int] | None = None) -> None:
        if clock is not None and not callable(clock):
            raise TypeError(f"clock must be a function that returns integer nanoseconds, not {clock!r}")
        self._clock = clock
        self._session: Session | None = None
        if enabled:
            self.start_timing()

    def timeit(self, target: Target) -> Target:
        """Time a function, a method, a class's `__call__`, a torch module or a callable object."""
        return self.timeit_with_options()(target)

    def timeit_with_options(
        self,
        name: str | None = None,
        is_read_operation: bool = False,
        *,
        stage: Stage | None = None,
        items: float | Callable[..., float] | None = None,
    ) -> Callable[[Target], Target]:
        """`timeit` with a name, a stage, or the real batch size as a number or a function of the call's arguments."""
        if callable(name):
            raise TypeError("timeit_with_options must be called: use @timeit_with_options(...), or plain @timeit")
        _check_options("" if name is None else name, stage, items)

        def decorate(target: Target) -> Target:
            if self._session is None:
                return target
            timed: Target = self._session.time(target, name, is_read_operation, stage, items)
            return timed

        return decorate

    if TYPE_CHECKING:

        @overload
        def time_methods(self, cls: Class, *, exclude: Iterable[str] = ()) -> Class: ...

        @overload
        def time_methods(self, cls: None = None, *, exclude: Iterable[str] = ()) -> Callable[[Class], Class]: ...

    def time_methods(self, cls: type | None = None, *, exclude: Iterable[str] = ()) -> Any:
        """Time the public plain, static and class methods that a class defines."""
        excluded = {exclude} if isinstance(exclude, str) else set(exclude)
        if cls is None:
            return lambda cls: self.time_methods(cls, exclude=excluded)
        if self._session is not None:
            self._session.time_methods(cls, excluded)
        return cls

    def span(self, name: str, *, stage: Stage | None = None, items: float | None = None) -> Block:
        """Time a `with` or `async with` block."""
        _check_options(name, stage, items)
        if self._session is None:
            return Block()
        return self._session.block(name, stage, items)

    def watch_generator(self, gen: Steps, name: str) -> Steps:
        """Time a generator or iterator that already exists. Use the returned one in its place."""
        if self._session is None:
            return gen
        _check_options(name)
        watched: Steps = self._session.watch(gen, name)
        return watched

    watch_generator_simple = watch_generator

    def count(self, name: str, n: float = 1) -> None:
        """Add to a counter of the running operation."""
        if self._session is not None:
            self._session.count(name, n)

    def bind(self, fn: Function) -> Function:
        """`fn`, to be run on another thread as a child of the current call."""
        if self._session is None:
            return fn
        bound: Function = self._session.bind(fn)
        return bound

    def start_timing(self) -> None:
        """Resume recording. On a disabled recorder, enable it for what is decorated from now on."""
        if self._session is None:
            self._session = self._open_session()
        self._session.recorder.paused = False

    def stop_timing(self) -> None:
        """Pause recording, also for what is already wrapped."""
        if self._session is not None:
            self._session.recorder.paused = True

    def start_warmup(self) -> None:
        """Report what is recorded as warm-up, until `stop_warmup`."""
        if self._session is not None:
            self._session.reporter.set_warming_up(True)

    def stop_warmup(self) -> None:
        """End the warm-up, and discard what was recorded."""
        if self._session is not None:
            self._session.reporter.set_warming_up(False)
        self.reset()

    def reset(self) -> None:
        """Discard what was recorded."""
        if self._session is not None:
            self._session.reporter.reset()

    @property
    def logs(self) -> dict[str, list[float]]:
        """`{"name@file:line": [ms, ...]}` for the latest 1,000 calls of each operation."""
        return {} if self._session is None else self._session.reporter.logs()

    def gather(self, batch_size: int | None = None) -> tuple[Rows, Rows, list[tuple[str, str]]]:
        """The stage view's detail, summary and operations."""
        if self._session is None:
            return [], [], []
        return self._session.reporter.gather(None if batch_size is None else as_batch_size(batch_size))

    def collect(self, batch_size: int | None = None) -> None:
        """Print the stage view and write the files. Later reports remember `batch_size`."""
        if self._session is not None:
            self._session.reporter.collect(None if batch_size is None else as_batch_size(batch_size))

    def gather_pipeline(self) -> tuple[list[list[Any]], list[list[Any]], list[tuple[str, str]]]:
        """The call-tree view's detail, summary and operations."""
        return ([], [], []) if self._session is None else self._session.reporter.gather_call_tree()

    def print_pipeline_data(self) -> None:
        """Print the call-tree view."""
        self._print_call_tree()

    def print_operation_info(self) -> None:
        self._print_call_tree("operations")

    def print_detail_data(self) -> None:
        self._print_call_tree("detail")

    def print_summary_data(self) -> None:
        self._print_call_tree("summary")

    def save_pipeline_data(self, dir: str | os.PathLike[str]) -> None:
        """Write the call-tree view's detail.csv and summary.csv into `dir`."""
        if self._session is not None:
            self._session.reporter.save_call_tree(dir)

    def print_profile(self) -> None:
        """Print every operation by mean time, longest first."""
        if self._session is not None:
            self._session.reporter.print_profile()

    def report(self) -> Report:
        """Everything so far. Safe while other threads record."""
        from pipeinstr.model.run import Run
        from pipeinstr.report import Report

        return Report(Run() if self._session is None else self._session.reporter.run())

    def report_all_ranks(self, group: Any = None) -> Report | None:
        """The merged report on the first rank of a torch.distributed group, else None. Every rank must call it."""
        from pipeinstr.report import gather_from_ranks

        return gather_from_ranks(self.report(), group)

    def _print_call_tree(self, *parts: str) -> None:
        if self._session is not None:
            self._session.reporter.print_call_tree(*parts)

    def _open_session(self) -> Session:
        from pipeinstr.session import Session

        return Session(Config(), self._clock)


class _GlobalBenchmark(Benchmark):
    """The one that reads the environment and reports at exit."""

    def __init__(self) -> None:
        # The command checks the variables itself, and is not a program to time.
        self._config, mistakes = read_config({} if _is_the_command() else os.environ)
        for mistake in mistakes:
            stderr.warn(f"{mistake}. It is ignored.")
        super().__init__(self._config.enabled)

    def __reduce__(self) -> str:
        return "benchmark"

    def _open_session(self) -> Session:
        from pipeinstr.session import Session

        session = Session(self._config, is_global=True)
        session.instrument_libraries()
        return session


def _is_the_command() -> bool:
    arguments = getattr(sys, "argv", None) or [""]
    if arguments[0] == "-m":
        return sys.orig_argv[-len(arguments)] in ("pipeinstr", "-mpipeinstr")
    return os.path.basename(arguments[0]) in ("pipeinstr", "pipeinstr.exe")


def _check_options(name: object, stage: object = None, items: object = None) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    check_stage(stage)
    if items is not None and not callable(items):
        as_amount(items, "items")


benchmark: Benchmark = _GlobalBenchmark()
