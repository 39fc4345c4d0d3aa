"""A comparison as blocks."""

from __future__ import annotations

from typing import Any

from pipeinstr.analysis.comparison import Change, Comparison, Verdict
from pipeinstr.analysis.notes import listed
from pipeinstr.render.table import Block, Kind, Notes, Table, readable_number

_FIGURES = dict.fromkeys(("Base (ms)", "New (ms)", "Change (ms)"), Kind.TIME)
_FIGURES |= dict.fromkeys(("Ratio", "95% Low", "95% High"), Kind.RATIO)


def comparison_blocks(comparison: Comparison) -> list[Block]:
    caption = "{}: time per instance, over {} and {} launches".format(comparison.pipeline, *comparison.launches)
    stages = [_row(change) for change in (comparison.end_to_end, *comparison.stages)]
    blocks: list[Block] = [Table("Stages", {"Stage": Kind.TEXT} | _FIGURES, stages, caption)]
    if comparison.operations:
        status = dict.fromkeys(comparison.added, "added") | dict.fromkeys(comparison.removed, "removed")
        columns = {"Operation": Kind.TEXT} | _FIGURES | ({"Status": Kind.TEXT} if status else {})
        rows = [[*_row(change), status.get(change.name)][: len(columns)] for change in comparison.operations]
        blocks.append(Table("Operations", columns, rows, "own time, largest contribution first"))
    lists = {"Added": comparison.added, "Removed": comparison.removed}
    notes = [
        *comparison.warnings,
        *(f"{title} operations: {listed(names)}." for title, names in lists.items() if names),
    ]
    return [*blocks, *([Notes(notes)] if notes else []), _verdict_line(comparison)]


def _row(change: Change) -> list[Any]:
    return [change.name, change.base, change.new, change.contribution, *change.ratio]


def _verdict_line(comparison: Comparison) -> str:
    ratio, verdict = comparison.end_to_end.ratio, comparison.verdict
    line = f"Verdict: {verdict.value}."
    if ratio.estimate is not None:
        interval = "" if ratio.low is None else f"95% interval {ratio.low:.3f} to {ratio.high:.3f}; "
        line += (
            f" End-to-End is {ratio.estimate:.3f} times the base ({interval}threshold {comparison.threshold * 100:g}%)."
        )
    if verdict is Verdict.SLOWER:
        culprit, rise = comparison.largest_rise
        line += f" The largest rise is in {culprit}: {readable_number(rise)} ms per instance."
    elif verdict is Verdict.INCONCLUSIVE:
        launches = min(comparison.launches)
        cause = "One launch cannot tell a change from noise" if launches < 2 else "The launches vary too much to tell"
        line += f" {cause}: make more with pipeinstr run --repeat {max(6, 2 * launches)}."
    return line
