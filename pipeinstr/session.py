"""All that an enabled Benchmark holds: a recorder, the wrappers that feed it, and its reporter."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from functools import cache
from types import FrameType
from typing import Any

from pipeinstr.block import Block
from pipeinstr.config import Config
from pipeinstr.instrument import binding, blocks, compile_guard, decorators, iterators, own_cost
from pipeinstr.instrument.options import Items, Options, make_site
from pipeinstr.model.amounts import as_amount
from pipeinstr.probes.watcher import DeviceWatcher
from pipeinstr.record.recorder import GLOBAL_TOKEN, Recorder
from pipeinstr.reporter import Reporter


class Session:
    def __init__(self, config: Config, clock: Callable[[], int] | None = None, *, is_global: bool = False) -> None:
        self.recorder = Recorder(config, clock, GLOBAL_TOKEN if is_global else None)
        self.recorder.watcher = DeviceWatcher(self.recorder)
        self.reporter = Reporter(self.recorder, _call_cost_ns, is_global=is_global)
        self._token = self.recorder.token

    def instrument_libraries(self) -> None:
        """Hook the known libraries under `auto`, and the user's targets."""
        config = self.recorder.config
        if config.auto or config.targets:
            from pipeinstr import adapters
            from pipeinstr.instrument.hook import Hook
            from pipeinstr.instrument.patching import Patcher

            patcher = Patcher(self.recorder)
            if config.auto:
                adapters.install(patcher)
            # Where two overlap, the later is outermost and wins.
            for target, stage in sorted(config.targets, key=lambda pair: pair[1] is not None):
                patcher.add_target(Hook(target, stage=stage))

    def time(self, target: Any, name: str | None, is_read_operation: bool, stage: str | None, items: Items) -> Any:
        return decorators.time_target(self.recorder, target, Options(name, is_read_operation, stage, items))

    def time_methods(self, cls: object, exclude: Collection[str]) -> None:
        if not isinstance(cls, type):
            raise TypeError(f"time_methods needs a class, not {type(cls).__name__}")
        decorators.time_public_methods(self.recorder, cls, exclude)

    def block(self, name: str, stage: str | None, items: Items) -> Block:
        if compile_guard.is_tracing():
            compile_guard.report_traced(self._token, name)
            return Block()
        options = Options(stage=stage, items=items)
        return blocks.TimedBlock(make_site(self.recorder, name, _line_of(sys._getframe(2)), options))

    def watch(self, iterator: Any, name: str) -> Any:
        if compile_guard.is_tracing():
            compile_guard.report_traced(self._token, name)
            return iterator
        if not isinstance(iterator, Iterable | AsyncIterator):
            raise TypeError(f"watch_generator needs a generator or an iterator, not {type(iterator).__name__}")
        site = make_site(self.recorder, name, _line_of(sys._getframe(2)), Options())
        return iterators.watch(iterators.stream_for(site, iterators.arguments_of(iterator), {}), iterator)

    def bind(self, function: Any) -> Any:
        if not callable(function):
            raise TypeError(f"bind needs a function, not {type(function).__name__}")
        return binding.Bound(self.recorder, function)

    def count(self, name: str, amount: float) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a counter's name must be a str, not {type(name).__name__}")
        if not compile_guard.is_tracing():
            blocks.count(self.recorder, name, as_amount(amount, "n", signed=True))


@cache
def _call_cost_ns() -> int:
    scratch = Session(Config(device_timing="off"))
    return own_cost.added_ns(lambda function: scratch.time(function, None, False, None, None))


def _line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
