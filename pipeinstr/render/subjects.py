"""What a section of a report is about: the run as a whole, or one of its entry points."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.overview import Overview

MAX_TABLE_SETS = 10  # entry points or call trees that get tables of their own

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunSubject:
    overview: Overview
    with_stages: bool = True  # False in the call-tree view alone
    max_outside_rows: int = 10  # for the brief report


@dataclass(frozen=True)
class EntrySubject:
    overview: Overview
    pipeline: Pipeline
    max_detail_rows: int | None = None  # for the brief report. None asks for PaddleX's tables, whole
    _results: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def cached(self, work_out: Callable[[EntrySubject], Result]) -> Result:
        """For what is slow to work out, since a page is laid out again until it fits."""
        if work_out not in self._results:
            self._results[work_out] = work_out(self)
        return cast(Result, self._results[work_out])
