"""Finds the window from which on a call has taken longer, and says whether it has had more to do since."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from math import log2, sqrt
from statistics import median
from typing import NamedTuple

from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.labels import WAIT_COUNTERS
from pipeinstr.model.tree import Node
from pipeinstr.model.windows import Window, joined

RATIO = 1.97  # twice, as far as a histogram can tell
SLOW = 1.5  # times the usual median, for a call or a window to count as slow
CALLS_BEFORE, CALLS_AFTER, _LATEST_CALLS = 100, 30, 20
_STANDS_OUT = 4  # times as many slow calls as usual, in the window in which it began
ADDED_NS = 100_000_000
_A_HABIT = 2  # earlier spells of about that length, after which one more is no news


class Change(NamedTuple):
    at: int  # the window in which it began
    before: Histogram
    after: Histogram
    is_new: bool  # it has not come and gone several times already

    @property
    def ratio(self) -> float:
        return median_ns(self.after) / median_ns(self.before)

    @property
    def added_ns(self) -> int:
        return (median_ns(self.after) - median_ns(self.before)) * self.after.count


def change_in(series: list[Histogram]) -> Change | None:
    """Medians decide, so that neither a cold start nor an outlier does. `series` has the times in each window."""
    numbers = [number for number, times in enumerate(series) if times]
    series = [series[number] for number in numbers]
    if len(series) < 2:
        return None
    at = _best_split(series)
    before, rest = sum_of(series[:at]), series[at + 1 :]
    # It began inside a window: this one, or the one before if this one is slow throughout.
    if not is_slow(series[at], before):
        first = _slow_part(series[at], before)
        at += not first
    elif at > 1 and (first := _slow_part(series[at - 1], earlier := sum_of(series[: at - 1]))):
        before, rest, at = earlier, series[at:], at - 1
    else:
        first = series[at]
        if (first.percentile(25) or 0) < SLOW * median_ns(before):
            first = _slow_part(first, before) or first
    after = sum_of([first, *rest])
    if before.count < CALLS_BEFORE or after.count < CALLS_AFTER:
        return None
    is_clear = median_ns(after) > (before.percentile(90) or 0) and (after.percentile(25) or 0) >= SLOW * median_ns(
        before
    )
    is_new = sum(2 * calls >= after.count for calls in _slow_spells(series[:at], before, after)) < _A_HABIT
    change = Change(numbers[at], before, after, is_new)
    lasts = is_slow(_latest([first, *rest]), before)
    return change if is_clear and lasts and change.added_ns >= ADDED_NS else None


def _best_split(series: list[Histogram]) -> int:
    """The window from which on the calls' logarithms are higher most surely, or the last if they are nowhere."""
    counts = list(accumulate(times.count for times in series))
    logs = list(accumulate(sum(log2(bucket_floor(b) + 1) * n for b, n in times.buckets.items()) for times in series))
    scores = {len(series) - 1: 0.0}
    for at in range(1, len(series)):
        before, after = counts[at - 1], counts[-1] - counts[at - 1]
        rise = (logs[-1] - logs[at - 1]) / after - logs[at - 1] / before
        if rise >= log2(SLOW):
            scores[at] = before * after * rise**2
    return max(scores, key=scores.__getitem__)


def _slow_part(times: Histogram, usual: Histogram) -> Histogram:
    """The slow calls in a window, or none if there are hardly more than usual."""
    bar = max(SLOW * median_ns(usual), usual.percentile(99) or 0)
    slow, usually = ({b: n for b, n in one.buckets.items() if bucket_floor(b) > bar} for one in (times, usual))
    count, expected = sum(slow.values()), times.count * (sum(usually.values()) + 1) / usual.count
    if count < _STANDS_OUT * max(expected, 1):
        return Histogram()
    return Histogram(count, 0, min(bucket_floor(min(slow)), times.high), times.high, slow)


def _slow_spells(series: list[Histogram], before: Histogram, after: Histogram) -> list[int]:
    """The slow calls in each earlier run of windows that had far more of them than most. A slow start is no spell."""
    bar = sqrt(median_ns(before) * median_ns(after))
    counts = [(sum(n for b, n in times.buckets.items() if bucket_floor(b) > bar), times.count) for times in series]
    usual = median(slow / calls for slow, calls in counts)
    beyond = [slow if slow > _STANDS_OUT * usual * calls else 0 for slow, calls in counts]
    return [sum(spell) for _, spell in groupby(beyond, bool)][1:]


def _latest(series: list[Histogram]) -> Histogram:
    latest = Histogram()
    for times in reversed(series):
        if latest.count < _LATEST_CALLS:
            latest.merge(times)
    return latest


def growth_of_work(node: Node, change: Change, windows: list[Window], nodes: list[Node]) -> float:
    """By how much a call has more to do: the most that any items, counter or step has grown beside it, or else 1."""
    before, after = (_work(joined(part), nodes) for part in (windows[: change.at], windows[change.at :]))
    calls_before, calls_after = before[node, "calls"], after[node, "calls"]
    usual = {key: amount / calls_before for key, amount in before.items() if amount >= calls_before / 2 > 0}
    # The first window may hold calls from before the change too. What was added is put down to the slow ones.
    added = (after[key] / each - calls_after for key, each in usual.items())
    return 1 + max(added, default=0) / change.after.count


def _work(window: Window, nodes: list[Node]) -> Counter[tuple[Node, str]]:
    work: dict[tuple[Node, str], float] = {}
    for node in nodes:
        part = window.figures(node)
        window.add_counters(node, part)
        work |= {(node, name): getattr(part, name) for name in ("calls", "items", "yields")}
        # Waits grow when a step slows down, and are no work.
        work |= {(node, f"counter {name}"): n for name, n in part.counters.items() if name not in WAIT_COUNTERS}
    return Counter(work)


def is_slow(times: Histogram, usual: Histogram) -> bool:
    return median_ns(times) >= SLOW * median_ns(usual)


def median_ns(times: Histogram) -> int:
    return times.percentile(50) or 1


def sum_of(series: Sequence[Histogram]) -> Histogram:
    total = Histogram()
    for times in series:
        total.merge(times)
    return total
