"""The result of `compare` and `ab`: what was compared, each check, where the time changed, and the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pipeinstr.analysis.compare.changes import Change, Comparison
from pipeinstr.analysis.compare.gate import ERRORS, MEAN, WORK, Check, Gate, Verdict
from pipeinstr.analysis.compare.ratios import Ratio
from pipeinstr.analysis.compare.whole_work import WHOLE_WORK, WholeWork
from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.analysis.wording import counted, duration, listed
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
_ROWS_OF_WHOLE_WORK = 5
_SCALE_WORTH_SAYING = 1.005
USELESS_RATIO = 1000  # an interval that reaches it says nothing


def gate_data(gate: Gate) -> dict[str, Any]:
    """What the JSON holds besides the blocks."""
    main = next(iter(gate.comparisons), None)
    return {
        "verdict": gate.verdict.value,
        "faster": gate.is_faster,
        "added": main.added if main else [],
        "removed": main.removed if main else [],
        "checks": [_check_data(check) for check in gate.checks],
        "start_up": _start_up_data(gate),
        "output_difference": gate.output_difference._asdict() if gate.output_difference else None,
    }


def _start_up_data(gate: Gate) -> dict[str, Any] | None:
    if gate.start_up is None:
        return None
    return {"base": gate.start_up.base, "new": gate.start_up.new, "changed": gate.has_start_up_changed}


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
        "main": check.is_main,
        "verdict": check.verdict.value,
        "faster": check.is_faster,
    }


def gate_blocks(gate: Gate, sides: tuple[str, str]) -> list[ReportBlock]:
    blocks = [_what_was_compared(gate, sides), *gate_tables(gate)]
    if notes := gate_notes(gate):
        blocks.append(Notes(notes))
    blocks.append(Conclusion(verdict_line(gate)))
    return blocks


def gate_tables(gate: Gate) -> list[ReportBlock]:
    if not gate.comparisons:
        return [*_whole_run_table(gate)]
    main, *others = gate.comparisons
    blocks: list[ReportBlock] = [*_comparison_tables(main)]
    for comparison in others[: _IN_DETAIL - 1]:
        blocks += [GroupHeading(comparison.pipeline), *_comparison_tables(comparison)]
    if others:
        blocks.append(GroupHeading("All entry points"))
    # A lone mean is the first row of Stages, as the whole work is of its own table.
    if [check.metric for check in gate.checks if check.metric != WORK] != [MEAN]:
        blocks.append(_checks_table(gate))
        blocks += _errors_table(gate)
    return [*blocks, *_whole_run_table(gate)]


def gate_notes(gate: Gate) -> list[str]:
    notes = gate.warnings
    if not gate.comparisons:
        return notes
    main, *others = gate.comparisons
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
    check = gate.deciding if gate.deciding.metric == WORK else gate.checks[0]
    estimate, low, high = check.ratio
    if estimate is None:
        return "no ratio yet"
    line = f"{'the whole work' if check.metric == WORK else 'new'} is {estimate:.2f} times the base"
    if low and high and high < 10 * low:
        line += f" ({low:.2f} to {high:.2f})"
    return line


def verdict_line(gate: Gate) -> str:
    return " ".join([f"{verdict_title(gate)}.", *verdict_reasons(gate)])


def verdict_title(gate: Gate) -> str:
    return f"Verdict: {verdict_word(gate.deciding)}"


def verdict_word(check: Check) -> str:
    if check.verdict is Verdict.SAME_OR_FASTER:
        return "faster" if check.is_faster else "same"
    word: str = check.verdict.value
    return word


def verdict_reasons(gate: Gate) -> Iterator[str]:
    """Sentences on the deciding check, then on the others, then on what is reported and not judged."""
    check = gate.deciding
    yield from _figure(gate, check)
    if gate.is_faster:
        yield from _gain(gate, check)
    elif gate.verdict is Verdict.SLOWER and check.match is None and gate.whole_work is not None:
        culprit, rise = gate.whole_work.largest_rise(gate.rules.ratio_of)
        yield f"The largest rise is in {culprit}: {_duration(rise)} per launch."
    elif gate.verdict is Verdict.SLOWER and check.match is not None and check.metric == MEAN:
        culprit, rise = gate.comparison_of(check.match).largest_rise
        yield f"The largest rise is in {culprit}: {readable_number(rise)} ms per instance."
    elif gate.verdict is Verdict.INCONCLUSIVE:
        yield _why_inconclusive(gate, check)
    # The whole work holds the entry points, so its rise beside theirs is no news.
    if also_failing := [other for other in gate.checks if other.verdict.fails and other is not check and other.match]:
        yield f"Also worse: {listed(map(_named, also_failing))}."
    elif gate.verdict is Verdict.SAME_OR_FASTER:
        yield from _doubts(gate)
    if gate.whole_work is not None and (scale := gate.whole_work.scaled_by) >= _SCALE_WORTH_SAYING:
        yield f"The new side has more instances, so the base's whole work is counted {scale:.2f} times."
    if gate.start_up is not None and gate.has_start_up_changed:
        before, after = _duration(gate.start_up.base), _duration(gate.start_up.new)
        yield f"Start-up went from {before} to {after}, which is not judged."
    yield from _output_difference(gate)


def _gain(gate: Gate, check: Check) -> Iterator[str]:
    estimate, low, high = check.ratio
    if estimate and low and high:
        yield f"That is {1 / estimate:.2f} times as fast ({1 / high:.2f} to {1 / low:.2f})."
    work = gate.checks[-1]
    if work.metric == WORK and work is not check and gate.whole_work and gate.whole_work.has_same_instances:
        yield f"The whole work went from {_duration(work.base)} to {_duration(work.new)}."


def _output_difference(gate: Gate) -> Iterator[str]:
    if gate.output_difference is None:
        return
    removed, added, line = gate.output_difference
    how = "the same lines come in another order"
    if removed and added:
        how = f"the base has {counted(removed, 'line')} of its own and the new side {added:,}"
    elif removed or added:
        how = f"the new side has {counted(removed or added, 'line')} {'fewer' if removed else 'more'}"
    yield f"The standard output differs, first at line {line:,}: {how}."


def _duration(ms: float) -> str:
    return duration(ms * NS_PER_MS)


def _why_inconclusive(gate: Gate, check: Check) -> str:
    if gate.skips_model(check) and check.match is None:
        return "The new side makes no timed call, so it may skip the work: check its results."
    if gate.skips_model(check):
        return "The requests no longer reach a model, so they may be refused: check the replies."
    if gate.rules.max_pairs:
        return "The launches vary too much to tell: raise --max-pairs or --threshold, or make each launch longer."
    if check.may_be_drift:
        return (
            "The machine may have drifted that much between the two sets: pipeinstr ab launches both in turn, which "
            "cancels drift."
        )
    sides = check.match or gate
    is_single = min(len(sides.base), len(sides.new)) < 2
    cause = "One launch cannot tell a change from noise" if is_single else "The launches vary too much to tell"
    return f"{cause}: pipeinstr ab makes launches until it is clear."


def _doubts(gate: Gate) -> Iterator[str]:
    """What may be slower although the gate passed."""
    inconclusive = [check for check in gate.checks if check.verdict is Verdict.INCONCLUSIVE]
    if unclear := [check for check in inconclusive if check.looks_slower]:
        yield f"Perhaps slower, but too noisy to tell: {listed(map(_named, unclear))}."
    if not gate.is_faster and gate.deciding.looks_much_faster:
        yield "It may be faster, but these launches do not show that."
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
    if check.metric == WORK:
        what = "The whole work"
    elif len(gate.matching.matches) > 1 or check.metric != MEAN:
        what += f" of {check.name}"
    bounds = f"threshold {check.threshold * 100:.4g}%"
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
        rows.append([check.name, check.metric, check.base, check.new, *_shown(check.ratio), verdict_word(check)])
    columns = dict.fromkeys(("Entry Point", "Metric"), ColumnKind.TEXT)
    columns |= dict.fromkeys(("Base (ms)", "New (ms)"), ColumnKind.TIME)
    columns |= dict.fromkeys(("Ratio", "Low", "High"), ColumnKind.RATIO)
    columns["Verdict"] = ColumnKind.TEXT
    caption = "mean per instance, p99 per iteration; the intervals hold together"
    if gate.whole_work is not None:
        caption = f"work per launch, {caption}"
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


def _whole_run_table(gate: Gate) -> Iterator[Table]:
    if gate.start_up is None:
        return
    rows = [_row(gate.start_up)]
    if (work := gate.whole_work) is not None:
        check = gate.checks[-1]
        rows.append(_row(Change(WHOLE_WORK, check.base, check.new, gate.rules.ratio_of(work.base, work.new))))
        if check is gate.deciding:
            rows += [[f"{WHOLE_WORK} > {name}", *figures] for name, *figures in map(_row, largest_changes(gate, work))]
    caption = "time per launch; start-up is imports, loading and warm-up"
    yield Table("Whole Run", {"Part": ColumnKind.TEXT} | _FIGURES, rows, caption, is_main=True)


def largest_changes(gate: Gate, work: WholeWork) -> list[Change]:
    return [row for row in work.rows(gate.rules.ratio_of) if max(row.base, row.new) >= 0.005][:_ROWS_OF_WHOLE_WORK]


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
