"""Cuts a recording into windows of time: each is the difference between two copies of its pages."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from pipeinstr.model import windows
from pipeinstr.model.run import MEASURED, TreeKey
from pipeinstr.model.tree import HISTOGRAMS
from pipeinstr.model.windows import SECOND_NS, Window
from pipeinstr.record.rows import COUNTER, ITEMS_WORD, PAGE_WORDS, ROW, ROW_WORDS, PathName, changed_pages, totals_word

# A window takes longer to close the more paths ran in it. In seconds, the next one's length for up to so many.
_LENGTHS = ((100, 1), (1000, 10))
_LONGEST = 60
_THIN_EVERY_NS = 10 * SECOND_NS
_RECENT = 4
_SLOT_OF_WORD = {ROW_WORDS.index(name): slot for slot, name in enumerate(windows.FIGURES) if name != "items"} | {
    totals_word(histogram) + 1: windows.sum_slot(histogram) for histogram in range(len(HISTOGRAMS))
}
_ROW_SLOTS = (*_SLOT_OF_WORD.values(), windows.ITEMS_SLOT)

RowKeys = dict[int, str]  # by path number, for the paths of measured calls


class WindowLog(NamedTuple):
    """A recording's windows. It is replaced, never changed, so that an interrupt cannot leave it half made."""

    closed: Sequence[Window] = ()
    memory: bytes = b""  # the pages as they were when the open window began
    start_ns: int = 0  # of the open window, in Unix time
    length_ns: int = 0
    turns: int = 0  # how many windows were ever closed
    recent: Sequence[Window] = ()  # the last of those, as they were before any was joined

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.length_ns

    def open_window(self, memory: bytes, keys: RowKeys) -> Window:
        return difference(self.start_ns, self.length_ns, self.memory, memory, keys)

    def with_open_window(self, memory: bytes, keys: RowKeys) -> list[Window]:
        latest = self.open_window(memory, keys)
        return windows.aligned([*self.closed, latest] if latest.rows and latest.length_ns else self.closed)

    def closed_since(self, turns: int) -> Sequence[Window] | None:
        """None if it is too long ago."""
        skipped = len(self.recent) - (self.turns - turns)
        return self.recent[skipped:] if skipped >= 0 else None

    def turned(self, now_ns: int, memory: bytes, keys: RowKeys) -> WindowLog:
        """With the open window closed, and one opened that holds `now_ns`."""
        # What came before the first window belongs to it.
        if not self.length_ns or not (window := self.open_window(memory, keys)).rows:
            return self._replace(start_ns=now_ns - now_ns % SECOND_NS, length_ns=SECOND_NS)
        closed = [*self.closed, window]
        if self.closed and self.closed[-1].start_ns // _THIN_EVERY_NS != self.start_ns // _THIN_EVERY_NS:
            closed = windows.thinned(closed)
        length = SECOND_NS * next((seconds for most, seconds in _LENGTHS if len(window.rows) <= most), _LONGEST)
        recent = [*self.recent, window][-_RECENT:]
        return WindowLog(closed, memory, now_ns - now_ns % length, length, self.turns + 1, recent)


def row_keys(paths: Iterable[PathName]) -> RowKeys:
    """Parents come before their children."""
    ids: dict[int, int] = {}
    keys = {}
    for path in paths:
        if path.parent in ids and path.position == COUNTER:
            keys[path.number] = windows.row_key(ids[path.parent], path.name)
        elif path.parent in ids:
            ids[path.number], keys[path.number] = path.id, windows.row_key(path.id)
        elif not path.parent and TreeKey.from_text(path.name).phase == MEASURED:
            ids[path.number] = 0
    return keys


def difference(start_ns: int, length_ns: int, before: bytes, after: bytes, keys: RowKeys) -> Window:
    """What was added between two copies of the pages. A path's call sites are summed."""
    slots: dict[int, list[int]] = defaultdict(list)  # by path number
    amounts: dict[int, list[float]] = defaultdict(list)
    for number, kind, old, new in changed_pages(before, after):
        histogram, octave = divmod(kind, PAGE_WORDS)
        if number not in keys or histogram >= len(HISTOGRAMS):  # a route's further pages are not kept by time
            continue
        if histogram == ROW:
            earlier, later = (page.cast("B").cast("d")[ITEMS_WORD] for page in (old, new))
            places: Sequence[int] = _ROW_SLOTS
            added: Sequence[float] = [*(new[at] - old[at] for at in _SLOT_OF_WORD), later - earlier]
        else:
            first = windows.bucket_slot(histogram, octave * PAGE_WORDS)
            places, added = range(first, first + PAGE_WORDS), _counts_added(old, new)
        slots[number] += compress(places, added)
        amounts[number] += filter(None, added)
    rows = ((keys[number], windows.row_of(slots[number], amounts[number])) for number in slots if slots[number])
    return Window(start_ns, length_ns, windows.summed(rows))


def _counts_added(old: memoryview, new: memoryview) -> list[int]:
    """Counts only rise, so a whole page can be subtracted as one number, which is faster."""
    earlier, later = (int.from_bytes(page, sys.byteorder, signed=True) for page in (old, new))
    return memoryview((later - earlier).to_bytes(new.nbytes, sys.byteorder, signed=True)).cast("q").tolist()
