"""The tables of the call-tree view."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis import call_tree
from pipeinstr.analysis.elapsed import PathShares
from pipeinstr.analysis.wording import counted
from pipeinstr.model.tree import Node, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells
from pipeinstr.render.entry_tables import operation_info_of, side_by_side_remark, totals_of
from pipeinstr.render.subjects import MAX_TABLE_SETS
from pipeinstr.render.table import ColumnKind, GroupHeading, ReportBlock, Table

TREE_DETAIL_COLUMNS = {"Step": ColumnKind.COUNT, "Operation": ColumnKind.TEXT, "Time (ms)": ColumnKind.TIME}
TREE_SUMMARY_COLUMNS = {"Level": ColumnKind.COUNT, "Operation": ColumnKind.TEXT, "Time (ms)": ColumnKind.TIME}


def call_tree_view(roots: list[Node], parts: tuple[str, ...]) -> Iterator[ReportBlock]:
    """The named tables for each outermost operation."""
    for root in roots[:MAX_TABLE_SETS]:
        if len(roots) > 1:
            yield GroupHeading(root.name)
        if "operations" in parts:
            yield operation_info_of([root])
        if "detail" in parts:
            yield _detail_of(root)
        if "summary" in parts:
            yield _summary_of(root)
    if len(roots) > MAX_TABLE_SETS:
        yield totals_of(roots[MAX_TABLE_SETS:], "Other Outermost Operations")


def _detail_of(root: Node) -> Table:
    shares = PathShares([root]).whole if root.total_ns else {}
    rows = []
    for row, path in zip(call_tree.detail_rows(root), walk([root]), strict=True):
        node = path[-1]
        rows.append([*row, shares.get(node), node.calls, *latency_cells(node.durations)])
    columns = TREE_DETAIL_COLUMNS | {"Share": ColumnKind.SHARE, "Calls": ColumnKind.COUNT} | LATENCY_COLUMNS
    caption = f"Time is {_per_call(root)}; percentiles are of single calls{side_by_side_remark([root])}"
    return Table("Detail Data", columns, rows, caption, rank_by="Share", is_main=True)


def _summary_of(root: Node) -> Table:
    return Table("Summary Data", TREE_SUMMARY_COLUMNS, call_tree.summary_rows(root), _per_call(root), is_main=True)


def _per_call(root: Node) -> str:
    return f"per call of {root.name}, over {counted(root.calls, 'call')}"
