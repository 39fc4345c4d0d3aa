"""Whether calls may have become slower only because they now wait for each other, for `slowdown`."""

from __future__ import annotations

from functools import cached_property
from itertools import groupby

from pipeinstr.analysis.entries.pieces import time_of, your_places
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.model.labels import WAIT_MS, WAITS_MEASURED
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Run
from pipeinstr.model.stacks import Stack
from pipeinstr.model.tree import Node
from pipeinstr.model.windows import SECOND_NS, Window, joined, row_key

_MORE_OFTEN = 1.5
_AT_ONCE = 0.5  # calls that run at the same time on average, for them to meet often
_STRETCH_NS = 10 * SECOND_NS  # the rate in a shorter time is mostly chance
_EXPLAINS = 0.25  # of the time that was added to an `await`


class Crowding:
    def __init__(self, pipeline: Pipeline, run: Run) -> None:
        self._pipeline = pipeline
        self._run = run

    def cause(self, node: Node, start_ns: int, added_ns: float) -> str:
        """A sentence on what may have added that much to each call from that time on. Empty if nothing is known."""
        if self._pipeline.is_loop:
            return ""
        if growth := self._growth_of_load(start_ns):
            calls = "Requests" if self._pipeline.is_request else "Calls"
            return f"{calls} have come {growth:.1f} times as often since then, so check first whether that is too many."
        if self._awaits(node) and self._added_wait_ns(start_ns) >= _EXPLAINS * added_ns:
            return "The event loop has been busier since then, which makes every await slow: check first what holds it."
        return ""

    def _growth_of_load(self, start_ns: int) -> float:
        """Over the highest load that it bore before. 0 unless that grew enough to matter."""
        before, after = self._split(start_ns)
        if not (before and after):
            return 0
        stretches = groupby(before, lambda window: window.start_ns // _STRETCH_NS)
        highest, rate = max(self._rate([*stretch]) for _, stretch in stretches), self._rate(after)
        # At their earlier speed, since slower calls meet more often whatever has slowed them.
        total = joined(before)
        each_ns = sum(total.figures(root).total_ns for root in self._roots) / self._calls(total)
        return rate / highest if rate >= _MORE_OFTEN * highest and rate * each_ns >= _AT_ONCE else 0

    def _added_wait_ns(self, start_ns: int) -> float:
        """A request waits for the event loop before the application gets it, about as long as after each `await`."""
        before, after = self._split(start_ns)
        return self._mean_wait_ns(joined(after)) - self._mean_wait_ns(joined(before)) if before and after else 0

    def _mean_wait_ns(self, window: Window) -> float:
        waited_ms = measured = 0.0
        for root in self._roots:
            part = Node()
            window.add_counters(root, part)
            waited_ms += part.counters.get(WAIT_MS, 0)
            measured += part.counters.get(WAITS_MEASURED, 0)
        return waited_ms * NS_PER_MS / (measured or 1)

    def _awaits(self, node: Node) -> bool:
        """Whether samples show a row or a timed call to be mostly in an `await`. A blocking wait holds the loop."""
        sampled = self._pipeline.sampled
        pieces = [piece for row in (node, *node.children) if row in sampled for piece in sampled[row].pieces]
        return 2 * time_of(piece for piece in pieces if _is_at_await(piece.stack)) > node.total_ns

    def _split(self, start_ns: int) -> tuple[list[Window], list[Window]]:
        """The window of the change holds calls of both kinds."""
        after = [window for window in self._windows if window.end_ns > start_ns]
        return [window for window in self._windows if window.end_ns <= start_ns], after[1:] or after

    def _rate(self, windows: list[Window]) -> float:
        """Calls in a nanosecond. A run begins and ends inside a window, whose other part does not count."""
        rate = 0.0
        for root in self._roots:
            time_ns = min(windows[-1].end_ns, root.ended_ns) - max(windows[0].start_ns, root.started_ns)
            rate += sum(window.figures(root).calls for window in windows) / max(time_ns, SECOND_NS)
        return rate

    def _calls(self, window: Window) -> int:
        return sum(window.figures(root).calls for root in self._roots)

    @cached_property
    def _roots(self) -> list[Node]:
        """All routes share the server."""
        if not self._pipeline.is_request:
            return self._pipeline.roots
        return [root for root in self._run.tree(MEASURED).children if root.role is Role.REQUEST]

    @cached_property
    def _windows(self) -> list[Window]:
        keys = {row_key(root.id, counter) for root in self._roots for counter in (None, WAIT_MS, WAITS_MEASURED)}
        return [window for window in self._run.windows(keys) if self._calls(window)]


def _is_at_await(stack: Stack) -> bool:
    return any("await " in place.text for place in your_places(stack)[-1:])
