"""Sorts call paths into preprocessing, inference and postprocessing."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING
from pipeinstr.model.names import is_named_like_inference
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, descend


@dataclass(frozen=True)
class Staging:
    stages: dict[Node, str | None]  # None for a sub-pipeline or a wait, whose own time is Other
    guessed: list[Node]  # taken for inference without a label
    by_position: set[Node] = field(default_factory=set)  # those whose stage is neither a label nor that of a caller
    unplaced: set[Node] = field(default_factory=set)  # steps that have no stage, since there is no model to go by

    @property
    def has_inference(self) -> bool:
        return INFERENCE in self.stages.values()

    @property
    def has_local_model(self) -> bool:
        return self.has_inference and not any(node.role is Role.REMOTE for node in self.guessed)

    def place(self, step: Node, stage: str | None) -> None:
        for node in descend([step]) if step in self.by_position else ():
            if node in self.by_position:
                self.stages[node] = stage
                if stage is None:
                    self.unplaced.add(node)

    def place_around(self, path: Sequence[Node]) -> None:
        """For a call that turns out to hold the model: its callers are sub-pipelines, and later steps come after it."""
        for caller, callee in pairwise(path):
            if caller in self.by_position:
                self.stages[caller] = None
            for step in caller.children[caller.children.index(callee) + 1 :]:
                self.place(step, POSTPROCESSING)

    def leave_unplaced(self) -> None:
        self.unplaced.update(self.by_position)
        self.stages.update(dict.fromkeys(self.by_position))


def label_of(node: Node, inference_names: Collection[str]) -> str | None:
    return node.label or (INFERENCE if node.name in inference_names else None)


def looks_like_inference(node: Node) -> bool:
    return node.has_parameters or is_named_like_inference(node.name)


def assign_stages(siblings: Sequence[Node], inference_names: Collection[str], has_a_model: bool = False) -> Staging:
    """The stage of each of `siblings`, which make up one iteration, and of all below them.

    `has_a_model` says that there is one beside them, which is not timed.
    """
    nodes = list(descend(siblings))
    labels = {node: label for node in nodes if (label := label_of(node, inference_names))}
    guessed = (
        [] if has_a_model or INFERENCE in labels.values() else _guess_inference(siblings, labels) or _stand_ins(nodes)
    )
    labels.update(dict.fromkeys(guessed, INFERENCE))

    holds_inference: set[Node] = set()
    for node in reversed(nodes):
        if labels.get(node) == INFERENCE or not holds_inference.isdisjoint(node.children):
            holds_inference.add(node)

    stages: dict[Node, str | None] = {}
    without_label: set[Node] = set()
    families: list[tuple[Sequence[Node], str | None, bool]] = [(siblings, None, False)]
    while families:
        family, inherited, is_labelled = families.pop()
        by_position = PREPROCESSING
        for node in family:
            stage = labels.get(node) or inherited or (None if node in holds_inference else by_position)
            if node in holds_inference:
                by_position = POSTPROCESSING
            stages[node] = None if node.role.is_wait else stage
            if stages[node] and not (is_labelled or node in labels):
                without_label.add(node)
            families.append((node.children, stage, is_labelled or node in labels))
    return Staging(stages, guessed, without_label)


def _stand_ins(nodes: list[Node]) -> list[Node]:
    """Where there is no model, it is at the other end of the network, or in a batch that has nothing timed in it."""
    return [node for node in nodes if node.role is Role.REMOTE or (node.role is Role.BATCH and not node.children)]


def _guess_inference(siblings: Sequence[Node], labels: dict[Node, str]) -> list[Node]:
    # What the user has labelled, with all inside it, is not second-guessed.
    unlabelled: list[Node] = []
    stack = list(siblings)[::-1]
    while stack:
        node = stack.pop()
        if node not in labels:
            unlabelled.append(node)
            stack.extend(reversed(node.children))

    taken: set[Node] = set()
    holds_candidate: set[Node] = set()
    for node in reversed(unlabelled):
        candidate_inside = not holds_candidate.isdisjoint(node.children)
        if node.has_parameters or (looks_like_inference(node) and not candidate_inside):
            taken.add(node)
        if candidate_inside or node in taken:
            holds_candidate.add(node)

    outermost_taken: list[Node] = []
    inside_taken: set[Node] = set()
    for node in unlabelled:
        if node in taken and node not in inside_taken:
            outermost_taken.append(node)
        if node in taken or node in inside_taken:
            inside_taken.update(node.children)
    return outermost_taken
