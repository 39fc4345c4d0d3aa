"""The rows of call sites and gaps. The core adds to them as it does to a call path's."""

from __future__ import annotations

from itertools import count
from typing import Any

from pipeinstr.model.facts import FIRST_FREE_BUCKET, GapFact
from pipeinstr.model.stacks import NONE
from pipeinstr.record import core
from pipeinstr.record.paths import Recording
from pipeinstr.record.rows import ROW, ROW_WORDS

# Never used twice, so that a sample which comes late cannot land in the next recording.
new_bucket = count(FIRST_FREE_BUCKET).__next__


class _Row(core.Path):
    def __init__(self, recording: Recording, where: str, bucket: int | None = None) -> None:
        self.recording, self.where = recording, where
        self.id = new_bucket() if bucket is None else bucket
        self.page_number = recording.new_number()
        self.pages: dict[tuple[int, int], memoryview] = {}
        recording.other_rows.append(self)

    def page(self, histogram: int, octave: int) -> memoryview:
        return self.recording.page(self.pages, self.page_number, histogram, octave)

    def add_time(self, took_ns: int) -> None:
        """For what the core does not count: a hand-over, the gap before one, and a gap that no call will end."""
        row = self.page(ROW, 0)
        row[ROW_WORDS.index("calls")] += 1
        row[ROW_WORDS.index("total_ns")] += took_ns
        core.update_mirror(row)


class SiteRow(_Row):
    """One call site. Its number is NONE for all the calls that have none."""

    def __init__(self, recording: Recording, where: str, number: int, operation: str = "", loop: object = None) -> None:
        super().__init__(recording, where)
        self.usual_top = None  # the tree for its calls, or None to ask `choose_top` each time
        self.number, self.operation = number, operation
        self.loop = loop  # the outermost that it is in, where warm-up calls are to be counted for each loop
        self._has_had_a_call = False

    def add_following(self, was_measured: bool) -> GapRow:
        """The gap after its first call is kept apart, since a first pass often does more than the rest."""
        is_first, self._has_had_a_call = not self._has_had_a_call, True
        gap = GapRow.opening(self.recording, self.where, True, self.number, was_measured, is_first=is_first)
        if not is_first:
            self.children[was_measured] = gap
        return gap


class GapRow(_Row):
    fact: GapFact

    @staticmethod
    def opening(
        recording: Recording,
        where: str,
        has_start: bool,
        before: int = NONE,
        was_measured: bool = True,
        bucket: int | None = None,
        is_first: bool = False,
        handed_from: int | None = None,
    ) -> GapRow:
        gap = GapRow(recording, where, bucket)
        start, end = (where, has_start, before, was_measured), (NONE, True, NONE, False)
        gap.fact = GapFact(gap.page_number, gap.id, *start, *end, True, is_first, handed_from)
        recording.add_fact(gap.fact)
        return gap

    def add_following(self, key: tuple[Any, ...]) -> GapRow:
        """The gap that this open one turns out to be, now that a call ends it."""
        site, is_measured, survivor, resumes = key
        gap = GapRow(self.recording, self.where)
        gap.is_measured = is_measured
        gap.fact = self.fact._replace(
            page=gap.page_number,
            bucket=gap.id,
            after=site.number if site.recording is self.recording else NONE,
            is_measured=is_measured,
            survivor=survivor,
            resumes=resumes,
            is_open=False,
        )
        self.recording.add_fact(gap.fact)
        self.children[key] = gap
        return gap
