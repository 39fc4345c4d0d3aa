"""Puts sampled rows into an entry point's tree, as shares of the own time of the call or the loop that they are in."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pipeinstr.analysis.entries.hidden_time import without_hidden
from pipeinstr.analysis.entries.order import compared_with_model, stage_beside
from pipeinstr.analysis.entries.pieces import StackTime, has_enough_samples, scaled
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.entries.sampled_rows import (
    SampledRow,
    marked_as_sampled,
    rows_around_handler,
    rows_beside,
    without_framework,
)
from pipeinstr.analysis.entries.stages import Staging
from pipeinstr.analysis.entries.unknown_models import find_unknown_models
from pipeinstr.model.device_rows import DEVICE_WAIT
from pipeinstr.model.labels import INFERENCE, POOL_WAIT, PREPROCESSING
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import REQUESTS, Stack, StackSamples, WholeRun, parts_key
from pipeinstr.model.tree import Node, descend, walk


def add_rows(pipeline: Pipeline, parent: Node, rows: list[SampledRow]) -> None:
    if not has_enough_samples(piece for row in rows for piece in row.pieces):
        return
    nodes = {}
    exact_ns, given_ns = 0.0, 0
    for row in rows:
        exact_ns += row.time_ns  # rounded as a sum, or a few nanoseconds would be left over as Other
        time = min(round(exact_ns) - given_ns, parent.own_ns)
        given_ns += time
        node = Node(marked_as_sampled(row.title), row.place.location, row.stage, total_ns=time, self_ns=time)
        if row.is_queue:
            node.role = Role.QUEUE
        node.hidden_ns = min(round(sum(piece.hidden_ns for piece in row.pieces)), parent.hidden_ns)
        parent.hidden_ns -= node.hidden_ns
        parent.self_ns -= time
        nodes[node], pipeline.staging.stages[node] = row, row.stage
    pipeline.sampled |= nodes
    timed = parent.children[:]
    first = [node for node in nodes if node.label == PREPROCESSING]
    untimed_models = [node for node in nodes if node.label == INFERENCE]
    at = sum(pipeline.staging.stages.get(node) == PREPROCESSING for node in timed)
    last = [node for node in nodes if node.label not in (PREPROCESSING, INFERENCE)]
    parent.children[:] = [*first, *timed[:at], *untimed_models, *timed[at:], *last]


def place_timed_steps(staging: Staging, steps: Iterable[tuple[Node, Stack]], model_call: Stack) -> None:
    """Their order among the timed calls does not say where they are beside a model that is not timed."""
    for node, stack in steps:
        stage = stage_beside(StackTime(stack, 0, 0, None), model_call)
        if stage is not None:
            staging.place(node, stage)
        elif node.role is Role.HANDLER:  # a job that a task of its own handed over
            staging.place(node, None)


class OwnTimes:
    """The samples inside the timed calls of all processes."""

    def __init__(self, wholes: list[WholeRun]) -> None:
        self._wholes = wholes
        self._in_requests = without_framework(self._inside(REQUESTS))

    def split(self, pipeline: Pipeline) -> None:
        """Give an entry point and each sub-pipeline rows for the time that they spend outside their timed calls."""
        stages = pipeline.staging.stages
        paths = list(walk(pipeline.steps if pipeline.is_loop else pipeline.roots))
        if holder := self._handler_with_untimed_model(pipeline, paths):
            pipeline.staging.place_around(holder)
            paths.sort(key=lambda path: path is not holder)  # its callers' rows are placed by its model
        for path in paths:
            node = path[-1]
            if node in pipeline.sampled or node.role.is_wait:
                continue
            seen = self._inside(node.location)
            if node.role is Role.REQUEST:
                add_rows(pipeline, node, rows_around_handler(self._shown_pieces(node, self._in_requests)))
            elif seen and (
                node.role is Role.HANDLER or (stages.get(node) is None and node not in pipeline.staging.unplaced)
            ):
                add_rows(pipeline, node, self._rows_of(pipeline, node, self._shown_pieces(node, seen)))
            else:
                keys = parts_key(path[0].name, node.location), parts_key("", node.location)
                parts = [one for whole in self._wholes for key in keys for one in whole.parts.get(key, ())]
                if parts or seen:
                    pipeline.inside[node] = scaled(parts or seen, node.own_ns)
        for path in walk(pipeline.roots):
            if (stack := self._called_from(path[-1])) is not None:
                pipeline.called_from[path[-1]] = stack

    def _handler_with_untimed_model(self, pipeline: Pipeline, paths: list[tuple[Node, ...]]) -> tuple[Node, ...] | None:
        """The first handler, or job of one, that runs the model of an entry point that has no timed one."""
        for path in () if pipeline.staging.has_inference else paths:
            node = path[-1]
            seen = self._inside(node.location) if node.role is Role.HANDLER else None
            if seen and self._untimed_models(node, self._shown_pieces(node, seen), has_a_model=False):
                return path
        return None

    def _untimed_models(self, node: Node, pieces: list[StackTime], has_a_model: bool) -> list[Stack]:
        timed_calls = [stack for child in node.children if (stack := self._called_from(child))]
        return find_unknown_models(pieces, timed_calls, has_a_model) if has_enough_samples(pieces) else []

    def _shown_pieces(self, node: Node, seen: list[StackSamples]) -> list[StackTime]:
        pieces = _own_pieces(node, seen)
        if not node.hidden_ns:
            return pieces
        timed = [child for child in node.children if self._called_from(child)]
        launcher = max(timed, key=lambda child: sum(inner.launched_ns for inner in descend([child])), default=None)
        return without_hidden(pieces, node.hidden_ns, (launcher and self._called_from(launcher)) or ())

    def _inside(self, location: str) -> list[StackSamples]:
        return [one for whole in self._wholes for one in whole.inside.get(location, ())]

    def _called_from(self, node: Node) -> Stack | None:
        return next((stack for whole in self._wholes if (stack := whole.called_from.get(str(node.id)))), None)

    def _rows_of(self, pipeline: Pipeline, node: Node, pieces: list[StackTime]) -> list[SampledRow]:
        staging = pipeline.staging
        models = [child for child in node.children if INFERENCE in map(staging.stages.get, descend([child]))]
        # A request hands its work to a batch where it enqueues it.
        queues = [child for child in node.children if child.role is Role.QUEUE]
        callers = [caller for model in models for caller in (queues if model.role is Role.BATCH else [model])]
        calls = [stack for caller in callers if (stack := self._called_from(caller))]
        if models:  # where one is called from another thread or task, there is nothing to place the rows by
            # Each process has ranks of its own, so they are compared only where there is one.
            ranks = [whole.ranks for whole in self._wholes if node.location in whole.inside]
            rank = ranks[0].get(str(models[0].id)) if len(ranks) == 1 else None
            return rows_beside([compared_with_model(piece, rank) for piece in pieces], calls, passes=node.calls)
        if untimed := self._untimed_models(node, pieces, staging.has_inference):
            steps = [(child, self._called_from(child) or ()) for child in node.children]
            place_timed_steps(staging, steps, untimed[0])
            staging.stages[node] = None
            return rows_beside(pieces, untimed, untimed_models=untimed)
        stage = None if node in staging.unplaced else staging.stages.get(node) or PREPROCESSING
        return [row if row.is_queue else replace(row, stage=stage) for row in rows_beside(pieces, ())]


def _own_pieces(node: Node, seen: list[StackSamples]) -> list[StackTime]:
    """While a call is in a queue or a batch, samples find it waiting in its own code. That is not its own time."""
    own = node.own_ns + node.hidden_ns
    waits = [child for child in node.children if child.role in (Role.QUEUE, Role.BATCH)]
    waited = sum(wait.total_ns for wait in waits if wait.name not in (POOL_WAIT, DEVICE_WAIT))
    if not waited:
        return scaled(seen, own)
    pieces = scaled(seen, own + waited)
    # The wait is in one place or few, so the longest waits give it up first.
    for at in sorted(range(len(pieces)), key=lambda at: -pieces[at].time_ns * (pieces[at].waiting or 0)):
        piece = pieces[at]
        if taken := min(waited, piece.time_ns * (piece.waiting or 0)):
            left = piece.time_ns - taken
            pieces[at] = piece._replace(time_ns=left, samples=round(piece.samples * left / piece.time_ns))
            waited -= round(taken)
    total = sum(piece.time_ns for piece in pieces)
    return [piece._replace(time_ns=piece.time_ns * own / total) for piece in pieces if piece.time_ns]
