"""The brief report, which is what a run prints unless INFER_BENCHMARK_REPORT asks for the full one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pipeinstr.analysis.overview import Overview
from pipeinstr.render.call_tree_tables import call_tree_view
from pipeinstr.render.console import to_text
from pipeinstr.render.sections import CLOSING, CONCLUSION, ENTRY_POINT, OPENING, as_brief_blocks, as_brief_lines
from pipeinstr.render.subjects import EntrySubject, RunSubject
from pipeinstr.render.table import Lines, ReportBlock
from pipeinstr.render.views import TREE_PARTS, report_blocks

_MAX_LINES = 40
_MOST_DETAIL_ROWS = 10
_FEWEST_DETAIL_ROWS = 4
_THE_REST = "For every table and note, set INFER_BENCHMARK_REPORT=full."


def brief_blocks(overview: Overview, is_collected: bool, with_call_tree: bool) -> Sequence[ReportBlock | Lines]:
    """`is_collected` says that `collect` asked for it, which shows Operation Info and all of Detail as PaddleX does."""
    if overview.run.warming_up or not overview.pipelines:
        return report_blocks(overview, True, TREE_PARTS if with_call_tree else ())
    run = RunSubject(overview)
    main = EntrySubject(overview, overview.pipelines[0])

    lines = as_brief_lines(OPENING, run) + as_brief_lines(ENTRY_POINT, main) + as_brief_lines(CLOSING, run)
    paragraphs = [Lines([*lines, _THE_REST]), Lines(as_brief_lines(CONCLUSION, run))]

    blocks = as_brief_blocks(OPENING, run)
    if is_collected or not overview.run.auto:
        blocks += as_brief_blocks(ENTRY_POINT, main)
    else:
        blocks += _fitted_tables(main, paragraphs)
    if with_call_tree:
        blocks += call_tree_view(overview.call_trees, TREE_PARTS)
    blocks += as_brief_blocks(CLOSING + CONCLUSION, run)
    return [*blocks, *paragraphs]


def _fitted_tables(entry: EntrySubject, paragraphs: list[Lines]) -> list[ReportBlock]:
    """Detail has its largest rows, and fewer of those where long names or many findings would make it all too long."""
    for count in range(_MOST_DETAIL_ROWS, _FEWEST_DETAIL_ROWS - 1, -1):
        tables = as_brief_blocks(ENTRY_POINT, replace(entry, max_detail_rows=count))
        if len(to_text([*tables, *paragraphs]).splitlines()) < _MAX_LINES:  # an empty line comes before it
            break
    return tables
