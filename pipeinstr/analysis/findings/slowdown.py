"""An operation or a sampled row that has become slower while the program ran, and still is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.crowding import Crowding
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.growth import grows
from pipeinstr.analysis.findings.lasting_change import (
    ADDED_NS,
    CALLS_AFTER,
    CALLS_BEFORE,
    RATIO,
    SLOW,
    Change,
    change_in,
    growth_of_work,
    median_ns,
    sum_of,
)
from pipeinstr.analysis.findings.slowed_rows import SlowedRow, slowed_rows
from pipeinstr.analysis.over_time import timed_nodes, utc
from pipeinstr.analysis.wording import duration, percent
from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node, descend, path_name, walk
from pipeinstr.model.windows import SECOND_NS, Window, joined, row_key

SLOWDOWN = FindingKind("slowdown")

_SHARE = 0.02
_LEADS_THE_VERDICT = 0.25
_MOST = 3


@dataclass(frozen=True, kw_only=True)
class RowSlowdown(Finding):
    """With its figures, so that a request's timeline can name the same step."""

    slowed: SlowedRow = field(compare=False)


def slowdown(case: Case) -> Iterator[Finding]:
    nodes = timed_nodes(case.pipeline)
    watched = [node for node in nodes if node.calls >= CALLS_BEFORE + CALLS_AFTER and node.total_ns >= ADDED_NS]
    keys = {row_key(node.id, counter) for node in nodes for counter in (None, *node.counters)}
    windows = case.run.windows(keys) if watched else []
    changes = {}
    for node in watched:
        change = change_in([window.figures(node).durations for window in windows])
        if change is not None and change.ratio >= RATIO * growth_of_work(node, change, windows, nodes):
            changes[node] = change
    crowding = Crowding(case.pipeline, case.run)
    all_rows = {slowed.row: slowed for slowed in slowed_rows(case.pipeline, case.run, changes)}
    # A row that may only wait for other requests is not named. If there is no other, its caller is, with that cause.
    rows = {
        row: slowed
        for row, slowed in all_rows.items()
        if not crowding.cause(row, slowed.since[0].start_ns, slowed.after_ns - slowed.before_ns)
    }
    added = {node: its.added_ns for node, its in (changes | (all_rows if rows else {})).items()}
    # A caller is slow with its step, and is named only if most of the added time is its own.
    causes = [node for node, its in changes.items() if its.is_new and 2 * _added_inside(node, added) < its.added_ns]
    found = {node: [*_finding(case, node, changes[node], windows[changes[node].at :], crowding)] for node in causes}
    growing = {finding.row_location for finding in grows(case)} if rows else set()  # that finding says more
    found |= {row: [*_finding_on_row(case, slowed)] for row, slowed in rows.items() if row.location not in growing}
    causes = sorted(found, key=lambda node: -added[node])
    # A queue grows behind a slow step, so it is named only if no step is.
    steps = [finding for node in causes if node.role is not Role.QUEUE for finding in found[node]]
    yield from (steps or [finding for node in causes for finding in found[node]])[:_MOST]


RULES = (slowdown,)


def slowed_step_advice(findings: list[Finding]) -> str:
    """For the verdict, whose averages hide a step that has only lately become slow. Empty if none matters much."""
    for finding in findings:
        if finding.kind is SLOWDOWN and finding.row_location and (share := finding.share or 0) >= _LEADS_THE_VERDICT:
            step = f"{finding.subject} ({short(finding.row_location)})"
            inside = _inside(finding.slowed) if isinstance(finding, RowSlowdown) else ""
            cost = f"which now costs {percent(share)} of the time"
            return f"Start with {step}: it became slower during the run, {cost}{inside}"
    return ""


def _finding(case: Case, node: Node, change: Change, since: list[Window], crowding: Crowding) -> Iterator[Finding]:
    pipeline, total = case.pipeline, joined(since)
    roots = [root for root in case.outermost if root.id]
    share = min(change.added_ns / (sum(total.figures(root).total_ns for root in roots) or 1), 1)
    name = next(path_name(path) for path in walk(roots) if path[-1] is node)
    whole = "the loop's timed calls" if pipeline.is_loop else case.whole
    seen = (
        f"{name} became {change.ratio:.1f} times as slow {_when(since[0])} UTC: its median went from "
        f"{duration(median_ns(change.before))} to {duration(median_ns(change.after))}, "
        f"over {change.after.count:,} calls. That is {percent(share)} of {whole} since then."
    )
    if share >= _SHARE:
        location = None if node.location == UNKNOWN_LOCATION else node.location
        cause = crowding.cause(node, since[0].start_ns, change.added_ns / change.after.count)
        # A loop's share is not of the whole. A caller, a queue or a step that others delay is no place to start.
        is_step = not pipeline.is_loop and node not in roots and node.role not in (Role.QUEUE, Role.HANDLER)
        yield Finding(
            SLOWDOWN,
            subject=name,
            seen=seen,
            remedy=_remedy(case, node, since[0].start_ns, cause or _slow_inputs(node, change, since)),
            share=share,
            location=location,
            row_location=location if is_step and not cause else None,
        )


def _finding_on_row(case: Case, slowed: SlowedRow) -> Iterator[Finding]:
    pipeline, row = case.pipeline, slowed.row
    share = min(slowed.added_ns / (slowed.whole_ns or 1), 1)
    if share < _SHARE:
        return
    callers = next(path[:-1] for path in walk(pipeline.steps) if path[-1] is row)
    name = " > ".join([*(caller.name for caller in callers), pipeline.sampled[row].title])
    before = f"about {duration(slowed.before_ns)}" if slowed.before_ns else "next to nothing"
    unit = "passes" if case.is_written_loop and not callers else "calls"
    seen = (
        f"{name} at {short(row.location)} became slower {_when(slowed.since[0])} UTC: its sampled "
        f"mean went from {before} to {duration(slowed.after_ns)}, over {slowed.calls:,.0f} {unit}. That is "
        f"{case.size(share)} since then{_inside(slowed)}."
    )
    yield RowSlowdown(
        SLOWDOWN,
        slowed=slowed,
        subject=name,
        seen=seen,
        remedy=_remedy(case, row, slowed.since[0].start_ns),
        share=share,
        location=row.location,
        row_location=None if row.role is Role.QUEUE else row.location,
    )


def _inside(slowed: SlowedRow) -> str:
    inner = slowed.inner
    return f", mostly in {inner.text} ({short(inner.location)})" if inner else ""


def _when(window: Window) -> str:
    if window.length_ns <= SECOND_NS:
        return f"at {utc(window.start_ns)}"
    return f"between {utc(window.start_ns)} and {utc(window.end_ns, window.start_ns)}"


def _remedy(case: Case, node: Node, start_ns: int, cause: str = "") -> str:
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
    if after >= SLOW * before > 0:
        return (
            f"A request's batch grew from {before:.1f} to {after:.1f} on average at that time, so check first whether "
            "the load rose."
        )
    if cause:
        return cause
    how_often = "how often it runs, " if node in case.pipeline.sampled else ""  # samples do not count its calls
    return f"Check what changed at that time: {how_often}its inputs, what it waits for, or the load on the machine."


def _slow_inputs(node: Node, change: Change, since: list[Window]) -> str:
    """A sentence if only some calls are slower. The window of the change holds earlier calls, so it does not count."""
    times = sum_of([window.figures(node).durations for window in since[1:]])
    if times.count >= CALLS_AFTER and (times.percentile(10) or 0) < SLOW * median_ns(change.before):
        return "Some calls are as fast as before, so check first whether more of the inputs are of a slow kind."
    return ""


def _size_seen(sizes: list[Histogram]) -> float:
    """The mean size of the batch that a request is in. A large batch has more requests to see it."""
    counts = [(bucket_floor(bucket), count) for bucket, count in sum_of(sizes).buckets.items()]
    return sum(size * size * count for size, count in counts) / (sum(size * count for size, count in counts) or 1)


def _added_inside(node: Node, added: dict[Node, float]) -> float:
    slowed = [inner for inner in descend(node.children) if inner in added]
    nested = {inner for outer in slowed for inner in descend(outer.children)}
    return sum(added[inner] for inner in slowed if inner not in nested)
