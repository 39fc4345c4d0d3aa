"""Declarations of what to time in code that is not the user's to edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pipeinstr.config import split_target
from pipeinstr.model.labels import check_stage
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder


@dataclass(frozen=True)
class Hook:
    """Times `module:qualname` once the program imports `module`, with the overrides in all subclasses.

    A class means its `__call__`, and `Class.*` its public methods. `name` and `items` may be functions of the call's
    arguments. `counters` is a function of the result followed by the arguments, and returns amounts by name.
    """

    target: str
    _: KW_ONLY
    name: str | Callable[..., str] | None = None
    stage: str | None = None
    items: float | Callable[..., float] | None = None
    counters: Callable[..., Mapping[str, float]] | None = None

    def __post_init__(self) -> None:
        if split_target(self.target) is None:
            raise ValueError(f"a hook's target is module:qualname, not {self.target!r}")
        check_stage(self.stage)


@dataclass(frozen=True, kw_only=True)
class BuiltInHook(Hook):
    """What the built-in adapters need besides. The functions get a Call first, then the call's arguments."""

    only_in_subclasses: bool = False  # the base class need not have the method
    unless_staged: bool = False  # not inside an operation that has a stage
    times_result: bool = False  # time the function that the target returns, not the target
    is_optional: bool = False  # a version that lacks the target is no misfit
    before: Callable[..., None] | None = None
    after: Callable[..., None] | None = None  # gets the result after the Call


@dataclass(frozen=True, kw_only=True)
class LoadingHook(Hook):
    """Times what loads a model. Such a call is no iteration, and a version that lacks the target is no misfit."""

    name: str | Callable[..., Any] | None = None  # a function gives None for a call that is not to be timed
    in_subclasses: bool = True
    is_optional: bool = True


@dataclass(frozen=True)
class Surround:
    """Runs the target inside `manager(Call, *arguments)`, untimed. A function that this gives sees the result."""

    target: str
    manager: Callable[..., AbstractContextManager[Any]]
    in_subclasses: bool = False
    is_optional: bool = False


class Call:
    """What an adapter may do with a timed call: the one given, or else whichever is running when it is asked."""

    def __init__(self, recorder: Recorder, span: Span | None = None) -> None:
        self._recorder = recorder
        self._span = span

    @property
    def caller(self) -> Call | None:
        parent = None if self._span is None else self._span.parent
        return None if parent is None else Call(self._recorder, parent)

    @property
    def state(self) -> dict[str, Any]:
        """For the adapter's own use, for as long as the call runs."""
        span = self._span or self._recorder.current_span()
        if span is not None and span.memo is None:
            span.memo = {}
        return {} if span is None else span.memo

    @property
    def waits_for_device(self) -> bool:
        """Whether a timed call ends only once the device has done its work."""
        return self._recorder.probe_results.device_timing == "sync"

    def add_items(self, items: float) -> None:
        """Unless the user gave the call's items."""
        if self._span is not None and self._span.site.options.items is None:
            self._span.items += items

    def count(self, name: str, amount: float) -> None:
        if self._span is None or self._span.is_running:
            self._recorder.count(name, amount)
        elif self._span.path is not None:  # it is about to start
            self._span.path.counter(name).add_amount(amount)

    def observe(self, kind: str, subject: str = "", detail: str = "", amount: int = 0) -> None:
        """Keep a piece of evidence for the findings. The kinds are in model/evidence.py."""
        self._recorder.observe(kind, subject, detail, amount)

    def mark_item(self) -> None:
        """The running call has an item ready, as if it had yielded."""
        span = self._recorder.current_span()
        if span is not None and not self._recorder.paused:
            now, state = self._recorder.clock(), self.state
            began = max(span.settled_until or span.start, span.start) - span.elapsed
            span.add_item(max(now - state.get("last item", began), 0))
            state["last item"] = now
