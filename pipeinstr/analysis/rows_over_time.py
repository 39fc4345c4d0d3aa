"""An entry point's sampled rows window by window, beside its timed calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.over_time import timed_nodes
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration
from pipeinstr.model.stacks import sum_by_period
from pipeinstr.model.tree import Node
from pipeinstr.model.windows import SECOND_NS, Window, aligned, row_key, row_of

_OTHERS_TOO = 1.5  # times a row's time, past which its samples are of other work as well
_FEW_SAMPLES_NS = 20_000_000
_LARGE_PART = 0.25  # of an iteration
_OUTLIER = 3  # times the usual own time of a call
_STANDS_OUT = 1.25  # times a row's usual time in a window


class LikelyRow(NamedTuple):
    """Where a call of one iteration spent most of its own time."""

    call: Node
    own_ns: int
    row: Node


class RowsOverTime:
    """Times are as sampled, and not scaled to a measured whole. So they are right only to a sample or so."""

    def __init__(self, pipeline: Pipeline, run: Run) -> None:
        self._pipeline = pipeline
        self._keys: dict[Node, str] = {}
        windows = []
        for node, row in pipeline.sampled.items():
            periods = sum_by_period(period for piece in row.pieces for period in piece.over_time)
            # Samples cannot tell the callers of a shared function apart, nor a wait in a queue from the line's own.
            if 0 < sum(period.time_ns for period in periods) <= _OTHERS_TOO * node.total_ns:
                key = self._keys[node] = f"sampled {len(self._keys)}"
                for start_s, length_s, time_ns in periods:
                    windows.append(Window(start_s * SECOND_NS, length_s * SECOND_NS, {key: row_of([0], [time_ns])}))
        self.windows = aligned([*windows, *self._timed_windows(run)]) if windows else []

    def rows_in(self, parent: Node) -> list[Node]:
        """Those of its rows that are known over time."""
        return [node for node in parent.children if node in self._keys]

    def time_ns(self, row: Node, windows: Sequence[Window]) -> float:
        key = self._keys.get(row)
        return sum(window.rows[key][1] for window in windows if key in window.rows)

    def likely_rows(self, iteration: Iteration) -> Iterator[LikelyRow]:
        """For an iteration of the pacer. A sample does not say whose it is, so this goes by the time around it."""
        end_ns = iteration.start_ns + iteration.duration_ns
        during = [window for window in self.windows if window.end_ns > iteration.start_ns and window.start_ns <= end_ns]
        # Where it is among the first to be slow, the window that follows has more of its kind.
        following = [window for window in self.windows if during and window.start_ns == during[-1].end_ns]
        own = iteration.own_ns()
        for call in timed_nodes(self._pipeline) if during else ():
            own_ns = own.get(call.id, 0)
            if own_ns >= _LARGE_PART * iteration.duration_ns:
                row = self._usual_row(call, own_ns, during) or self._row_that_stands_out(call, own_ns, during)
                row = row or self._usual_row(call, own_ns, following)
                if row is not None:
                    yield LikelyRow(call, own_ns, row)

    def _usual_row(self, call: Node, own_ns: int, during: list[Window]) -> Node | None:
        """One that took about this long in the average iteration of that time."""
        times = {row: self.time_ns(row, during) for row in self.rows_in(call)}
        row = max(times, key=times.__getitem__, default=None)
        if row is None or times[row] < _FEW_SAMPLES_NS or 2 * times[row] < sum(times.values()):
            return None
        # This iteration may have taken another arm of an `if`, unless the other rows had too little time for that.
        if self._pipeline.sampled[row].place.branches and 2 * (sum(times.values()) - times[row]) >= own_ns:
            return None
        return row if _is_about(times[row] / self._iterations(during), own_ns) else None

    def _row_that_stands_out(self, call: Node, own_ns: int, during: list[Window]) -> Node | None:
        """The only one that had about this much more time than usual."""
        others = [window for window in self.windows if not during[0].start_ns <= window.start_ns < during[-1].end_ns]
        scale = self._iterations(during) / self._iterations(others)
        usual = {row: scale * self.time_ns(row, others) for row in self.rows_in(call)}
        added = {row: self.time_ns(row, during) - usual[row] for row in usual}
        suspects = [row for row in usual if added[row] >= _LARGE_PART * own_ns]
        is_outlier = own_ns >= _OUTLIER * sum(usual.values()) / self._iterations(during)
        if len(suspects) != 1 or not others or not is_outlier:
            return None
        row = suspects[0]
        is_clear = added[row] >= max(_FEW_SAMPLES_NS, (_STANDS_OUT - 1) * usual[row])
        return row if is_clear and _is_about(added[row], own_ns) else None

    def _iterations(self, windows: list[Window]) -> int:
        return sum(window.figures(self._pipeline.pacer).calls for window in windows) or 1

    def _timed_windows(self, run: Run) -> Iterator[Window]:
        """Only of the processes and the time whose samples are known, or a row would seem to take less in each call."""
        keys = {row_key(node.id, counter) for node in timed_nodes(self._pipeline) for counter in (None, *node.counters)}
        for shard in run.shards:
            if shard.whole_run is None or not shard.whole_run.sampled_s:
                continue
            start_s, end_s = shard.whole_run.sampled_s
            for window in shard.windows:
                if window.end_ns > start_s * SECOND_NS and window.start_ns < end_s * SECOND_NS:
                    yield window._replace(rows={key: window.rows[key] for key in keys & window.rows.keys()})


def _is_about(time_ns: float, own_ns: int) -> bool:
    return own_ns / 2 < time_ns <= 2 * own_ns
