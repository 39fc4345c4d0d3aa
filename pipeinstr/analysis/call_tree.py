"""The call-tree view: total times, children included, per call of the outermost operation."""

from __future__ import annotations

from typing import Any

from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.model.tree import Node, walk


def detail_rows(root: Node) -> list[list[Any]]:
    return [
        [
            step,
            "    " * (len(path) - 1) + ("-> " if len(path) > 1 else "") + path[-1].name,
            _ms(path[-1].total_ns, root),
        ]
        for step, path in enumerate(walk([root]), 1)
    ]


def summary_rows(root: Node) -> list[list[Any]]:
    rows: list[list[Any]] = [[1, root.name, _ms(root.total_ns, root)]]
    level, nodes = 1, [root]
    while parents := [node for node in nodes if node.children]:
        level, nodes = level + 1, [child for parent in parents for child in parent.children]
        totals: dict[tuple[str, str], int] = {}
        for node in nodes:
            totals[node.name, node.location] = totals.get((node.name, node.location), 0) + node.total_ns
        rows += [
            ["", "", ""],
            [level, "Layer", _ms(sum(parent.total_ns for parent in parents), root)],
            ["", "Core", _ms(sum(totals.values()), root)],
            ["", "Other", _ms(sum(parent.self_ns for parent in parents), root)],
            *(["", name, _ms(total, root)] for (name, _), total in totals.items()),
        ]
    return rows


def _ms(time_ns: int, root: Node) -> float:
    return time_ns / ((root.calls or 1) * NS_PER_MS)
