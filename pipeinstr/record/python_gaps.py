"""Where an outermost call is made from, the gap before it, and our own time. The compiled twin is _core_gaps.h.

These are only the quick ways, for what has been seen before. program/locator.py makes all that is new, and says how the
parts fit together. A call site and a gap each have a row, as a path does, and an `id` that is their sampler's bucket.
"""

from __future__ import annotations

from typing import Any

from pipeinstr.common.unpatched import is_real_clock, thread
from pipeinstr.record import python_rows as rows
from pipeinstr.record.collector_times import collected_at
from pipeinstr.record.marks import find_survivor, live_frames

_ANSWER, _TAIL, _NO_ANSWER = 0, 1, -1  # see sampling/tally.py


class Timeline:
    """Follows one thread or task through its outermost calls. Its times leave out ours, which is `own_ns`."""

    kind = 0  # its place in a caller's sites
    open_gap: Any = None  # the row of what has come since the latest call
    has_start = False  # whether `last_end` is known
    last_end = 0
    # Of the call that is running:
    call: Any = None
    call_site: Any = None
    gap: Any = None  # the row of the gap before it, or None if that is not to be counted
    call_began = 0
    _resumes = False

    own_ns = _own_ns_at_call = _own_ns_counted = 0
    _excluded_until = -(1 << 62)
    _words: memoryview | None = None
    last_starts: dict[Any, int]  # by call site

    def __new__(cls, *_: Any) -> Any:
        self = super().__new__(cls)
        self.last_starts = {}
        return self

    def use_lane(self, words: memoryview) -> None:
        self._words = words

    def claim(self, span: Any) -> None:
        """An outermost call that starts inside another, as a batch may, ends no gap."""
        if self.call is not None and self.call.is_running:
            span.timeline = None
        else:
            self.call, self.call_site, self._resumes = span, span.call_site, span.home is not None
            self._find_gap(span)

    def close_gap(self, span: Any, now: int) -> None:
        if self.call is span and self.gap is not None:
            self.call_began, self._own_ns_at_call = now - self.own_ns, self.own_ns
            self._tell_sampler(self.gap, self.call_site)

    def open_next_gap(self, span: Any, end: int) -> None:
        if self.call is not span:
            return
        try:
            if self.gap is not None:
                self._count_gap(span)
            gap = _following(self.call_site, span.path.is_measured)
            self._tell_sampler(self.call_site, gap)
            self.open_gap = gap
        finally:
            self.last_end, self.has_start, self.call, self.gap = end - self.own_ns, True, None, None

    def exclude(self, start: int, end: int) -> None:
        start = max(start, self._excluded_until)
        if start < end:
            self.own_ns, self._excluded_until = self.own_ns + end - start, end

    def _find_gap(self, span: Any) -> None:
        self.gap = _following(self.open_gap, (span.call_site, span.path.is_measured, span.survivor, self._resumes))

    def _count_gap(self, span: Any) -> None:
        if self.gap.is_measured != span.path.is_measured:  # a trace has moved the call to another phase
            self._find_gap(span)
        took = max(self.call_began - self.last_end, 0) if self.has_start else 0
        own, self._own_ns_counted = self._own_ns_at_call - self._own_ns_counted, self._own_ns_at_call
        rows.add_entry((self.gap, took, own, 0, 0, 0, (rows.COUNTS, self.gap, 0, 0, 0, 0)))
        if span.path.is_measured and not self._resumes:
            earlier = self.last_starts.get(self.call_site)
            self.last_starts[self.call_site] = self.call_began
            flags = rows.COUNTS if earlier is None else rows.COUNTS | rows.ENDS
            interval = 0 if earlier is None else max(self.call_began - earlier, 0)
            rows.add_entry((None, 0, 0, 0, 0, 0, (flags, self.call_site, 0, 0, 0, interval)))

    def _tell_sampler(self, ended: Any, begun: Any) -> None:
        if (words := self._words) is not None:
            if words[_ANSWER] == _NO_ANSWER:
                words[_ANSWER] = ended.id
            words[_TAIL] = begun.id


def _following(row: Any, key: object) -> Any:
    return row.children.get(key) or row.add_following(key)


def locate(core: Any, span: Any) -> None:
    """Give the span its call site and its timeline, unless the locator fails."""
    frames = live_frames()
    key = (id(span.site.key), span.is_stream, *[(id(frame.f_code), frame.f_lasti) for frame in frames])
    span.call_site = span.timeline = None
    if (caller := core.callers.get(key) or core.locator.new_caller(key, frames, span)) is None:
        return
    span.survivor = find_survivor(frames, caller)
    if caller.is_in_task:
        timeline = core.locator.timeline_here()
    else:
        timeline = core.this_thread.timeline or core.locator.thread_timeline()
    site = timeline and (caller.sites[timeline.kind] or core.locator.site_for(caller, timeline, span))
    if site is not None:
        span.call_site, span.timeline = site, timeline


def exclude(core: Any, inside: Any, timeline: Timeline | None, start: int, end: int) -> None:
    """Take a stretch of our own time out of the calls that it fell in, or else out of the timeline's gap.

    Where other calls ran beside those, it stays in: it did not hold them all up.
    """
    if is_real_clock(core.clock):
        start = max(start, collected_at[0])  # a collection is the program's, whichever allocation set it off
    if inside is not None and inside.thread != thread.get_ident():
        return
    spans, span = [], inside
    while span is not None:
        if not span.is_running or len(span.children) != (span is not inside):
            return
        spans.append(span)
        start, timeline, span = max(start, span.mark), span.timeline, span.parent
    if start >= end:
        return
    for span in spans:
        span._advance(start)
        settled_until = span.start if span.settled_until is None else span.settled_until
        span.mark, span.settled_until = end, settled_until + end - start
    if timeline is not None:
        timeline.exclude(start, end)
