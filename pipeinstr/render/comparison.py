"""The result of `compare` and `ab`: what was compared, each check, where the time changed, and the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pipeinstr.analysis.compare.changes import Change, Comparison
from pipeinstr.analysis.compare.gate import ERRORS, MEAN, Check, Gate, Verdict, verdict_on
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
_IN_DETAIL = 5  # entry points
USELESS_RATIO = 1000  # an interval that reaches it says nothing


def gate_data(gate: Gate) -> dict[str, Any]:
    """What the JSON holds besides the blocks."""
    main = gate.comparisons[0]
    checks = [_check_data(check) for check in gate.checks]
    return {"verdict": gate.verdict.value, "added": main.added, "removed": main.removed, "checks": checks}


def _check_data(check: Check) -> dict[str, Any]:
    return {
        "name": check.name,
        "metric": check.metric,
        "base": check.base,
        "new": check.new,
        "confidence": check.confidence,
        "ratio": check.ratio.estimate,
        "low": check.ratio.low,
        "high": check.ratio.high,
        "main": check.match.is_main,
        "verdict": check.verdict.value,
    }


def gate_blocks(gate: Gate, sides: tuple[str, str]) -> list[ReportBlock]:
    blocks = [_what_was_compared(gate, sides), *gate_tables(gate)]
    if notes := gate_notes(gate):
        blocks.append(Notes(notes))
    blocks.append(Conclusion(verdict_line(gate)))
    return blocks


def gate_tables(gate: Gate) -> list[ReportBlock]:
    main, *others = gate.comparisons
    blocks: list[ReportBlock] = [*_comparison_tables(main)]
    for comparison in others[: _IN_DETAIL - 1]:
        blocks += [GroupHeading(comparison.pipeline), *_comparison_tables(comparison)]
    if others:
        blocks.append(GroupHeading("All entry points"))
    if len(gate.checks) > 1 or gate.checks[0].metric != MEAN:  # a lone mean is the first row of Stages
        blocks.append(_checks_table(gate))
        blocks += _errors_table(gate)
    return blocks


def gate_notes(gate: Gate) -> list[str]:
    main, *others = gate.comparisons
    notes = gate.warnings
    if main.added:
        notes.append(f"Added operations: {listed(main.added)}.")
    if main.removed:
        notes.append(f"Removed operations: {listed(main.removed)}.")
    if left_out := [comparison.pipeline for comparison in others[_IN_DETAIL - 1 :]]:
        notes.append(f"There are no tables of stages and operations for {listed(left_out)}.")
    return notes


def _what_was_compared(gate: Gate, sides: tuple[str, str]) -> str:
    base, new = sides
    if gate.rules.max_pairs:
        return f"Base: {base}. New: {new}. They ran in {counted(len(gate.base), 'pair')} of launches."
    return f"Base: {base} ({_launches(len(gate.base))}). New: {new} ({_launches(len(gate.new))})."


def _launches(count: int) -> str:
    return "1 launch" if count == 1 else f"{count} launches"


def ratio_so_far(gate: Gate) -> str:
    """For the line of progress between launches."""
    estimate, low, high = gate.checks[0].ratio
    if estimate is None:
        return "no ratio yet"
    line = f"new is {estimate:.2f} times the base"
    if low and high and high < 10 * low:
        line += f" ({low:.2f} to {high:.2f})"
    return line


def verdict_line(gate: Gate) -> str:
    return " ".join([f"{verdict_title(gate)}.", *verdict_reasons(gate)])


def verdict_title(gate: Gate) -> str:
    return f"Verdict: {gate.verdict.value}"


def verdict_reasons(gate: Gate) -> Iterator[str]:
    """Sentences on the deciding check, then on the others."""
    check = gate.deciding
    yield from _figure(gate, check)
    if gate.verdict is Verdict.SLOWER and check.metric == MEAN:
        culprit, rise = gate.comparison_of(check.match).largest_rise
        yield f"The largest rise is in {culprit}: {readable_number(rise)} ms per instance."
    elif gate.verdict is Verdict.INCONCLUSIVE:
        yield _why_inconclusive(gate, check)
    also_failing = [other for other in gate.checks if other.verdict.fails and other is not check]
    if also_failing:
        yield f"Also worse: {listed(map(_named, also_failing))}."
    elif gate.verdict is Verdict.SAME_OR_FASTER:
        yield from _doubts(gate)


def _why_inconclusive(gate: Gate, check: Check) -> str:
    if check.match.skips_model:
        return "The requests no longer reach a model, so they may be refused: check the replies."
    if gate.rules.max_pairs:
        return "The launches vary too much to tell: raise --max-pairs or --threshold, or make each launch longer."
    if check.with_drift is not None and verdict_on(check.ratio, gate.rules.threshold) is Verdict.SLOWER:
        return (
            "The machine may have drifted that much between the two sets: pipeinstr ab launches both in turn, which "
            "cancels drift."
        )
    is_single = min(len(check.match.base), len(check.match.new)) < 2
    cause = "One launch cannot tell a change from noise" if is_single else "The launches vary too much to tell"
    return f"{cause}: pipeinstr ab makes launches until it is clear."


def _doubts(gate: Gate) -> Iterator[str]:
    """What may be slower although the gate passed."""
    limit = 1 + gate.rules.threshold
    inconclusive = [check for check in gate.checks if check.verdict is Verdict.INCONCLUSIVE]
    if unclear := [check for check in inconclusive if check.new > limit * check.base]:
        yield f"Perhaps slower, but too noisy to tell: {listed(map(_named, unclear))}."
    if gate.matching.removed:  # it may have been renamed
        yield f"Not judged, since the new side lacks it: {listed(gate.matching.removed)}."


def _figure(gate: Gate, check: Check) -> Iterator[str]:
    if check.metric == ERRORS:
        yield f"{check.new:.1%} of the calls of {check.name} fail, against {check.base:.1%} in the base."
        return
    estimate, low, high = check.ratio
    if estimate is None:
        return
    what = "End-to-End" if check.metric == MEAN else check.metric
    if len(gate.matching.matches) > 1 or check.metric != MEAN:
        what += f" of {check.name}"
    bounds = f"threshold {gate.rules.threshold * 100:g}%"
    if high is not None and high < USELESS_RATIO:
        bounds = f"{_confidence(check)} interval {low:.3f} to {high:.3f}; {bounds}"
    yield f"{what} is {estimate:.3f} times the base ({bounds})."


def _named(check: Check) -> str:
    return check.name if check.metric == MEAN else f"the {check.metric} of {check.name}"


def _confidence(check: Check) -> str:
    """With as many digits as show two of the risk, as in 97.5% or 99.987%."""
    risk = float(f"{100 * (1 - check.confidence):.2g}")
    return f"{100 - risk:.10g}%"


def time_checks(gate: Gate) -> list[Check]:
    return _failing_first(check for check in gate.checks if check.metric != ERRORS)


def _failing_first(checks: Iterable[Check]) -> list[Check]:
    """So that no format cuts off what fails."""
    return sorted(checks, key=lambda check: not check.verdict.fails)


def _checks_table(gate: Gate) -> Table:
    rows = []
    for check in time_checks(gate):
        rows.append([check.name, check.metric, check.base, check.new, *_shown(check.ratio), check.verdict.value])
    columns = dict.fromkeys(("Entry Point", "Metric"), ColumnKind.TEXT)
    columns |= dict.fromkeys(("Base (ms)", "New (ms)"), ColumnKind.TIME)
    columns |= dict.fromkeys(("Ratio", "Low", "High"), ColumnKind.RATIO)
    columns["Verdict"] = ColumnKind.TEXT
    caption = "mean per instance, p99 per iteration; the intervals hold together"
    return Table("Checks", columns, rows, caption, is_main=True)


def _errors_table(gate: Gate) -> Iterator[Table]:
    rows = []
    for check in _failing_first(check for check in gate.checks if check.metric == ERRORS):
        rows.append([check.name, check.base, check.new, "risen" if check.verdict.fails else ""])
    if rows:
        columns = {
            "Operation": ColumnKind.TEXT,
            "Base": ColumnKind.SHARE,
            "New": ColumnKind.SHARE,
            "Verdict": ColumnKind.TEXT,
        }
        yield Table("Errors", columns, rows, "the share of its calls that failed")


def _comparison_tables(comparison: Comparison) -> Iterator[Table]:
    base_launches, new_launches = comparison.launches
    caption = f"{comparison.pipeline}: time per instance, over {base_launches} and {new_launches} launches"
    rows = [_row(change) for change in (comparison.end_to_end, *comparison.stages)]
    yield Table("Stages", {"Stage": ColumnKind.TEXT} | _FIGURES, rows, caption, is_main=True)
    if comparison.operations:
        yield _operations_of(comparison)


def _operations_of(comparison: Comparison) -> Table:
    rows = [_row(change) for change in comparison.operations]
    columns = {"Operation": ColumnKind.TEXT} | _FIGURES
    table = Table("Operations", columns, rows, "own time, largest contribution first", is_main=True)
    statuses = added_or_removed(comparison)
    if not statuses:
        return table
    return table.with_column("Status", ColumnKind.TEXT, [statuses.get(change.name) for change in comparison.operations])


def added_or_removed(comparison: Comparison) -> dict[str, str]:
    """The word for each operation that only one side has."""
    return dict.fromkeys(comparison.added, "added") | dict.fromkeys(comparison.removed, "removed")


def _row(change: Change) -> list[Any]:
    return [change.name, change.base, change.new, change.contribution, *_shown(change.ratio)]


def _shown(ratio: Ratio) -> Ratio:
    """Without its interval, if that says nothing."""
    if ratio.high is not None and ratio.high >= USELESS_RATIO:
        return Ratio(ratio.estimate)
    return ratio
