"""Windows: what the measured calls added to each path in one stretch of time.

Every figure in a window is a sum, so windows are made by subtracting and joined by adding. Each length divides the
next, and each window starts at a multiple of its length in Unix time, so the windows of several processes line up.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.tree import HISTOGRAMS, Node

SECOND_NS = 1_000_000_000
# A path's figures are amounts in numbered slots. The file format has these and HISTOGRAMS by their order.
FIGURES = (
    *("calls", "errors", "items", "total_ns", "self_ns", "late_ns", "overlap_ns"),
    *("yields", "iters", "device_ns", "device_calls"),
)
ITEMS_SLOT = FIGURES.index("items")
_FIRST_SUM_SLOT = 32
_BUCKET_SLOTS = 4096  # for each histogram
SLOTS = _BUCKET_SLOTS * (len(HISTOGRAMS) + 1)

# In seconds: a length, and the age at which windows are joined to it. Further lengths double, as do their ages.
_LADDER = ((10, 20), (60, 300), (300, 1200), (1800, 7200), (10_800, 43_200), (43_200, 172_800))
_STEPS = [*_LADDER, *((_LADDER[-1][0] << more, _LADDER[-1][1] << more) for more in range(1, 16))]
_EXACT_NS = 10 * SECOND_NS  # longer windows keep one bucket in four, which is within 3.2% of every value in it
_SMALL = 128  # but values below this, such as batch sizes, stay exact
_MAX_NUMBERS = 500_000  # past this, windows are joined sooner
_MAX_HASTE = 1024

Amounts = dict[int, float]  # by slot


class Window(NamedTuple):
    start_ns: int  # Unix time
    length_ns: int
    rows: dict[str, array[float]]  # by `row_key`: slot, amount, slot, amount, ...

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.length_ns

    def figures(self, node: Node) -> Node:
        """The part of a path of the whole run that fell in this window, without its children and counters."""
        part = Node(*node.operation, node.id, node.has_parameters, node.role, node.form, is_stream=node.is_stream)
        amounts = _unpacked(self.rows.get(row_key(node.id), ()))
        for slot, amount in amounts.items():
            if slot < len(FIGURES):
                setattr(part, FIGURES[slot], _plain(amount) if slot == ITEMS_SLOT else int(amount))
            elif slot >= _BUCKET_SLOTS:
                getattr(part, HISTOGRAMS[slot // _BUCKET_SLOTS - 1]).buckets[slot % _BUCKET_SLOTS] = int(amount)
        for number, name in enumerate(HISTOGRAMS):
            _complete(getattr(part, name), int(amounts.get(sum_slot(number), 0)), getattr(node, name))
        return part

    def add_counters(self, node: Node, part: Node) -> None:
        """Give `part` what this window added to the counters of `node`."""
        for name in node.counters:
            if amounts := _unpacked(self.rows.get(row_key(node.id, name), ())):
                part.counters[name] = _plain(amounts.get(ITEMS_SLOT, 0.0))
                part.count_calls += int(amounts.get(FIGURES.index("calls"), 0))


def row_key(path_id: int, counter: str | None = None) -> str:
    return str(path_id) if counter is None else f"{path_id} {counter}"


def sum_slot(histogram: int) -> int:
    return _FIRST_SUM_SLOT + histogram


def bucket_slot(histogram: int, bucket: int) -> int:
    return _BUCKET_SLOTS * (histogram + 1) + bucket


def row_of(slots: Sequence[float], amounts: Sequence[float]) -> array[float]:
    numbers = [0.0] * (2 * len(slots))
    numbers[::2], numbers[1::2] = slots, amounts
    return array("d", numbers)


def summed(rows: Iterable[tuple[str, array[float]]]) -> dict[str, array[float]]:
    """One row for each key."""
    by_key: dict[str, list[array[float]]] = {}
    for key, row in rows:
        by_key.setdefault(key, []).append(row)
    return {key: parts[0] if len(parts) == 1 else _sum(parts) for key, parts in by_key.items()}


def joined(windows: Sequence[Window]) -> Window:
    """One window from the start of the first to the end of the last."""
    start = min(window.start_ns for window in windows)
    rows = windows[0].rows if len(windows) == 1 else summed(_rows_of(windows))
    return Window(start, max(window.end_ns for window in windows) - start, rows)


def without(whole: Window, parts: Sequence[Window]) -> Window:
    """What is left of `whole` once `parts` are taken away."""
    taken, left = summed(_rows_of(parts)), {}
    for key, row in whole.rows.items():
        known = _unpacked(taken.get(key, ()))
        amounts = ((slot, amount - known.get(slot, 0)) for slot, amount in _unpacked(row).items())
        # Only a counter can fall. Sums of fractions differ in their last digits.
        left[key] = {slot: amount for slot, amount in amounts if (abs(amount) if " " in key else amount) > 1e-9}
    return whole._replace(rows=_packed(left))


def aligned(windows: Iterable[Window], shortest_ns: int = 1) -> list[Window]:
    """In order of time, with those that overlap joined, and none shorter than `shortest_ns`."""
    return [joined(group) for group in _overlapping(_widened(window, shortest_ns) for window in windows)]


def thinned(windows: Sequence[Window]) -> list[Window]:
    """With the older ones joined, so that their number grows only with the logarithm of the time that they cover."""
    kept, haste = list(windows), 1
    now = max((window.start_ns for window in kept), default=0)
    while True:
        groups = _overlapping(_widened(window, _length_for(window, now, haste)) for window in kept)
        as_they_were = {window[:2] for window in kept}
        kept = [
            group[0] if len(group) == 1 and group[0][:2] in as_they_were else _coarsened(joined(group))
            for group in groups
        ]
        if haste >= _MAX_HASTE or sum(sum(map(len, window.rows.values())) for window in kept) <= _MAX_NUMBERS:
            return kept
        haste *= 2


def _length_for(window: Window, now: int, haste: int) -> int:
    length = window.length_ns
    for seconds, age in _STEPS:
        if (longer := seconds * SECOND_NS) > length:
            if (now - (window.start_ns // longer + 1) * longer) * haste < age * SECOND_NS:
                break
            length = longer
    return length


def _widened(window: Window, length_ns: int) -> Window:
    if window.length_ns >= length_ns:
        return window
    return Window(window.start_ns - window.start_ns % length_ns, length_ns, window.rows)


def _overlapping(windows: Iterable[Window]) -> list[list[Window]]:
    groups: list[list[Window]] = []
    end = 0
    for window in sorted(windows, key=lambda window: window.start_ns):
        if not groups or window.start_ns >= end:
            groups.append([])
        groups[-1].append(window)
        end = max(end, window.end_ns)
    return groups


def _rows_of(windows: Iterable[Window]) -> Iterator[tuple[str, array[float]]]:
    return chain.from_iterable(window.rows.items() for window in windows)


def _sum(rows: list[array[float]]) -> array[float]:
    """A request's thread may wait for this. So the slots stay floats, which is faster."""
    first, others = iter(rows[0]), chain.from_iterable(rows[1:])
    total = dict(zip(first, first, strict=True))
    for slot, amount in zip(others, others, strict=True):
        total[slot] = total.get(slot, 0.0) + amount
    return row_of([*total], [*total.values()])


def _coarsened(window: Window) -> Window:
    if window.length_ns <= _EXACT_NS:
        return window
    rows: dict[str, Amounts] = {}
    for key, row in window.rows.items():
        amounts = rows[key] = {}
        for slot, amount in zip(map(int, row[::2]), row[1::2], strict=True):
            kept = slot & ~3 | 2 if slot >= _BUCKET_SLOTS and slot % _BUCKET_SLOTS >= _SMALL else slot
            amounts[kept] = amounts.get(kept, 0.0) + amount
    return window._replace(rows=_packed(rows))


def _packed(rows: Mapping[str, Amounts]) -> dict[str, array[float]]:
    return {key: row_of([*amounts], [*amounts.values()]) for key, amounts in rows.items() if amounts}


def _unpacked(row: Sequence[float]) -> Amounts:
    return dict(zip(map(int, row[::2]), row[1::2], strict=True))


def _complete(histogram: Histogram, total: int, whole: Histogram) -> None:
    """A window keeps no minimum and maximum, so they are read off its buckets, within those of the whole run."""
    histogram.count, histogram.total = sum(histogram.buckets.values()), total
    if not histogram.count:
        return
    low, high = (
        min(max((bucket_floor(bucket) + bucket_floor(bucket + 1)) // 2, whole.low), whole.high)
        for bucket in (min(histogram.buckets), max(histogram.buckets))
    )
    mean = total // histogram.count
    histogram.low, histogram.high = (mean, mean) if len(histogram.buckets) == 1 else (min(low, mean), max(high, mean))


def _plain(amount: float) -> float:
    return int(amount) if amount.is_integer() else amount
