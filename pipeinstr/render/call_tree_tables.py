"""The tables of the call-tree view."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis import call_tree
from pipeinstr.analysis.elapsed import PathShares
from pipeinstr.analysis.wording import counted
from pipeinstr.model.tree import Node, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells
from pipeinstr.render.entry_tables import (
    MAX_TABLE_SETS,
    operation_info,
    short_table,
    split_caption,
)
from pipeinstr.render.table import (
    ColumnKind,
    GroupHeading,
    ReportBlock,
    Table,
)

TREE_DETAIL_COLUMNS = {"Step": ColumnKind.COUNT, "Operation": ColumnKind.TEXT, "Time (ms)": ColumnKind.TIME}
TREE_SUMMARY_COLUMNS = {"Level": ColumnKind.COUNT, "Operation": ColumnKind.TEXT, "Time (ms)": ColumnKind.TIME}


def call_tree_view(roots: list[Node], parts: tuple[str, ...]) -> Iterator[ReportBlock]:
    for root in roots[:MAX_TABLE_SETS]:
        caption = f"per call of {root.name}, over {counted(root.calls, 'call')}"
        if len(roots) > 1:
            yield GroupHeading(root.name)
        if "operations" in parts:
            yield operation_info([root])
        if "detail" in parts:
            shares = PathShares([root]).whole if root.total_ns else {}
            rows = [
                [*row, shares.get(path[-1]), path[-1].calls, *latency_cells(path[-1].durations)]
                for row, path in zip(call_tree.detail_rows(root), walk([root]), strict=True)
            ]
            columns = TREE_DETAIL_COLUMNS | {"Share": ColumnKind.SHARE, "Calls": ColumnKind.COUNT} | LATENCY_COLUMNS
            about = f"Time is {caption}; percentiles are of single calls{split_caption([root])}"
            yield Table("Detail Data", columns, rows, about, "Share", is_main=True)
        if "summary" in parts:
            yield Table("Summary Data", TREE_SUMMARY_COLUMNS, call_tree.summary_rows(root), caption, is_main=True)
    if len(roots) > MAX_TABLE_SETS:
        yield short_table("Other Outermost Operations", roots[MAX_TABLE_SETS:])
