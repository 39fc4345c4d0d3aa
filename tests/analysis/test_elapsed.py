"""Shares of elapsed time."""

import random

import pytest

from pipeinstr.analysis.entries.pipelines import find_pipelines
from pipeinstr.model.tree import Node, descend


def random_tree(rng, depth):
    children = [random_tree(rng, depth - 1) for _ in range(rng.randint(0, 3) if depth else 0)]
    times = [child.total_ns for child in children]
    covered, own = rng.randint(max(times, default=0), sum(times)), rng.randint(1, 1000)
    node = Node(f"step {rng.random()}", label=rng.choice([None, None, "inference"]), calls=1, children=children)
    node.total_ns, node.self_ns, node.overlap_ns = own + covered, own, sum(times) - covered
    return node


@pytest.mark.parametrize("seed", range(20))
def test_shares_sum_to_the_whole_at_every_level(seed):
    (pipeline,) = find_pipelines([random_tree(random.Random(seed), 4)], (), None)
    elapsed = pipeline.elapsed
    assert sum(elapsed.stages.values()) == pytest.approx(1)
    for node in descend(pipeline.roots):
        assert 0 <= elapsed.own[node] <= node.self_ns / pipeline.end_to_end_ns + 1e-12
        assert elapsed.whole[node] == pytest.approx(elapsed.own[node] + sum(map(elapsed.whole.get, node.children)))
