"""Gives each sum of samples its time period by period. The sampler keeps that by stack alone, whatever the bucket."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pipeinstr.model.stacks import PeriodTime, StackSamples, sum_by_period
from pipeinstr.source.sums import Sum


def share_out_periods(sums: Iterable[Sum]) -> None:
    """Where a stack is in several buckets, each gets its share. No sum may be a copy of others, as a hold's is."""
    by_stack: defaultdict[tuple[int | None, bool], list[Sum]] = defaultdict(list)
    for one in sums:
        by_stack[one.weight.rank, one.is_awaiting].append(one)
    for alike in by_stack.values():
        total_ns = sum(one.weight.time_ns for one in alike) or 1
        for one in alike:
            one.weight.over_time = [
                PeriodTime(start_s, length_s, time_ns * one.weight.time_ns // total_ns)
                for start_s, length_s, time_ns in one.stack_over_time
            ]


def sampled_seconds(sums: Iterable[Sum]) -> list[int]:
    """The start of the first period and the end of the last, or nothing if there are none."""
    periods = [period for one in sums for period in (*one.stack_over_time[:1], *one.stack_over_time[-1:])]
    if not periods:
        return []
    return [min(period.start_s for period in periods), max(period.start_s + period.length_s for period in periods)]


def gather_periods(seen: list[StackSamples]) -> None:
    """Stacks that differ only inside libraries are one row, so the largest takes the periods of all, to save room."""
    rows: defaultdict[tuple[object, ...], list[StackSamples]] = defaultdict(list)
    for one in seen:
        yours = tuple(place for place in one.stack if place.is_yours)
        rows[yours, one.handed_from, one.follows].append(one)
    for alike in rows.values():
        over_time = sum_by_period(period for one in alike for period in one.over_time)
        for one in alike:
            one.over_time = []
        max(alike, key=lambda one: one.time_ns).over_time = over_time
