"""Benchmark, the public face of a recorder. While it is off, this imports next to nothing."""

from __future__ import annotations

import sys
import time

from pipeinstr.config import Config
from pipeinstr.model.amounts import as_amount, as_batch_size
from pipeinstr.model.labels import check_stage
from pipeinstr.startup.process import can_time, process

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import AsyncIterator, Callable, Iterable
    from typing import Any, Literal, TypeVar, overload

    from pipeinstr.record.recorder import Recorder
    from pipeinstr.report import Report
    from pipeinstr.reporting.reporter import Reporter

    Target = TypeVar("Target", bound="Callable[..., Any] | classmethod[Any, ..., Any]")
    Function = TypeVar("Function", bound="Callable[..., Any]")
    Class = TypeVar("Class", bound=type)
    Steps = TypeVar("Steps", bound="Iterable[Any] | AsyncIterator[Any]")
    Stage = Literal["preprocessing", "inference", "postprocessing"]
    Rows = list[tuple[Any, ...]]


class _UntimedBlock:
    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None: ...

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *_: object) -> None: ...


class Benchmark:
    """An independent recorder. `clock` returns integer nanoseconds."""

    _config = Config()
    _is_global = False
    _reporter: Reporter  # this, and what else `_open` sets, exists once there is a recorder

    def __init__(self, enabled: bool, *, clock: Callable[[], int] | None = None) -> None:
        if clock is not None and not callable(clock):
            raise TypeError(f"clock must be a function that returns integer nanoseconds, not {clock!r}")
        self._clock = clock
        self._recorder: Recorder | None = None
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
            if self._recorder is None:
                return target
            from pipeinstr.instrument.decorators import time_target
            from pipeinstr.instrument.sites import Options

            timed: Target = time_target(self._recorder, target, Options(name, is_read_operation, stage, items))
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
        if self._recorder is not None:
            from pipeinstr.instrument.decorators import time_public_methods

            if not isinstance(cls, type):
                raise TypeError(f"time_methods needs a class, not {type(cls).__name__}")
            time_public_methods(self._recorder, cls, excluded)
        return cls

    def span(self, name: str, *, stage: Stage | None = None, items: float | None = None) -> _UntimedBlock:
        """Time a `with` or `async with` block."""
        if self._recorder is not None:
            if not (self._guard.can_compile and self._guard.is_compiling()):
                caller, latest = sys._getframe(1), self._blocks.latest.get(name)
                block: Any = latest and latest.again(caller, stage, items)
                if block is None:
                    _check_options(name, stage, items)
                    block = self._blocks.make(caller, name, stage, items)
                return block  # type: ignore[no-any-return]
            self._guard.report_traced(self._token, name)
        _check_options(name, stage, items)
        return _UntimedBlock()

    def enqueue(self) -> object:
        """Mark, inside a request, that its work now waits. Pass the ticket that this returns to `batch`."""
        if self._recorder is None or self._guard.is_tracing():
            return object()
        return self._batches.enqueue(self._line_of(sys._getframe(1)))

    def batch(self, tickets: Iterable[object]) -> _UntimedBlock:
        """Time a block that works for several requests, on any task or thread. Each of them is given all of it."""
        if self._recorder is None or self._guard.is_tracing():
            return _UntimedBlock()
        block: Any = self._batches.batch(self._line_of(sys._getframe(1)), tickets)
        return block  # type: ignore[no-any-return]

    def watch_generator(self, gen: Steps, name: str) -> Steps:
        """Time a generator or iterator that already exists. Use the returned one in its place."""
        if self._recorder is None:
            return gen
        _check_options(name)
        if self._guard.is_tracing():
            self._guard.report_traced(self._token, name)
            return gen
        from pipeinstr.instrument import blocks, generators, sites

        if not (hasattr(type(gen), "__iter__") or hasattr(type(gen), "__anext__")):
            raise TypeError(f"watch_generator needs a generator or an iterator, not {type(gen).__name__}")
        span = sites.Site(self._recorder, blocks.line_of(sys._getframe(1)), sites.Options(name)).new_span()
        watched: Steps = generators.watch(generators.stream(span, gen, generators.arguments_of(gen)))
        return watched

    watch_generator_simple = watch_generator

    def count(self, name: str, n: float = 1) -> None:
        """Add to a counter of the running operation."""
        if self._recorder is not None and not (self._guard.can_compile and self._guard.is_compiling()):
            self._count(name, n)

    def bind(self, fn: Function) -> Function:
        """`fn`, to be run on another thread as a child of the current call."""
        if self._recorder is None:
            return fn
        from pipeinstr.instrument.binding import Bound

        if not callable(fn):
            raise TypeError(f"bind needs a function, not {type(fn).__name__}")
        bound: Any = Bound(self._recorder, fn)
        return bound  # type: ignore[no-any-return]

    def start_timing(self) -> None:
        """Resume recording. On a disabled recorder, enable it for what is decorated from now on."""
        if self._recorder is not None:
            self._recorder.set_paused(False)
        elif can_time():
            self._open().set_paused(False)

    def stop_timing(self) -> None:
        """Pause recording, also for what is already wrapped."""
        if self._recorder is not None:
            self._recorder.set_paused(True)

    def start_warmup(self) -> None:
        """Report what is recorded as warm-up, until `stop_warmup`."""
        if self._recorder is not None:
            self._reporter.set_warming_up(True)

    def stop_warmup(self) -> None:
        """End the warm-up, and discard what was recorded."""
        if self._recorder is not None:
            self._reporter.set_warming_up(False)
        self.reset()

    def reset(self) -> None:
        """Discard what was recorded."""
        if self._recorder is not None:
            self._reporter.reset()

    @property
    def logs(self) -> dict[str, list[float]]:
        """`{"name@file:line": [ms, ...]}` for the latest 1,000 calls of each operation."""
        return {} if self._recorder is None else self._reporter.logs()

    def gather(self, batch_size: int | None = None) -> tuple[Rows, Rows, list[tuple[str, str]]]:
        """The stage view's detail, summary and operations."""
        if self._recorder is None:
            return [], [], []
        return self._reporter.gather(None if batch_size is None else as_batch_size(batch_size))

    def collect(self, batch_size: int | None = None) -> None:
        """Print the stage view and write the files. Later reports remember `batch_size`."""
        if self._recorder is not None:
            self._reporter.collect(None if batch_size is None else as_batch_size(batch_size))

    def gather_pipeline(self) -> tuple[list[list[Any]], list[list[Any]], list[tuple[str, str]]]:
        """The call-tree view's detail, summary and operations."""
        return ([], [], []) if self._recorder is None else self._reporter.gather_call_tree()

    def print_pipeline_data(self) -> None:
        """Print the call-tree view."""
        self._print_call_tree()

    def print_operation_info(self) -> None:
        """Print the call-tree view's table of operations."""
        self._print_call_tree("operations")

    def print_detail_data(self) -> None:
        """Print the call-tree view's detail."""
        self._print_call_tree("detail")

    def print_summary_data(self) -> None:
        """Print the call-tree view's summary."""
        self._print_call_tree("summary")

    def save_pipeline_data(self, dir: str | os.PathLike[str]) -> None:
        """Write the call-tree view's detail.csv and summary.csv into `dir`."""
        if self._recorder is not None:
            self._reporter.save_call_tree(dir)

    def print_profile(self) -> None:
        """Print every operation by mean time, longest first."""
        if self._recorder is not None:
            self._reporter.print_profile()

    def report(self) -> Report:
        """Everything so far. Safe while other threads record."""
        from pipeinstr.model.run import Run

        # First, or the time of this import would be taken for that of the program's last step.
        run = Run() if self._recorder is None else self._reporter.run()
        from pipeinstr.report import Report

        return Report(run)

    def report_all_ranks(self, group: Any = None) -> Report | None:
        """The merged report on the first rank of a torch.distributed group, else None. Every rank must call it."""
        from pipeinstr.report import gather_from_ranks

        return gather_from_ranks(self.report(), group)

    def _print_call_tree(self, *parts: str) -> None:
        if self._recorder is not None:
            self._reporter.print_call_tree(*parts)

    def _open(self) -> Recorder:
        """Make the recorder, with its probes and hooks, and the reporter."""
        config = self._config
        if self._is_global:
            clock = self._clock or process.clock
            process.begin(config)
            ns_before_opening = clock() - process.began
        else:
            clock = self._clock or time.perf_counter_ns
            ns_before_opening = 0
        from pipeinstr.instrument import batches, blocks, compile_guard
        from pipeinstr.probes import install_probes
        from pipeinstr.record.recorder import GLOBAL_TOKEN, Recorder
        from pipeinstr.reporting.reporter import Reporter

        recorder = Recorder(config, clock, GLOBAL_TOKEN if self._is_global else None)
        self._guard = compile_guard.guard
        self._token = recorder.token
        self._blocks = blocks.Blocks(recorder)
        self._batches = batches.Batches(recorder)
        self._line_of = blocks.line_of
        self._reporter = Reporter(recorder, _costs_ns, is_global=self._is_global)
        self._recorder = recorder
        install_probes(recorder, process.hand_over() if self._is_global else None)
        if config.otel:
            from pipeinstr.export import otel

            otel.install(recorder)
        self._count = recorder.count  # only now, since the spans take note of counts too
        if config.iters or config.cache_reads:
            from pipeinstr import compat

            recorder.rewrap = compat.rewrap
        if self._is_global and config.auto and config.tune and process.launch and process.launch.is_first:
            from pipeinstr.tune.keeper import Keeper

            recorder.keeper = Keeper(recorder)
        if self._is_global and (config.auto or config.targets):
            from pipeinstr.adapters.installing import install_hooks

            install_hooks(recorder)
        recorder.start_wall_time(clock() - ns_before_opening)  # the opening itself is not the program's time
        self._reporter.watch_workers()
        return recorder


class _GlobalBenchmark(Benchmark):
    """The one that reads the environment and reports at exit."""

    _is_global = True

    def __init__(self) -> None:
        self._config = process.config
        super().__init__(enabled=False)

    def __reduce__(self) -> str:
        return "benchmark"


def prometheus_collector() -> Any:
    """The whole launch's metrics, as a collector for a prometheus_client registry. Empty while timing is off."""
    from pipeinstr.export.collector import Collector

    return Collector(lambda: None if benchmark._recorder is None else benchmark._reporter)


def _costs_ns() -> dict[str, int]:
    from pipeinstr.reporting.own_cost import costs_ns

    return costs_ns(Benchmark)


def _check_options(name: object, stage: object = None, items: object = None) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    check_stage(stage)
    if items is not None and not callable(items):
        as_amount(items, "items")


benchmark: Benchmark = _GlobalBenchmark()
if process.has_begun:
    process.make_recorder(benchmark.start_timing)
