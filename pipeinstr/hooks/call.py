"""An adapter's view of a timed call, which keeps spans out of the adapters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pipeinstr.model.evidence import Evidence
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder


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
        if span is None:
            return {}
        if span.memo is None:
            span.memo = {}
        state: dict[str, Any] = span.memo
        return state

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

    def observe(self, evidence: Evidence) -> None:
        """Keep it for the findings."""
        self._recorder.observe(evidence)

    def as_own_time(self, function: Callable[..., None], /, *args: Any) -> None:
        """Call `function`, and leave its time out of the program's figures."""
        self._recorder.as_own_time(function, *args)

    def mark_item(self) -> None:
        """The running call has an item ready, as if it had yielded."""
        span = self._recorder.current_span()
        if span is not None and not self._recorder.paused:
            now, state = self._recorder.clock(), self.state
            began = max(span.settled_until or span.start, span.start) - span.elapsed
            span.add_item(max(now - state.get("last item", began), 0))
            state["last item"] = now
