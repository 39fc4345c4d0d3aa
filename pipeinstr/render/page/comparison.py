"""The page of `compare` and `ab`: the verdict, what was compared, and the intervals as charts and as tables."""

from __future__ import annotations

import time
from collections.abc import Sequence

from pipeinstr.analysis.compare.changes import Comparison
from pipeinstr.analysis.compare.gate import Gate, Verdict
from pipeinstr.analysis.compare.matching import Launch, Match
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.render.comparison import (
    added_or_removed,
    gate_notes,
    gate_tables,
    largest_changes,
    time_checks,
    verdict_reasons,
    verdict_title,
    verdict_word,
)
from pipeinstr.render.page.document import MAX_ROWS, blocks_html, document, notes_html, section_html, table_html, text
from pipeinstr.render.page.intervals import Interval, intervals_html
from pipeinstr.render.page.plot import PLOT_STYLES
from pipeinstr.render.table import ColumnKind, Table

_CHARTED_OPERATIONS = 12


def comparison_page(gate: Gate, sides: tuple[str, str]) -> str:
    """`sides` are the two folders or commands."""
    reasons = " ".join(verdict_reasons(gate))
    parts = [
        f'<p class="verdict">{text(reasons, 2000)}</p>',
        notes_html(gate_notes(gate)),
        _what_was_compared(gate, sides),
        _checks(gate),
        _changes(gate),
        blocks_html(gate_tables(gate)),
    ]
    return document(verdict_title(gate), "".join(parts), PLOT_STYLES)


def _what_was_compared(gate: Gate, sides: tuple[str, str]) -> str:
    is_paired = bool(gate.rules.max_pairs)
    if is_paired:
        rows = [["Command", *sides]]
        about = f"They ran in {counted(len(gate.base), 'pair')} of launches, in random order. Each pair is one sample."
    else:
        rows = [["Folder", *sides]]
        about = "Each launch is one sample."
        if not gate.took_turns:
            about += " The machine may have drifted between the two sets, so a change has to clear 1 by a margin."
    main = next(iter(gate.matching.matches), Match([], [], is_main=True))
    base = _facts(gate.base, main.base, with_program=not is_paired)  # a command says it already
    new = _facts(gate.new, main.new, with_program=not is_paired)
    for name in base:
        if base[name] or new[name]:
            rows.append([name, base[name], new[name]])
    table = Table("What Was Compared", dict.fromkeys(("Of", "Base", "New"), ColumnKind.TEXT), rows)
    return section_html(table.title, about, table_html(table))


def _facts(launches: Sequence[Launch], mains: list[Pipeline], with_program: bool) -> dict[str, str]:
    """What is known of one side. A fact that is not known is empty."""
    processes = [launch.run.shards[0].process for launch in launches if launch.run.shards]
    programs = [" ".join(process.command) for process in processes]
    machines = []
    for process in processes:
        machines += [process.host, process.cpu, *process.devices]
    facts = {
        "Launches": [f"{len(launches):,}"],
        "Started": [_first_start(launches)],
        "Program": programs if with_program else [],
        "Commit": [process.git_commit[:10] for process in processes if process.git_commit],
        "Machine": machines,
        "Main entry point": [pipeline.name for pipeline in mains],
        "Its iterations": [f"{pipeline.iters:,}" for pipeline in mains],
    }
    return {name: listed(filter(None, values)) for name, values in facts.items()}


def _first_start(launches: Sequence[Launch]) -> str:
    seconds = min(launch.run.started_ns for launch in launches) / 1e9
    if not 0 < seconds < 1e11:
        return ""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def _checks(gate: Gate) -> str:
    checks = time_checks(gate)
    css = {Verdict.SLOWER: "worse", Verdict.SAME_OR_FASTER: "fine"}
    intervals = [
        Interval(
            f"{check.name}: {check.metric}" if check.match else check.name,
            check.ratio,
            verdict_word(check),
            css.get(check.verdict, ""),
        )
        for check in checks[:MAX_ROWS]
    ]
    about = (
        "New time over base time, on a logarithmic scale. It is slower if the dot is past the dashed threshold and the "
        "whole bar is past 1, the same if the whole bar is within the threshold, and faster if it is as far below 1."
    )
    if any(check.ratio.low is None for check in checks):
        about += " A bar needs two launches a side."
    if len(checks) < len(gate.checks):
        about += " Errors are judged apart, in their table below."
    if len(checks) > MAX_ROWS:
        about += f" {len(checks) - MAX_ROWS:,} more are not drawn."
    return section_html("Intervals", about, intervals_html(intervals, gate.rules.threshold))


def _changes(gate: Gate) -> str:
    if gate.deciding.match is not None:
        return _changes_in_entry(gate.comparison_of(gate.deciding.match), gate.rules.threshold)
    changes = largest_changes(gate, gate.whole_work) if gate.whole_work else []
    intervals = [Interval(change.name, change.ratio, f"{change.contribution:+,.3f} ms") for change in changes]
    about = (
        "In the whole work, by time per launch, largest change first. These 95% intervals explain the verdict, and do "
        "not decide it."
    )
    return section_html("Where the Time Changed", about, intervals_html(intervals, gate.rules.threshold))


def _changes_in_entry(comparison: Comparison, threshold: float) -> str:
    """Of the operations, or of the stages if the sides have no operation in common."""
    has_ratios = any(change.ratio.estimate for change in comparison.operations)
    candidates = comparison.operations if has_ratios else comparison.stages
    changes = [change for change in candidates if change.base or change.new]
    if not changes:
        return ""
    statuses = added_or_removed(comparison)
    intervals = []
    for change in changes[:_CHARTED_OPERATIONS]:
        remark = f"{change.contribution:+,.3f} ms"
        if change.name in statuses:
            remark += f", {statuses[change.name]}"
        intervals.append(Interval(change.name, change.ratio, remark))
    about = (
        f"In {comparison.pipeline}, by own time per instance, largest change first. These 95% intervals explain "
        "the verdict, and do not decide it."
    )
    if len(changes) > len(intervals):
        about += f" {len(changes) - len(intervals):,} smaller changes are not drawn."
    return section_html("Where the Time Changed", about, intervals_html(intervals, threshold))
