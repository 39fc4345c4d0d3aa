"""Call paths as a folding tree, and operations summed over their callers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import mean_ms
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells
from pipeinstr.render.page import charts
from pipeinstr.render.page.document import OperationCell, left_out, table_html
from pipeinstr.render.table import ColumnKind, Table, file_and_line

_MAX_LEVELS = 24
_THINNEST = 0.001
_TIMES = dict.fromkeys(("Per Iter", "Self"), ColumnKind.TIME)
_CALLS = {"Calls": ColumnKind.COUNT, "Per Call": ColumnKind.TIME} | LATENCY_COLUMNS


class _CallPath(NamedTuple):
    node: Node
    cell: OperationCell
    left: float  # where its box begins


class CallPaths:
    """One entry point's call paths, with the largest of each family first."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._elapsed = pipeline.elapsed
        self._path_to = {path[-1]: path for path in walk(pipeline.roots)}
        self._paths = list(self._walk())
        self.cells = [path.cell for path in self._paths]
        self.rows = [[path.node.name, path.cell.share, *self._figures(path.node)] for path in self._paths]

    def icicle(self, max_boxes: int) -> str:
        """The widest boxes. A caller is never narrower than what it calls, so none hangs in the air."""
        visible = [at for at, cell in enumerate(self.cells) if cell.share >= _THINNEST and cell.depth < _MAX_LEVELS]
        visible.sort(key=lambda at: -self.cells[at].share)
        boxes = []
        levels = 0
        for at in sorted(visible[:max_boxes]):
            node, cell, left = self._paths[at]
            title = f"{node.name}: {cell.share:.1%}"
            boxes.append(charts.box(cell.depth, left, cell.share, cell.stage, node.name, title, at))
            levels = max(levels, cell.depth + 1)
        size = "low" if levels > 8 else ""
        fate = "not drawn, being too deep or too thin. The table has them"
        notice = left_out(len(self._paths) - len(boxes), "call path", fate)
        return f'<div class="icicle">{charts.chart(boxes, levels, size)}{notice}</div>'

    def operations(self) -> tuple[Table, list[OperationCell]]:
        """Each operation summed over its paths, with the largest own time first, and the first cell of each row."""
        by_operation: dict[tuple[str, str], list[_CallPath]] = {}
        for path in self._paths:
            by_operation.setdefault(_operation_of(path.node), []).append(path)
        recursive = self._recursive_nodes()
        own = self._elapsed.own
        found = []
        for paths in by_operation.values():
            share = sum(own[path.node] for path in paths)
            largest = max(paths, key=lambda path: own[path.node])
            total = _sum_of([path.node for path in paths], recursive)
            row = [largest.node.name, share, len(paths), *self._figures(total)]
            found.append((row, largest.cell._replace(depth=0, share=share)))
        found.sort(key=lambda pair: -pair[1].share)
        rows = [row for row, _ in found]
        cells = [cell for _, cell in found]
        columns = {"Operation": ColumnKind.TEXT, "Own Share": ColumnKind.SHARE, "Paths": ColumnKind.COUNT}
        return Table("Operations", columns | _TIMES | _CALLS, rows, rank_by="Own Share"), cells

    def _recursive_nodes(self) -> set[Node]:
        """Those that lie inside another call of the same operation."""
        recursive = set()
        callers: list[tuple[str, str]] = []
        open_calls = Counter[tuple[str, str]]()  # the same as `callers`, but quick to search in a deep tree
        for path in self._paths:
            while len(callers) > path.cell.depth:
                open_calls[callers.pop()] -= 1
            operation = _operation_of(path.node)
            if open_calls[operation]:
                recursive.add(path.node)
            callers.append(operation)
            open_calls[operation] += 1
        return recursive

    def _walk(self) -> Iterator[_CallPath]:
        stack = self._family(self._pipeline.roots, 0, 0)
        while stack:
            path = stack.pop()
            yield path
            stack += self._family(path.node.children, path.cell.depth + 1, path.left)

    def _family(self, nodes: list[Node], depth: int, left: float) -> list[_CallPath]:
        """The paths of one caller's callees. Smallest first, for a stack."""
        shares = self._elapsed.whole
        family = []
        for node in sorted(nodes, key=lambda node: -shares[node]):
            stage = charts.colour_of(node, self._pipeline.staging.stages.get(node))
            cell = OperationCell(depth, stage, self._location(node), shares[node])
            family.append(_CallPath(node, cell, left))
            left += shares[node]
        return family[::-1]

    def _location(self, node: Node) -> str:
        location = file_and_line(self._pipeline.location_of(self._path_to[node]))
        if location == UNKNOWN_LOCATION:
            return ""
        if node.name.endswith(f" {location}"):  # the cell would say it twice
            return ""
        return location

    def _figures(self, node: Node) -> list[Any]:
        per_iteration = [time / self._pipeline.iters / NS_PER_MS for time in (node.total_ns, node.self_ns)]
        return [*per_iteration, node.calls or None, mean_ms(node), *latency_cells(node.durations)]


def _operation_of(node: Node) -> tuple[str, str]:
    return node.name, node.location


def _sum_of(nodes: list[Node], recursive: set[Node]) -> Node:
    """A recursive call's whole time is already in its caller's, so it counts once."""
    total = Node()
    for node in nodes:
        total.calls += node.calls
        total.self_ns += node.self_ns
        total.durations.merge(node.durations)
        if node not in recursive:
            total.total_ns += node.total_ns
    return total


def tree_html(title: str, trees: Sequence[CallPaths], max_rows: int, max_held: int) -> str:
    """One folding table for all of `trees`."""
    rows = [row for tree in trees for row in tree.rows]
    cells = [cell for tree in trees for cell in tree.cells]
    columns = {"Operation": ColumnKind.TEXT, "Share": ColumnKind.SHARE} | _TIMES | _CALLS
    return table_html(Table(title, columns, rows, rank_by="Share"), max_rows, max_held, cells, is_tree=True)
