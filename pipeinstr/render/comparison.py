"""The result of `compare` and `ab`: what was compared, each check, where the time changed, and the verdict."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pipeinstr.analysis.compare.changes import Change, Comparison
from pipeinstr.analysis.compare.gate import ERRORS, MEAN, Check, Gate, Verdict
from pipeinstr.analysis.compare.ratios import Ratio
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.render.table import (
    ColumnKind,
    Conclusion,
    GroupHeading,
    Notes,
    ReportBlock,
    Table,
    readable_number,
)

_FIGURES = dict.fromkeys(("Base (ms)", "New (ms)", "Change (ms)"), ColumnKind.TIME)
_FIGURES |= dict.fromkeys(("Ratio", "95% Low", "95% High"), ColumnKind.RATIO)
_IN_DETAIL = 5
_WIDEST = 1000  # an interval past this ratio says nothing


def gate_data(gate: Gate) -> dict[str, Any]:
    """What the JSON holds besides the blocks."""
    main = gate.comparisons[0]
    checks = [
        {"name": c.name, "metric": c.metric, "base": c.base, "new": c.new, "confidence": c.confidence}
        | dict(zip(("ratio", "low", "high"), c.ratio, strict=True))
        | {"main": c.match.is_main, "verdict": c.verdict.value}
        for c in gate.checks
    ]
    return {"verdict": gate.verdict.value, "added": main.added, "removed": main.removed, "checks": checks}


def gate_blocks(gate: Gate, sides: tuple[str, str]) -> list[ReportBlock]:
    notes = gate_notes(gate)
    return [
        what_was_compared(gate, sides),
        *gate_tables(gate),
        *([Notes(notes)] if notes else []),
        Conclusion(verdict_line(gate)),
    ]


def gate_tables(gate: Gate) -> list[ReportBlock]:
    main, *others = gate.comparisons
    blocks: list[ReportBlock] = [*_comparison_tables(main)]
    for comparison in others[: _IN_DETAIL - 1]:
        blocks += [GroupHeading(comparison.pipeline), *_comparison_tables(comparison)]
    blocks += [GroupHeading("All entry points")] * bool(others)
    blocks += _checks_tables(gate) if len(gate.checks) > 1 or gate.checks[0].metric != MEAN else ()
    return blocks


def gate_notes(gate: Gate) -> list[str]:
    (main, *others), notes = gate.comparisons, gate.warnings
    for title, names in {"Added": main.added, "Removed": main.removed}.items():
        notes += [f"{title} operations: {listed(names)}."] * bool(names)
    if left_out := [comparison.pipeline for comparison in others[_IN_DETAIL - 1 :]]:
        notes.append(f"There are no tables of stages and operations for {listed(left_out)}.")
    return notes


def what_was_compared(gate: Gate, sides: tuple[str, str]) -> str:
    if gate.rules.max_pairs:
        return f"Base: {sides[0]}. New: {sides[1]}. They ran in {counted(len(gate.base), 'pair')} of launches."
    base, new = (f"{len(side)} launch{'es' * (len(side) != 1)}" for side in (gate.base, gate.new))
    return f"Base: {sides[0]} ({base}). New: {sides[1]} ({new})."


def ratio_so_far(gate: Gate) -> str:
    estimate, low, high = gate.checks[0].ratio
    interval = f" ({low:.2f} to {high:.2f})" if low and high and high < 10 * low else ""
    return "no ratio yet" if estimate is None else f"new is {estimate:.2f} times the base{interval}"


def verdict_line(gate: Gate) -> str:
    check, verdict = gate.deciding, gate.verdict
    line = f"Verdict: {verdict.value}. {_figure(gate, check)}".rstrip()
    if verdict is Verdict.SLOWER and check.metric == MEAN:
        culprit, rise = gate.comparison_of(check.match).largest_rise
        line += f" The largest rise is in {culprit}: {readable_number(rise)} ms per instance."
    elif verdict is Verdict.INCONCLUSIVE and check.match.skips_model:
        line += " The requests no longer reach a model, so they may be refused: check the replies."
    elif verdict is Verdict.INCONCLUSIVE and gate.rules.max_pairs:
        line += " The launches vary too much to tell: raise --max-pairs or --threshold, or make each launch longer."
    elif verdict is Verdict.INCONCLUSIVE:
        is_single = min(len(check.match.base), len(check.match.new)) < 2
        cause = "One launch cannot tell a change from noise" if is_single else "The launches vary too much to tell"
        line += f" {cause}: pipeinstr ab makes launches until it is clear."
    if others := [_named(other) for other in gate.checks if other.verdict.fails and other is not check]:
        line += f" Also worse: {listed(others)}."
    elif verdict is Verdict.SAME_OR_FASTER:
        limit = 1 + gate.rules.threshold
        unclear = [c for c in gate.checks if c.verdict is Verdict.INCONCLUSIVE and c.new > limit * c.base]
        line += f" Perhaps slower, but too noisy to tell: {listed(map(_named, unclear))}." * bool(unclear)
        gone = gate.matching.removed  # it may have been renamed, and be slower
        line += f" Not judged, since the new side lacks it: {listed(gone)}." * bool(gone)
    return line


def _figure(gate: Gate, check: Check) -> str:
    if check.metric == ERRORS:
        return f"{check.new:.1%} of the calls of {check.name} fail, against {check.base:.1%} in the base."
    estimate, low, high = check.ratio
    if estimate is None:
        return ""
    interval = f"{_level(check)} interval {low:.3f} to {high:.3f}; " if high is not None and high < _WIDEST else ""
    what = "End-to-End" if check.metric == MEAN else check.metric
    what += f" of {check.name}" * (len(gate.matching.matches) > 1 or check.metric != MEAN)
    return f"{what} is {estimate:.3f} times the base ({interval}threshold {gate.rules.threshold * 100:g}%)."


def _named(check: Check) -> str:
    return check.name if check.metric == MEAN else f"the {check.metric} of {check.name}"


def _level(check: Check) -> str:
    return f"{100 - float(f'{100 * (1 - check.confidence):.2g}'):.10g}%"


def _checks_tables(gate: Gate) -> Iterator[Table]:
    """What fails comes first, so that no format cuts it off."""
    checks = sorted(gate.checks, key=lambda check: not check.verdict.fails)
    rows = []
    for check in (check for check in checks if check.metric != ERRORS):
        rows.append([check.name, check.metric, check.base, check.new, *_shown(check.ratio), check.verdict.value])
    columns = {
        "Entry Point": ColumnKind.TEXT,
        "Metric": ColumnKind.TEXT,
        "Base (ms)": ColumnKind.TIME,
        "New (ms)": ColumnKind.TIME,
    }
    columns |= dict.fromkeys(("Ratio", "Low", "High"), ColumnKind.RATIO) | {"Verdict": ColumnKind.TEXT}
    yield Table(
        "Checks", columns, rows, "mean per instance, p99 per iteration; the intervals hold together", is_main=True
    )
    failing = [[c.name, c.base, c.new, "risen" if c.verdict.fails else ""] for c in checks if c.metric == ERRORS]
    if failing:
        columns = {
            "Operation": ColumnKind.TEXT,
            "Base": ColumnKind.SHARE,
            "New": ColumnKind.SHARE,
            "Verdict": ColumnKind.TEXT,
        }
        yield Table("Errors", columns, failing, "the share of its calls that failed")


def _comparison_tables(comparison: Comparison) -> Iterator[Table]:
    caption = "{}: time per instance, over {} and {} launches".format(comparison.pipeline, *comparison.launches)
    stages = [_row(change) for change in (comparison.end_to_end, *comparison.stages)]
    yield Table("Stages", {"Stage": ColumnKind.TEXT} | _FIGURES, stages, caption, is_main=True)
    if comparison.operations:
        status = dict.fromkeys(comparison.added, "added") | dict.fromkeys(comparison.removed, "removed")
        columns = {"Operation": ColumnKind.TEXT} | _FIGURES | ({"Status": ColumnKind.TEXT} if status else {})
        rows = [[*_row(change), status.get(change.name)][: len(columns)] for change in comparison.operations]
        yield Table("Operations", columns, rows, "own time, largest contribution first", is_main=True)


def _row(change: Change) -> list[Any]:
    return [change.name, change.base, change.new, change.contribution, *_shown(change.ratio)]


def _shown(ratio: Ratio) -> Ratio:
    return ratio if (ratio.high or 0) < _WIDEST else Ratio(ratio.estimate)
