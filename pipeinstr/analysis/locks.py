"""The locks and semaphores that an entry point's calls wait for, and the steps that hold them."""

from __future__ import annotations

import re
from typing import NamedTuple

from pipeinstr.analysis.costs import OTHER, Cost, costs_of
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.entries.sampled_rows import FRAMEWORK, SampledRow
from pipeinstr.model.labels import POOL_WAIT
from pipeinstr.model.roles import Role
from pipeinstr.model.run import Run
from pipeinstr.model.stacks import Stack
from pipeinstr.model.tree import Node, descend, path_name, portable, walk

_A_FIFTH = 0.2
_HANDS_OVER = re.compile(r"\b(to_thread|run_in_executor|run_in_threadpool|run_sync)$")


class Lock(NamedTuple):
    """One that was waited for. Locks are told apart by their names in the source."""

    name: str
    location: str  # of the line with the most waiting
    wait_ns: int
    admits_one: bool  # it is known to let one caller through at a time, in each process

    @property
    def named(self) -> str:
        return f"{self.name} ({portable('', self.location, None)[1]})"


class Hold(NamedTuple):
    """The time in a lock's `with` blocks."""

    time_ns: float
    step: str  # the largest there, with its place
    step_ns: float


def locks_of(pipeline: Pipeline) -> list[Lock]:
    """The longest wait first."""
    by_name: dict[str, list[tuple[Node, SampledRow]]] = {}
    for node, row in pipeline.sampled.items():
        if row.is_queue and row.name != POOL_WAIT:
            by_name.setdefault(row.name, []).append((node, row))
    locks = []
    for name, waits in by_name.items():
        longest, row = max(waits, key=lambda pair: pair[0].own_ns)
        stack = max(row.pieces, key=lambda piece: piece.time_ns).stack
        # threading's Lock and RLock are native, so they have no frame. `locks[key]` stands for many.
        is_plain = len(stack) == 1 or stack[-1].function == "Lock.acquire"
        wait_ns = sum(node.own_ns for node, _ in waits)
        locks.append(Lock(name, longest.location, wait_ns, admits_one=is_plain and "[" not in name))
    return sorted(locks, key=lambda lock: -lock.wait_ns)


def contended_lock(pipeline: Pipeline) -> Lock | None:
    """One that takes a fifth of a call's time from when it has a thread. Its waiters may be what fills the pool."""
    lock = next(iter(locks_of(pipeline)), None)
    if lock is None or pipeline.is_loop:
        return None
    return lock if lock.wait_ns >= _A_FIFTH * (pipeline.end_to_end_ns - pool_wait_ns(pipeline)) else None


def pool_wait_ns(pipeline: Pipeline) -> int:
    return sum(node.own_ns for node in pipeline.queues if node.name == POOL_WAIT)


def largest_work(pipeline: Pipeline) -> Cost | None:
    costs = costs_of(pipeline)
    return next((cost for cost in costs if not cost.is_queue and cost.operation not in (OTHER, FRAMEWORK)), None)


def hold_of(name: str, pipeline: Pipeline, run: Run) -> Hold | None:
    """None if it is not known which steps run in that lock's blocks, as with `acquire` and `release`."""
    endings = _endings_in_block(name, run)
    inside: set[Node] = set()
    held: dict[tuple[Node, ...], float] = {}
    unplaced_ns = 0
    for path in walk(pipeline.roots):
        node, row = path[-1], pipeline.sampled.get(path[-1])
        if len(path) == 1:
            continue
        is_inside = path[-2] in inside or (row is None and _is_called_in_block(name, path[-2], node, pipeline))
        if is_inside:
            inside.add(node)
            held[path] = node.own_ns
        elif is_inside is None:
            unplaced_ns += node.total_ns
        elif row is not None:
            pieces = (piece for piece in row.pieces if piece.stack in endings or _is_in_block(name, piece.stack))
            held[path] = sum(piece.time_ns for piece in pieces)
    time_ns = sum(held.values())
    if not time_ns or unplaced_ns > _A_FIFTH * time_ns:
        return None
    largest = max(held, key=held.__getitem__)
    return Hold(time_ns, _step_name(largest, pipeline), held[largest])


def _is_called_in_block(name: str, parent: Node, child: Node, pipeline: Pipeline) -> bool | None:
    """None if that is not known. A call on another thread has no stack through the block, but its hand-over has."""
    if parent.role is Role.REQUEST or child.role is Role.QUEUE:
        return False
    if (stack := pipeline.called_from.get(child)) is not None:
        return _is_in_block(name, stack)
    if any(row.is_queue and row.name == name for row in _rows_in(child, pipeline)):  # it takes the lock itself
        return False
    stacks = [piece.stack for row in _rows_in(parent, pipeline) for piece in row.pieces]
    answers = {_is_in_block(name, stack) for stack in stacks if any(_HANDS_OVER.search(place.text) for place in stack)}
    return answers.pop() if len(answers) == 1 else None


def _rows_in(call: Node, pipeline: Pipeline) -> list[SampledRow]:
    return [pipeline.sampled[node] for node in descend([call]) if node in pipeline.sampled]


def _is_in_block(name: str, stack: Stack) -> bool:
    return any(name in place.holds for place in stack)


def _endings_in_block(name: str, run: Run) -> set[Stack]:
    """A row's stacks begin at its own line, which may be in a function that the block calls."""
    wholes = (shard.whole_run for shard in run.shards if shard.whole_run)
    endings = set()
    for stack in (seen.stack for whole in wholes for samples in whole.inside.values() for seen in samples):
        depth = next((depth for depth, place in enumerate(stack) if name in place.holds), len(stack))
        endings |= {stack[start:] for start in range(depth, len(stack))}
    return endings


def _step_name(path: tuple[Node, ...], pipeline: Pipeline) -> str:
    row = pipeline.sampled.get(path[-1])
    step = path_name(path[1:]) if row is None else row.name
    place = portable("", pipeline.location_of(path), None)[1]
    return f"{step} ({place})" if ":" in place else step
