"""All that an enabled Benchmark holds: a recorder, the wrappers that feed it, and its reporter."""

from __future__ import annotations

import atexit
import sys
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from types import FrameType
from typing import Any

from pipeinstr.amounts import as_amount
from pipeinstr.block import Block
from pipeinstr.config import Config
from pipeinstr.instrument import blocks, compile_guard, iterators, targets
from pipeinstr.instrument.options import Items, Options, make_site
from pipeinstr.record.recorder import GLOBAL_TOKEN, Recorder
from pipeinstr.reporter import Reporter


class Session:
    def __init__(self, config: Config, clock: Callable[[], int] | None = None, token: str | None = None) -> None:
        self.recorder = Recorder(config, clock, token)
        self.reporter = Reporter(self.recorder)
        self._token = self.recorder.token

    def time(self, target: Any, name: str | None, is_read_operation: bool, stage: str | None, items: Items) -> Any:
        return targets.time_target(self.recorder, target, Options(name, is_read_operation, stage, items))

    def time_methods(self, cls: object, exclude: Collection[str]) -> None:
        if not isinstance(cls, type):
            raise TypeError(f"time_methods needs a class, not {type(cls).__name__}")
        targets.time_public_methods(self.recorder, cls, exclude)

    def block(self, name: str, stage: str | None, items: Items) -> Block:
        if compile_guard.is_tracing():
            compile_guard.report_traced(self._token, name)
            return Block()
        options = Options(stage=stage, items=items)
        return blocks.TimedBlock(make_site(self.recorder, name, _line_of(sys._getframe(2)), options))

    def watch(self, iterator: Any, name: str, caller: FrameType) -> Any:
        if not isinstance(iterator, Iterator | AsyncIterator):
            if not isinstance(iterator, Iterable):
                raise TypeError(f"watch_generator needs a generator or an iterator, not {type(iterator).__name__}")
            iterator = iter(iterator)
        site = make_site(self.recorder, name, _line_of(caller), Options())
        return iterators.watch(iterators.stream_for(site, iterators.arguments_of(iterator), {}), iterator)

    def count(self, name: str, amount: float) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a counter's name must be a str, not {type(name).__name__}")
        if not compile_guard.is_tracing():
            blocks.count(self.recorder, name, as_amount(amount, "n", signed=True))


def open_global_session(config: Config) -> Session:
    session = Session(config, token=GLOBAL_TOKEN)
    atexit.register(session.reporter.report_at_exit)
    return session


def _line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
