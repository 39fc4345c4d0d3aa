"""Paths, their rows, and the buffer of an outermost call, in Python. The compiled twin is _core_rows.h.

There are no locks here, since a signal handler may run timed code at any moment. Python switches threads and handles
signals only at calls and jumps, so each change that must be whole is written as a run of lines without any.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import Any

from pipeinstr.model.histogram import Histogram, bucket_of
from pipeinstr.model.sample import MAX_EVENTS
from pipeinstr.record.rows import ITEMS_WORD, LATEST_CALLS, PAGE_WORDS, ROW, ROW_WORDS, totals_word

# What an entry says of its call.
COUNTS, ENDS, FAILED, IS_STREAM, YIELDS_FIRST, YIELDS_AGAIN = 1, 2, 4, 8, 16, 32
OUTERMOST, OPENS_ITERATION, ENDS_ITERATION, IS_EVENT = 64, 128, 256, 512
PLAIN = COUNTS | ENDS | IS_EVENT

# What a stretch of a call adds: (path, took, own, start, end, thread, more). `more` is None for a call that simply
# began and ended, and else (flags, home, late, overlap, items, value). The time goes to `path`, and all that concerns
# the whole call to `home`. `value` is for a histogram: the call's or iteration's time, or the wait for the item.
Entry = tuple[Any, int, int, int, int, int, Any]

_CALLS, _ERRORS, _TOTAL, _SELF, _LATE, _OVERLAP, _YIELDS, _ITERS, _IS_STREAM, _STARTED, _ENDED, *_ = range(
    len(ROW_WORDS)
)
_PEAK_CONCURRENCY = ROW_WORDS.index("peak_concurrency")
_HISTOGRAM_FOR = {ENDS: 0, YIELDS_FIRST: 1, YIELDS_AGAIN: 2, ENDS_ITERATION: 3}
_HISTOGRAM_FLAGS = sum(_HISTOGRAM_FOR)
_DRAIN_AFTER = 512


class Path:
    """A call path. The subclass gives it its pages, and keeps its iterations."""

    __slots__ = ("children", "counters", "first_start", "key_bar", "last_end", "plain", "plain_own", "slow_bar")
    tree: Any
    id: int
    epoch_ns = 0  # Unix time when the clock read 0
    key_bar: int  # an iteration is kept if its key is lower
    timeline_bar: int  # likewise, with its timeline
    slow_bar: int  # and so is one that is slower
    is_measured = False  # it is in the tree of the measured calls
    usual_top: Any = None  # of a call site's row: the tree for its calls, or None to ask `choose_top` each time
    last_child: Any = None  # of a tree's top: the outermost path that was entered last
    latest: bytearray | None = None  # its operation's latest durations
    tally: Any = None  # the path that counts its operation's outermost calls from all call sites, if not this one
    running = peak_running = 0  # of those

    def __new__(cls, *_: Any) -> Any:
        self = super().__new__(cls)
        self.children = {}
        self.counters = {}
        self.plain = []
        self.plain_own = self.first_start = 0
        self.last_end = None
        return self

    children: dict[Any, Any]
    counters: dict[str, Any]
    plain: list[int]  # durations of plain calls, which are many times cheaper to add in bulk
    plain_own: int
    first_start: int  # of those, if they are outermost
    last_end: int | None

    def page(self, histogram: int, octave: int) -> memoryview:
        raise NotImplementedError

    def keep_iteration(self, key: int, start: int, took: int, words: tuple[bytes, bytes, int]) -> None:
        raise NotImplementedError

    def ran_after_last_yield(self, words: tuple[bytes, bytes, int]) -> None:
        raise NotImplementedError

    def forget_pages(self) -> None:
        """Only the compiled twin remembers any."""


def add_entries(entries: list[Entry], undrained: dict[Path, None]) -> None:
    remaining = iter(entries)
    try:
        _add_remaining(remaining, undrained)
    except BaseException:  # an interrupt must not cost the calls that had ended before it
        _add_remaining(remaining, undrained)
        raise


def _add_remaining(entries: Iterator[Entry], undrained: dict[Path, None]) -> None:
    for entry in entries:
        if entry[6] is None:
            path = entry[0]
            undrained[path] = None
            path.plain_own += entry[2]
            path.plain.append(entry[1])
        else:
            add_entry(entry)


def add_outermost(entry: Entry, undrained: dict[Path, None]) -> None:
    """For a plain call that is one iteration."""
    path = entry[0]
    path.first_start = path.first_start if path.plain else entry[3]
    undrained[path] = None
    path.last_end = entry[4]
    path.plain_own += entry[2]
    path.plain.append(entry[1])


def drain(undrained: dict[Path, None], at_least: int = 1) -> None:
    """Add the plain calls that wait in these paths to their rows."""
    for path in list(undrained):
        if len(path.plain) >= at_least:
            row, kinds = path.page(ROW, 0), (0, 3) if path.last_end is not None else (0,)
            undrained.pop(path, None)
            durations, own, path.plain, path.plain_own = path.plain, path.plain_own, [], 0
            try:
                histogram = Histogram.of(durations)
                buckets = [
                    (path.page(kind, at // PAGE_WORDS), at % PAGE_WORDS, count)
                    for at, count in histogram.buckets.items()
                    for kind in kinds
                ]
            except BaseException:
                path.plain[:0] = durations
                path.plain_own += own
                undrained[path] = None
                raise
            row[_CALLS] += histogram.count
            row[_ITERS] += histogram.count * (path.last_end is not None)
            row[_TOTAL] += histogram.total
            row[_SELF] += own
            for page, at, count in buckets:
                page[at] += count
            for kind in kinds if durations else ():
                _add_totals(row, kind, histogram.count, histogram.total, histogram.low, histogram.high)
            if path.last_end is not None:
                _add_period(path, row, path.first_start, path.last_end)
            _remember(path.latest, durations)


def drain_full(undrained: dict[Path, None]) -> None:
    drain(undrained, _DRAIN_AFTER)


def add_entry(entry: Entry) -> None:
    path, took, own, start, end, _, more = entry
    flags, home, late, overlap, items, value = more or (PLAIN, path, 0, 0, 0, took)
    if path is not None:
        row = path.page(ROW, 0)
        row[_TOTAL] += took
        row[_SELF] += own
        if late or overlap:
            row[_LATE] += late
            row[_OVERLAP] += overlap
        if flags & OPENS_ITERATION:
            row[_ITERS] += 1
        if flags & OUTERMOST:
            _add_period(path, row, start, end)
    if home is None:
        return
    row = home.page(ROW, 0)
    row[_CALLS] += flags & COUNTS
    if flags & (FAILED | IS_STREAM):
        row[_ERRORS] += flags & FAILED > 0
        row[_YIELDS] += flags & (YIELDS_FIRST | YIELDS_AGAIN) > 0
        row[_IS_STREAM] |= flags & IS_STREAM > 0
    if items:
        floats = row.cast("B").cast("d")
        floats[ITEMS_WORD] += items
    if flags & _HISTOGRAM_FLAGS:
        add_value(home, _HISTOGRAM_FOR[flags & _HISTOGRAM_FLAGS], value)
    if flags & ENDS:
        if home.plain:  # they came first
            drain({home: None})
        _remember(home.latest, [value])


def add_value(path: Any, histogram: int, value: int) -> None:
    bucket = bucket_of(value)
    row, page = path.page(ROW, 0), path.page(histogram, bucket // PAGE_WORDS)
    page[bucket % PAGE_WORDS] += 1
    _add_totals(row, histogram, 1, value, value, value)


def _add_period(path: Path, row: memoryview, start: int, end: int) -> None:
    row[_STARTED] = min(row[_STARTED] or start + path.epoch_ns, start + path.epoch_ns)
    row[_ENDED] = max(row[_ENDED], end + path.epoch_ns)
    row[_PEAK_CONCURRENCY] = (path.tally or path).peak_running or 1


def _add_totals(row: memoryview, histogram: int, count: int, total: int, low: int, high: int) -> None:
    at = totals_word(histogram)
    is_first = not row[at]
    row[at] += count
    row[at + 1] += total
    if is_first or low < row[at + 2]:
        row[at + 2] = low
    if high > row[at + 3]:
        row[at + 3] = high


def _remember(latest: bytearray | None, durations: list[int]) -> None:
    if latest is not None:
        latest += array("q", durations)
        if len(latest) > 12 * LATEST_CALLS:
            del latest[: -8 * LATEST_CALLS]


class Summary:
    """What is remembered of an iteration, or of one resume, in case it is kept: self times, and its longest calls."""

    def __init__(self) -> None:
        self.own: dict[Path, int] = {}
        self.events: list[Entry] = []
        self.event_count = 0  # with those that were dropped
        self._bar = -1  # a call must take longer than this to be kept

    def add(self, entries: list[Entry], with_events: bool = True) -> Summary:
        own = self.own
        for path, _, time, _, _, _, more in entries:
            if more is None:
                own[path] = own.get(path, 0) + time
            elif path is not None:
                own[path] = own.get(path, 0) + time - more[2]
        if with_events:
            events = [e for e in entries if e[6] is None or e[6][0] & IS_EVENT]
            self._add_events(events, len(events))
        return self

    def extend(self, later: Summary) -> Summary:
        for path, time in later.own.items():
            self.own[path] = self.own.get(path, 0) + time
        self._add_events(later.events, later.event_count)
        return self

    def words(self, start: int, with_events: bool) -> tuple[bytes, bytes, int]:
        """An Iteration's `own`, the events to choose its timeline from, and how many there were in all."""
        own = [word for path, time in self.own.items() for word in (path.id, time)]
        events = self.events if with_events else ()
        words = [word for e in events for word in (e[0].id, e[3] - start, e[4] - e[3], e[5] % (1 << 63))]
        return array("q", own).tobytes(), array("q", words).tobytes(), self.event_count

    def _add_events(self, events: list[Entry], count: int) -> None:
        bar = self._bar
        self.event_count += count
        self.events += events if bar < 0 else [e for e in events if e[4] - e[3] > bar]
        if len(self.events) >= 2 * MAX_EVENTS:
            self.events = sorted(self.events, key=lambda e: e[3] - e[4])[:MAX_EVENTS]
            self._bar = self.events[-1][4] - self.events[-1][3]
