"""The stage of a call path while the program runs: what a report made at that moment would say."""

from __future__ import annotations

from pipeinstr.analysis.entries.pipelines import find_pipelines
from pipeinstr.export.names import OTHER
from pipeinstr.model.labels import QUEUE_TIME, get_inference_operations
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, merge_trees
from pipeinstr.record.paths import Path, Tree

_PROMPT_PATHS = 200  # a larger tree is sorted again only once it has grown by a tenth, or the cost would be quadratic


class LiveStages:
    """Sorts a tree again when it has changed, which it soon stops doing."""

    def __init__(self) -> None:
        self._sorted: dict[str, tuple[object, int, dict[int, str | None]]] = {}  # by phase

    def stage_of(self, path: Path) -> str:
        if path.role is Role.QUEUE:
            return QUEUE_TIME
        tree, names = path.tree, get_inference_operations()
        state = tree, tree.recording.revision, names
        size = tree.size
        sorted_state, sorted_size, stages = self._sorted.get(tree.phase, (None, 0, {}))
        allowed_size = sorted_size if size <= _PROMPT_PATHS else 1.1 * sorted_size
        if state != sorted_state or size > allowed_size:
            stages = _stages_by_id(tree, names)
            self._sorted[tree.phase] = state, size, stages
        while path.id not in stages and path.op.label is None and path.parent is not None:
            path = path.parent
        return stages.get(path.id, path.op.label) or OTHER


def _stages_by_id(tree: Tree, inference_names: list[str]) -> dict[int, str | None]:
    roots = merge_trees(map(_shape_of, list(tree.tops.values()))).children
    pipelines = find_pipelines([root for root in roots if root.role is not Role.LOADING], inference_names, None)
    return {node.id: stage for pipeline in pipelines for node, stage in pipeline.staging.stages.items()}


def _shape_of(top: Path) -> Node:
    """The paths below `top`, without their figures."""
    pairs = [(top, Node())]
    for path, node in pairs:
        for child in path.order[:]:
            op = child.op
            node.children.append(
                Node(op.name, op.location, op.label, child.id, op.has_parameters, child.role, child.form)
            )
            pairs.append((child, node.children[-1]))
    return pairs[0][1]
