"""Puts a recording's rows, kept iterations and unfinished calls together as call trees, live or from its files."""

from __future__ import annotations

from dataclasses import dataclass, field

from pipeinstr.model.run import TreeKey
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import Node
from pipeinstr.record.device_figures import take_in_device_time
from pipeinstr.record.rows import PathName, read_trees, tidy_trees
from pipeinstr.record.schedule import UNRECORDED


@dataclass
class Unfinished:
    """Calls and iterations that are partly in the rows, by path number. A report counts them and their time so far.

    Only a generator that nothing is drawing on may be over. So the others have no duration, and are in no percentile.
    """

    calls: list[tuple[int, int | None, bool]] = field(default_factory=list)  # with the duration, and if counted yet
    iterations: list[tuple[int, Iteration]] = field(default_factory=list)
    running_counted: int = 0
    running_left_out: int = 0

    def add_to(self, nodes: dict[int, Node]) -> None:
        for number, elapsed, is_counted in self.calls:
            node = nodes.get(number) or Node()
            node.calls += not is_counted
            if elapsed is not None and node.durations.count < node.calls:  # or else it has ended since
                node.durations.add(elapsed)
        for number, iteration in self.iterations:
            node = nodes.get(number) or Node()
            if node.iterations.count < node.iters:
                node.iterations.add(iteration.duration_ns)
                node.sample = node.sample or Sample()
                node.sample.add(iteration)


def build_trees(
    names: list[PathName], memory: bytes, samples: dict[int, Sample], unfinished: Unfinished
) -> dict[TreeKey, Node]:
    trees, nodes = read_trees(names, memory)
    for number in samples.keys() & nodes.keys():
        nodes[number].sample = samples[number]
    unfinished.add_to(nodes)
    for top in trees.values():
        for root in top.children:
            take_in_device_time(root)
    return tidy_trees({key: top for key, top in trees.items() if key.phase != UNRECORDED})
