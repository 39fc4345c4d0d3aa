"""Call paths as a folding tree, and operations summed over their callers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import mean_ms
from pipeinstr.model.labels import HOOK_FORMS
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node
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
    place: OperationCell
    left: float  # where its box begins


class CallPaths:
    """One entry point's call paths, with the largest of each family first."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.elapsed = pipeline, pipeline.elapsed
        self._paths = list(self._walk())
        self.places = [path.place for path in self._paths]
        self.rows = [[node.name, place.share, *self._figures(node)] for node, place, _ in self._paths]

    def icicle(self, max_boxes: int) -> str:
        """The widest boxes. A caller is never narrower than what it calls, so none hangs in the air."""
        wide = [(at, path) for at, path in enumerate(self._paths) if path.place.share >= _THINNEST]
        shallow = [(at, path) for at, path in wide if path.place.depth < _MAX_LEVELS]
        drawn = sorted(sorted(shallow, key=lambda pair: -pair[1].place.share)[:max_boxes], key=lambda pair: pair[0])
        boxes = [
            charts.box(place.depth, left, place.share, place.stage, node.name, f"{node.name}: {place.share:.1%}", at)
            for at, (node, place, left) in drawn
        ]
        levels = max((path.place.depth + 1 for _, path in drawn), default=0)
        why = ", being too deep or too thin. The table has them"
        notice = left_out(len(self._paths) - len(drawn), "call path", f"not drawn{why}")
        return f'<div class="icicle">{charts.chart(boxes, levels, "low" * (levels > 8))}{notice}</div>'

    def operations(self) -> tuple[Table, list[OperationCell]]:
        """A recursive call counts once in Per Iter."""
        sums: dict[tuple[str, str], list[_CallPath]] = {}
        outermost: set[Node] = set()
        callers: dict[tuple[str, str], None] = {}
        open_keys: list[tuple[str, str] | None] = []
        for path in self._paths:
            while len(open_keys) > path.place.depth:
                if (closed := open_keys.pop()) is not None:
                    del callers[closed]
            key = path.node.name, path.node.location
            sums.setdefault(key, []).append(path)
            open_keys.append(None if key in callers else key)
            if key not in callers:
                callers[key] = None
                outermost.add(path.node)
        found = []
        for paths in sums.values():
            total = Node()
            for node, _, _ in paths:
                total.calls, total.self_ns = total.calls + node.calls, total.self_ns + node.self_ns
                total.total_ns += node.total_ns * (node in outermost)
                total.durations.merge(node.durations)
            share = sum(self.elapsed.own[path.node] for path in paths)
            largest = max(paths, key=lambda path: self.elapsed.own[path.node])
            row = [largest.node.name, share, len(paths), *self._figures(total)]
            found.append((row, largest.place._replace(depth=0, share=share)))
        found.sort(key=lambda pair: -pair[1].share)
        columns = (
            {"Operation": ColumnKind.TEXT, "Own Share": ColumnKind.SHARE, "Paths": ColumnKind.COUNT} | _TIMES | _CALLS
        )
        return Table("Operations", columns, [row for row, _ in found], "", "Own Share"), [place for _, place in found]

    def _walk(self) -> Iterator[_CallPath]:
        stack = self._family(self.pipeline.roots, 0, 0)
        while stack:
            yield (path := stack.pop())
            stack += self._family(path.node.children, path.place.depth + 1, path.left)

    def _family(self, nodes: list[Node], depth: int, left: float) -> list[_CallPath]:
        """Smallest first, for a stack."""
        family = []
        for node in sorted(nodes, key=lambda node: -self.elapsed.whole[node]):
            stage = charts.colour_of(node, self.pipeline.staging.stages.get(node))
            family.append(
                _CallPath(node, OperationCell(depth, stage, self._location(node), self.elapsed.whole[node]), left)
            )
            left += self.elapsed.whole[node]
        return family[::-1]

    def _location(self, node: Node) -> str:
        """For a library's function that a loop calls, the user's line says more than the library's."""
        site = self.pipeline.sites.get(node.id) if node.form in HOOK_FORMS else None
        callers = (place.location for place in reversed(site.stack if site else ()) if place.is_yours)
        location = file_and_line(next(callers, node.location))
        return "" if location == UNKNOWN_LOCATION or node.name.endswith(f" {location}") else location

    def _figures(self, node: Node) -> list[Any]:
        per_iteration = [time / self.pipeline.iters / NS_PER_MS for time in (node.total_ns, node.self_ns)]
        return [*per_iteration, node.calls or None, mean_ms(node), *latency_cells(node.durations)]


def tree_html(title: str, trees: Sequence[CallPaths], max_rows: int, max_held: int) -> str:
    columns = {"Operation": ColumnKind.TEXT, "Share": ColumnKind.SHARE} | _TIMES | _CALLS
    table = Table(title, columns, [row for tree in trees for row in tree.rows], "", "Share")
    return table_html(table, max_rows, max_held, [place for tree in trees for place in tree.places], is_tree=True)
