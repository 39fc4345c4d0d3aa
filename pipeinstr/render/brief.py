"""The brief report, which is what a run prints unless INFER_BENCHMARK_REPORT asks for the full one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pipeinstr.analysis.overview import Overview
from pipeinstr.render.brief_forms import outside_table
from pipeinstr.render.call_tree_tables import call_tree_view
from pipeinstr.render.console import to_text
from pipeinstr.render.sections import CLOSING, CONCLUSION, ENTRY_POINT, OPENING, as_brief_blocks, as_brief_lines
from pipeinstr.render.subjects import EntrySubject, RunSubject
from pipeinstr.render.table import Lines, ReportBlock
from pipeinstr.render.trials import brief_trial_blocks
from pipeinstr.render.views import NO_MODEL_SEEN, TREE_PARTS, report_blocks

_MAX_LINES = 40
_MOST_DETAIL_ROWS = 10
_FEWEST_DETAIL_ROWS = 4
_OUTSIDE_ROWS = (4, 2, 0)
_THE_REST = "For every table and note, set INFER_BENCHMARK_REPORT=full."


def brief_blocks(overview: Overview, is_collected: bool, with_call_tree: bool) -> Sequence[ReportBlock | Lines]:
    """`is_collected` says that `collect` asked for it, which shows Operation Info and all of Detail as PaddleX does."""
    run = RunSubject(overview)
    if overview.run.warming_up or not overview.has_rows:
        return report_blocks(overview, True, TREE_PARTS if with_call_tree else ())
    if not overview.pipelines:
        lines = [*as_brief_lines(CLOSING, run), NO_MODEL_SEEN]
        return [*as_brief_blocks(CLOSING, run), Lines(lines), Lines(as_brief_lines(CONCLUSION, run))]
    main = EntrySubject(overview, overview.pipelines[0])

    lines = as_brief_lines(OPENING, run) + as_brief_lines(ENTRY_POINT, main) + as_brief_lines(CLOSING, run)
    paragraphs = [Lines([*lines, _THE_REST]), Lines(as_brief_lines(CONCLUSION, run))]
    if overview.run.auto and not is_collected:
        main, run = _fitted(main, run, paragraphs)
    blocks = as_brief_blocks(OPENING, run) + as_brief_blocks(ENTRY_POINT, main)
    if with_call_tree:
        blocks += call_tree_view(overview.call_trees, TREE_PARTS)
    blocks += as_brief_blocks(CLOSING + CONCLUSION, run)
    return [*blocks, *paragraphs, *brief_trial_blocks(run)]


def _fitted(entry: EntrySubject, run: RunSubject, paragraphs: list[Lines]) -> tuple[EntrySubject, RunSubject]:
    """Tables have their largest rows, and fewer of those where long names or many findings would make it too long."""
    for outside_rows in _OUTSIDE_ROWS if run.overview.is_largest_cost_elsewhere else (0,):
        run = replace(run, max_outside_rows=outside_rows)
        for count in range(_MOST_DETAIL_ROWS, (1 if outside_rows else _FEWEST_DETAIL_ROWS) - 1, -1):
            entry = replace(entry, max_detail_rows=count)
            tables = [*as_brief_blocks(ENTRY_POINT, entry), *outside_table(run)]
            if len(to_text([*tables, *paragraphs]).splitlines()) < _MAX_LINES:  # an empty line comes before it
                return entry, run
    return entry, run
