"""An operation that has become slower while the program ran, and still is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from math import log2, sqrt
from statistics import median
from typing import NamedTuple

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.over_time import timed_nodes, utc
from pipeinstr.analysis.wording import duration, percent
from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.labels import WAIT_COUNTERS
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node, descend, path_name, walk
from pipeinstr.model.windows import SECOND_NS, Window, joined, row_key

SLOWDOWN = FindingKind("slowdown")

_RATIO = 1.97  # twice, as far as a histogram can tell
_SLOW = 1.5  # times the usual median, for a call or a window to count as slow
_CALLS_BEFORE, _CALLS_AFTER, _LATEST_CALLS = 100, 30, 20
_STANDS_OUT = 4  # times as many slow calls as usual, in the window in which it began
_ADDED_NS, _SHARE = 100_000_000, 0.02
_A_HABIT = 2  # earlier spells of about that length, after which one more is no news
_MOST = 3


class _Change(NamedTuple):
    at: int  # the window in which it began
    before: Histogram
    after: Histogram
    is_new: bool  # it has not come and gone several times already

    @property
    def ratio(self) -> float:
        return _median(self.after) / _median(self.before)

    @property
    def added_ns(self) -> int:
        return (_median(self.after) - _median(self.before)) * self.after.count


def slowdown(case: Case) -> Iterator[Finding]:
    nodes = timed_nodes(case.pipeline)
    watched = [node for node in nodes if node.calls >= _CALLS_BEFORE + _CALLS_AFTER and node.total_ns >= _ADDED_NS]
    keys = {row_key(node.id, counter) for node in nodes for counter in (None, *node.counters)}
    windows = case.run.windows(keys) if watched else []
    changes = {}
    for node in watched:
        change = _change_in([window.figures(node).durations for window in windows])
        if change is not None and change.ratio >= _RATIO * _growth_of_work(node, change, windows, nodes):
            changes[node] = change
    # A caller is slow with its step, and is named only if most of the added time is its own.
    causes = [node for node, its in changes.items() if its.is_new and 2 * _added_inside(node, changes) < its.added_ns]
    causes.sort(key=lambda node: -changes[node].added_ns)
    found = {node: [*_finding(case, node, changes[node], windows[changes[node].at :])] for node in causes}
    # A queue grows behind a slow step, so it is named only if no step is.
    steps = [finding for node in causes if node.role is not Role.QUEUE for finding in found[node]]
    yield from (steps or [finding for node in causes for finding in found[node]])[:_MOST]


RULES = (slowdown,)


def _finding(case: Case, node: Node, change: _Change, since: list[Window]) -> Iterator[Finding]:
    pipeline, total = case.pipeline, joined(since)
    roots = [root for root in case.outermost if root.id]
    share = min(change.added_ns / (sum(total.figures(root).total_ns for root in roots) or 1), 1)
    name = next(path_name(path) for path in walk(roots) if path[-1] is node)
    start, end = since[0].start_ns, since[0].end_ns
    when = f"at {utc(start)}" if end - start <= SECOND_NS else f"between {utc(start)} and {utc(end, start)}"
    whole = "the loop's timed calls" if pipeline.is_loop else case.whole
    seen = (
        f"{name} became {change.ratio:.1f} times as slow {when} UTC: its median went from "
        f"{duration(_median(change.before))} to {duration(_median(change.after))}, over {change.after.count:,} calls. "
        f"That is {percent(share)} of {whole} since then."
    )
    if share >= _SHARE:
        remedy, location = _remedy(case, node, start), None if node.location == UNKNOWN_LOCATION else node.location
        yield Finding(SLOWDOWN, subject=name, seen=seen, remedy=remedy, share=share, location=location)


def _remedy(case: Case, node: Node, start_ns: int) -> str:
    """A slow model lets batches fill up, and fuller batches slow a model, so their growth proves nothing."""
    if node.role is Role.QUEUE:
        return "Requests come faster than they are served: check whether the load rose at that time, and add workers."
    mirrors = [
        step for step in timed_nodes(case.pipeline) if step.role is Role.BATCH and step not in case.pipeline.roots
    ]
    places = {mirror.location for mirror in mirrors if node in descend([mirror])}
    roots = case.run.tree(MEASURED).children if places else []
    batches = [root for root in roots if root.role is Role.BATCH and root.location in places]
    windows = case.run.windows({row_key(batch.id) for batch in batches})
    sizes = [(window.start_ns, window.figures(batch).sizes) for window in windows for batch in batches]
    before = _size_seen([counts for at, counts in sizes if at < start_ns])
    after = _size_seen([counts for at, counts in sizes if at >= start_ns])
    if after >= _SLOW * before > 0:
        return (
            f"A request's batch grew from {before:.1f} to {after:.1f} on average at that time, so check first whether "
            "the load rose."
        )
    return "Check what changed at that time: its inputs, what it waits for, or the load on the machine."


def _size_seen(sizes: list[Histogram]) -> float:
    """The mean size of the batch that a request is in. A large batch has more requests to see it."""
    counts = [(bucket_floor(bucket), count) for bucket, count in _sum(sizes).buckets.items()]
    return sum(size * size * count for size, count in counts) / (sum(size * count for size, count in counts) or 1)


def _change_in(series: list[Histogram]) -> _Change | None:
    """Medians decide, so that neither a cold start nor an outlier does. `series` has the times in each window."""
    numbers = [number for number, times in enumerate(series) if times]
    series = [series[number] for number in numbers]
    if len(series) < 2:
        return None
    at = _best_split(series)
    before, rest = _sum(series[:at]), series[at + 1 :]
    # It began inside a window: this one, or the one before if this one is slow throughout.
    if not _is_slow(series[at], before):
        first = _slow_part(series[at], before)
        at += not first
    elif at > 1 and (first := _slow_part(series[at - 1], earlier := _sum(series[: at - 1]))):
        before, rest, at = earlier, series[at:], at - 1
    else:
        first = series[at]
        if (first.percentile(25) or 0) < _SLOW * _median(before):
            first = _slow_part(first, before) or first
    after = _sum([first, *rest])
    if before.count < _CALLS_BEFORE or after.count < _CALLS_AFTER:
        return None
    is_clear = _median(after) > (before.percentile(90) or 0) and (after.percentile(25) or 0) >= _SLOW * _median(before)
    is_new = sum(2 * calls >= after.count for calls in _slow_spells(series[:at], before, after)) < _A_HABIT
    change = _Change(numbers[at], before, after, is_new)
    lasts = _is_slow(_latest([first, *rest]), before)
    return change if is_clear and lasts and change.added_ns >= _ADDED_NS else None


def _best_split(series: list[Histogram]) -> int:
    """The window from which on the calls' logarithms are higher most surely, or the last if they are nowhere."""
    counts = list(accumulate(times.count for times in series))
    logs = list(accumulate(sum(log2(bucket_floor(b) + 1) * n for b, n in times.buckets.items()) for times in series))
    scores = {len(series) - 1: 0.0}
    for at in range(1, len(series)):
        before, after = counts[at - 1], counts[-1] - counts[at - 1]
        rise = (logs[-1] - logs[at - 1]) / after - logs[at - 1] / before
        if rise >= log2(_SLOW):
            scores[at] = before * after * rise**2
    return max(scores, key=scores.__getitem__)


def _slow_part(times: Histogram, usual: Histogram) -> Histogram:
    """The slow calls in a window, or none if there are hardly more than usual."""
    bar = max(_SLOW * _median(usual), usual.percentile(99) or 0)
    slow, usually = ({b: n for b, n in one.buckets.items() if bucket_floor(b) > bar} for one in (times, usual))
    count, expected = sum(slow.values()), times.count * (sum(usually.values()) + 1) / usual.count
    if count < _STANDS_OUT * max(expected, 1):
        return Histogram()
    return Histogram(count, 0, min(bucket_floor(min(slow)), times.high), times.high, slow)


def _slow_spells(series: list[Histogram], before: Histogram, after: Histogram) -> list[int]:
    """The slow calls in each earlier run of windows that had far more of them than most. A slow start is no spell."""
    bar = sqrt(_median(before) * _median(after))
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


def _growth_of_work(node: Node, change: _Change, windows: list[Window], nodes: list[Node]) -> float:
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


def _added_inside(node: Node, changes: dict[Node, _Change]) -> int:
    slowed = [inner for inner in descend(node.children) if inner in changes]
    nested = {inner for outer in slowed for inner in descend(outer.children)}
    return sum(changes[inner].added_ns for inner in slowed if inner not in nested)


def _is_slow(times: Histogram, usual: Histogram) -> bool:
    return _median(times) >= _SLOW * _median(usual)


def _median(times: Histogram) -> int:
    return times.percentile(50) or 1


def _sum(series: Sequence[Histogram]) -> Histogram:
    total = Histogram()
    for times in series:
        total.merge(times)
    return total
