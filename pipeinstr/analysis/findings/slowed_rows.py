"""The sampled rows that have become slower, for `slowdown`. Only their mean in each window is known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pipeinstr.analysis.entries.pieces import StackTime, time_of, your_places
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.findings.lasting_change import (
    ADDED_NS,
    RATIO,
    Change,
    change_in,
    growth_of_work,
    is_slow,
    sum_of,
)
from pipeinstr.analysis.over_time import timed_nodes
from pipeinstr.analysis.rows_over_time import RowsOverTime
from pipeinstr.model.histogram import Histogram, bucket_of
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration
from pipeinstr.model.stacks import Place, Stack
from pipeinstr.model.tree import Node, descend
from pipeinstr.model.windows import SECOND_NS, Window

_FEWEST_WINDOWS = 3  # one long stall can raise the means of two
_ONE_SAMPLE_NS = 1_000_000
_FASTEST = 10  # percent of the calls
_FASTEST_GAINED = 1 / 3  # of the added mean, for a row to be slower in nearly every call
_MOST = 0.75  # of the added time
_NEARLY_ALL = 0.97  # of a function's time, for its line to say no more than its name
_FEWEST_EXPECTED = 5  # slow calls, for their absence to mean anything


class SlowedRow(NamedTuple):
    row: Node
    caller: Node
    since: list[Window]
    calls: float  # of its caller since then, or the passes of its loop
    before_ns: float  # in each of those
    after_ns: float
    added_ns: float
    whole_ns: float  # the entry point's time since then
    inner: Place | None  # the user's line that has most of the added time, where the row runs several

    def may_have_slowed(self, iteration: Iteration) -> bool:
        """Whether it ran since then, and the row's caller took enough time of its own in it."""
        is_since = iteration.start_ns + iteration.duration_ns >= self.since[0].start_ns
        return is_since and 2 * iteration.own_ns().get(self.caller.id, 0) >= self.before_ns + self.after_ns


class _Part(NamedTuple):
    """The part of a row that has most of its added time."""

    pieces: list[StackTime]
    lines: Stack  # the user's that lead to it, inside the row
    named: Place | None  # the last of those that is one of several calls in its function


def slowed_rows(pipeline: Pipeline, run: Run, slowed_calls: Collection[Node]) -> Iterator[SlowedRow]:
    """`slowed_calls` are the timed calls whose medians have risen."""
    if not any(row.total_ns >= ADDED_NS for row in pipeline.sampled):
        return
    over_time = RowsOverTime(pipeline, run)
    for parent in descend(pipeline.roots):
        rows = [row for row in over_time.rows_in(parent) if row.total_ns >= ADDED_NS]
        if rows:
            yield from _RowsOfCaller(pipeline, over_time, parent, parent in slowed_calls).slowed(rows)


class _RowsOfCaller:
    def __init__(self, pipeline: Pipeline, over_time: RowsOverTime, parent: Node, has_slowed: bool) -> None:
        self._pipeline = pipeline
        self._over_time = over_time
        self._parent = parent
        self._fewest_windows = 1 if has_slowed else _FEWEST_WINDOWS
        self._counted = parent if parent.id else pipeline.pacer  # no window counts a loop's passes
        self._figures = [window.figures(self._counted) for window in over_time.windows]

    def slowed(self, rows: list[Node]) -> Iterator[SlowedRow]:
        for row in rows:
            series = self._series(row)
            # A running process saves its samples now and then, so the last window may lack some.
            change = change_in(series) or change_in(series[:-1])
            if change is None or not change.is_new:
                continue
            if sum(is_slow(times, change.before) for times in series[change.at :] if times) >= self._fewest_windows:
                yield from self._confirmed(row, change)

    def _series(self, row: Node) -> list[Histogram]:
        """As if each call had taken its window's mean. A window without a sample says only that the row was brief."""
        series = []
        for window, figures in zip(self._over_time.windows, self._figures, strict=True):
            if calls := figures.calls:
                mean = round(max(self._over_time.time_ns(row, [window]), _ONE_SAMPLE_NS) / calls)
                series.append(Histogram(calls, calls * mean, mean, mean, {bucket_of(mean): calls}))
            else:
                series.append(Histogram())
        return series

    def _confirmed(self, row: Node, change: Change) -> Iterator[SlowedRow]:
        """By the totals, which are far more exact than a window's mean."""
        windows = self._over_time.windows
        active = [at for at, figures in enumerate(self._figures) if figures.calls]
        # The first window holds the cold start, and that of the change holds calls of both kinds.
        before = _without_first([at for at in active if at < change.at])
        after = _without_first([at for at in active if at >= change.at])
        before_ns = self._mean_ns(row, before)
        after_ns = self._mean_ns(row, after)
        since = windows[change.at :]
        calls = sum(figures.calls for figures in self._figures[change.at :])
        added_ns = self._over_time.time_ns(row, since) - before_ns * calls
        growth = growth_of_work(self._counted, change, windows, timed_nodes(self._pipeline))
        if added_ns < ADDED_NS or after_ns < RATIO * max(growth, 1) * before_ns:
            return
        if self._parent.id and 2 * (self._own_ns(after) - self._own_ns(before)) < after_ns - before_ns:
            return  # what was measured does not bear it out
        part = self._grown_part(row, before, after)
        if not self._is_slower_each_time(row, part, before, after):
            return
        per_pass = 1 if self._parent.id else self._counted.calls / self._pipeline.iters
        figures = calls / per_pass, before_ns * per_pass, after_ns * per_pass
        yield SlowedRow(row, self._parent, since, *figures, added_ns, self._whole_ns(since), part.named)

    def _is_slower_each_time(self, row: Node, part: _Part, before: list[int], after: list[int]) -> bool:
        """Samples cannot tell that from a branch that is taken more often, but the times of its caller can."""
        if not self._parent.id:  # no window has the times of a loop's passes
            return not (self._is_in_a_branch_of_the_loop(row) or any(line.branches for line in part.lines))
        earlier, later = (sum_of([self._figures[at].durations for at in some]) for some in (before, after))
        before_ns, after_ns = self._pieces_ns(part.pieces, before), self._pieces_ns(part.pieces, after)
        gained_ns = (later.percentile(_FASTEST) or 0) - (earlier.percentile(_FASTEST) or 0)
        if gained_ns >= _FASTEST_GAINED * (after_ns - before_ns):
            return True
        # Had it always been this slow, its earlier time would have made this many calls slow.
        slow_earlier, slow_later = _slow_parts(earlier, later)
        expected = slow_later * before_ns / (after_ns or 1)
        return expected * earlier.count >= _FEWEST_EXPECTED and slow_earlier < expected / 2

    def _is_in_a_branch_of_the_loop(self, row: Node) -> bool:
        """One that holds the model's call too does not count, since the passes are counted by that call."""
        place, site = self._pipeline.sampled[row].place, self._pipeline.sites.get(self._counted.id)
        callers = [caller for caller in site.stack if caller.code == place.code] if site else []
        own = set(place.branches).difference(*(caller.branches for caller in callers))
        loop_line = place.loops[0].line if place.loops else 0
        return any(line > loop_line for line, _ in own)

    def _grown_part(self, row: Node, before: list[int], after: list[int]) -> _Part:
        """Goes inward through the user's lines, as long as one of them has most of the added time."""
        pieces = self._pipeline.sampled[row].pieces

        def gain_ns(some: list[StackTime]) -> float:
            return self._pieces_ns(some, after) - self._pieces_ns(some, before)

        least_ns, part = _MOST * gain_ns(pieces), _Part(pieces, (), None)
        while True:
            depth, by_line = len(part.lines), defaultdict(list)
            for piece in part.pieces:
                for place in your_places(piece.stack[1:])[depth : depth + 1]:
                    by_line[place.location].append(piece)
            grown = max(by_line.values(), key=gain_ns, default=[])
            if not grown or gain_ns(grown) < least_ns:
                return part
            line = your_places(max(grown, key=lambda piece: piece.time_ns).stack[1:])[depth]
            is_news = line.is_call and time_of(grown) < _NEARLY_ALL * time_of(part.pieces)
            part = _Part(grown, (*part.lines, line), line if is_news else part.named)

    def _pieces_ns(self, pieces: list[StackTime], numbers: list[int]) -> float:
        """Their mean in each call of these windows."""
        windows = self._over_time.windows
        start_s, end_s = windows[numbers[0]].start_ns // SECOND_NS, windows[numbers[-1]].end_ns // SECOND_NS
        periods = (period for piece in pieces for period in piece.over_time)
        time_ns = sum(period.time_ns for period in periods if start_s <= period.start_s < end_s)
        return time_ns / sum(self._figures[at].calls for at in numbers)

    def _mean_ns(self, row: Node, numbers: list[int]) -> float:
        windows = [self._over_time.windows[at] for at in numbers]
        return self._over_time.time_ns(row, windows) / sum(self._figures[at].calls for at in numbers)

    def _own_ns(self, numbers: list[int]) -> float:
        return sum(self._figures[at].own_ns for at in numbers) / sum(self._figures[at].calls for at in numbers)

    def _whole_ns(self, since: list[Window]) -> float:
        pipeline = self._pipeline
        total = 0.0
        for node in pipeline.steps if pipeline.is_loop else pipeline.roots:
            if node.id:
                total += sum(window.figures(node).total_ns for window in since)
            else:
                total += self._over_time.time_ns(node, since)
        return total


def _slow_parts(earlier: Histogram, later: Histogram) -> tuple[float, float]:
    """The part of each one's calls that lies above the time that tells the two apart best."""
    parts = [(0.0, 0.0)]
    for bucket in sorted({*earlier.buckets, *later.buckets}, reverse=True):
        one, other = (times.buckets.get(bucket, 0) / (times.count or 1) for times in (earlier, later))
        parts.append((parts[-1][0] + one, parts[-1][1] + other))
    return max(parts, key=lambda pair: pair[1] - pair[0])


def _without_first(numbers: list[int]) -> list[int]:
    return numbers[1:] or numbers
