"""A Run is everything that a report is made from."""

from __future__ import annotations

from dataclasses import dataclass, field

from pipeinstr.model.tree import Node, merge_trees

# Each outermost call, with all inside it, is filed under one phase.
MEASURED = "measured"
WARMUP = "warmup"
INTERRUPTED = "interrupted"  # the rest of a call that was running at a reset


@dataclass(slots=True)
class Shard:
    """What one process recorded."""

    trees: dict[str, Node] = field(default_factory=dict)  # by phase
    notes: list[str] = field(default_factory=list)
    running_counted: int = 0  # unfinished outermost calls that count as if they had just ended
    running_left_out: int = 0


@dataclass(slots=True)
class Run:
    shards: list[Shard] = field(default_factory=list)
    inference_operations: list[str] = field(default_factory=list)
    started_ns: int = 0  # Unix time
    batch_size: int | None = None
    stage_view: bool = True
    call_tree_view: bool = False
    warming_up: bool = False  # between start_warmup and stop_warmup

    def tree(self, phase: str) -> Node:
        return merge_trees(shard.trees[phase] for shard in self.shards if phase in shard.trees)
