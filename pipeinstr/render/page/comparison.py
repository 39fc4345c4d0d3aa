"""The page of `compare` and `ab`: the verdict, what was compared, and the intervals as charts and as tables."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from pipeinstr.analysis.compare.changes import Comparison
from pipeinstr.analysis.compare.gate import ERRORS, Gate, Verdict
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.render.comparison import gate_notes, gate_tables, verdict_line
from pipeinstr.render.page.document import MAX_ROWS, blocks_html, document, section_html, table_html, text
from pipeinstr.render.page.intervals import Interval, intervals_html
from pipeinstr.render.page.plot import PLOT_STYLES
from pipeinstr.render.table import ColumnKind, Notes, Table

_CHARTED_OPERATIONS = 12


def comparison_page(gate: Gate, sides: tuple[str, str]) -> str:
    """`sides` are the two folders or commands."""
    title, _, reasons = verdict_line(gate).partition(". ")
    notes, deciding = gate_notes(gate), gate.comparison_of(gate.deciding.match)
    parts = [
        f'<p class="verdict">{text(reasons, 2000)}</p>',
        blocks_html([Notes(notes)] if notes else []),
        _what_was_compared(gate, sides),
        _checks(gate),
        _changes(deciding, gate.rules.threshold),
        blocks_html(gate_tables(gate)),
    ]
    return document(title.removesuffix("."), "".join(parts), PLOT_STYLES)


def _what_was_compared(gate: Gate, sides: tuple[str, str]) -> str:
    main = gate.matching.matches[0]
    base, new = _facts(gate.base, main.base), _facts(gate.new, main.new)
    if gate.rules.max_pairs:  # the command says it
        del base["Program"]
    rows = [["Command" if gate.rules.max_pairs else "Folder", *sides]]
    rows += [[name, base[name], new[name]] for name in base if base[name] or new[name]]
    table = Table("What Was Compared", dict.fromkeys(("Of", "Base", "New"), ColumnKind.TEXT), rows)
    about = "Each launch is one sample. A machine that drifted between the two sets can pass for a change."
    if gate.rules.max_pairs:
        about = f"They ran in {counted(len(gate.base), 'pair')} of launches, in random order. Each pair is one sample."
    return section_html(table.title, about, table_html(table))


def _facts(launches: Sequence[Launch], mains: list[Pipeline]) -> dict[str, str]:
    processes = [shard.process for launch in launches for shard in launch.run.shards[:1]]
    started = min(launch.run.started_ns for launch in launches) / 1e9
    facts: dict[str, Iterable[str]] = {
        "Launches": [f"{len(launches):,}"],
        "Started": [time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(started))] if 0 < started < 1e11 else [],
        "Program": (" ".join(process.command) for process in processes),
        "Commit": ((process.git_commit or "")[:10] for process in processes),
        "Machine": (fact for process in processes for fact in (process.host, process.cpu, *process.devices)),
        "Main entry point": (pipeline.name for pipeline in mains),
        "Its iterations": (f"{pipeline.iters:,}" for pipeline in mains),
    }
    return {name: listed(filter(None, values)) for name, values in facts.items()}


def _checks(gate: Gate) -> str:
    checks = sorted((check for check in gate.checks if check.metric != ERRORS), key=lambda c: not c.verdict.fails)
    css = {Verdict.SLOWER: "worse", Verdict.SAME_OR_FASTER: "fine"}
    intervals = [
        Interval(f"{check.name}: {check.metric}", check.ratio, check.verdict.value, css.get(check.verdict, ""))
        for check in checks[:MAX_ROWS]
    ]
    about = (
        "New time over base time, on a logarithmic scale. It is slower if the dot is past the dashed threshold and the "
        "whole bar is past 1, and the same or faster if the whole bar is within the threshold."
    )
    about += " A bar needs two launches a side." * any(check.ratio.low is None for check in checks)
    about += " Errors are judged apart, in their table below." * (len(checks) < len(gate.checks))
    about += f" {len(checks) - MAX_ROWS:,} more are not drawn." * (len(checks) > MAX_ROWS)
    return section_html("Intervals", about, intervals_html(intervals, gate.rules.threshold))


def _changes(comparison: Comparison, threshold: float) -> str:
    """Of the operations, or of the stages if the sides have no operation in common."""
    has_ratios = any(change.ratio.estimate for change in comparison.operations)
    changes = [c for c in (comparison.operations if has_ratios else comparison.stages) if c.base or c.new]
    status = dict.fromkeys(comparison.added, ", added") | dict.fromkeys(comparison.removed, ", removed")
    intervals = [
        Interval(change.name, change.ratio, f"{change.contribution:+,.3f} ms{status.get(change.name, '')}")
        for change in changes[:_CHARTED_OPERATIONS]
    ]
    about = f"In {comparison.pipeline}, by own time per instance, largest change first. These 95% intervals explain "
    about += "the verdict, and do not decide it."
    about += f" {len(changes) - len(intervals):,} smaller changes are not drawn." * (len(changes) > len(intervals))
    return section_html("Where the Time Changed", about, intervals_html(intervals, threshold)) if intervals else ""
