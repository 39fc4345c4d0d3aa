"""Sorts pieces into rows: one for each step or line, with a stage by its position beside the model's call."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pipeinstr.analysis.entries.order import parting, stage_beside, your_parting
from pipeinstr.analysis.entries.parts import Part, parts_of, phrase_for
from pipeinstr.analysis.entries.pieces import StackTime, last_name, time_of, waiting_part, your_depths, your_places
from pipeinstr.analysis.entries.step_names import (
    StepCall,
    is_anonymous,
    is_wrapper,
    name_by_number,
    name_of_function,
    name_of_line,
    passes_work_on,
    step_call,
    with_its_class,
)
from pipeinstr.analysis.entries.unknown_models import is_inside, name_of_model
from pipeinstr.analysis.entries.waits import lock_waited_for
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING
from pipeinstr.model.stacks import Place, Stack, StackSamples
from pipeinstr.model.tree import UNKNOWN_LOCATION, portable

FRAMEWORK = "framework"
_LOOK_THROUGH = 0.9
_IN_FRAMEWORK = re.compile(r"[/\\](starlette|fastapi|flask|django[/\\](core|utils))[/\\]")
_FRAMEWORK_STACK = (Place(UNKNOWN_LOCATION, ""),)
_DATASET_METHODS = ("__getitem__", "__getitems__", "__iter__")
_RUNS_THE_REST = re.compile(r"_*(main|run|cli|start|serve|worker|loop|demo)(_(main|loop|forever))?")
_SURELY_SAMPLED_NS = 4_000_000
_SIDES = (PREPROCESSING, POSTPROCESSING)
_ROW_ORDER = {PREPROCESSING: 0, INFERENCE: 1}


@dataclass(eq=False)
class SampledRow:
    name: str
    place: Place  # the line that runs it, or the beginning of a function that no line of the user's names
    stage: str | None
    is_around: bool = False
    is_queue: bool = False
    pieces: list[StackTime] = field(default_factory=list)  # their stacks begin at the line that runs it

    @property
    def title(self) -> str:
        return f"{self.name} [outer loop]" if self.is_around else self.name

    @property
    def name_without_line(self) -> str:
        """The same wherever the code moves. A row that has no source text is named by its line."""
        return self.place.function if self.name == name_by_number(self.place) else self.name

    @property
    def time_ns(self) -> float:
        return time_of(self.pieces)

    @property
    def waiting(self) -> float | None:
        return waiting_part(self.pieces)

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.name, self.pieces)

    @property
    def inside(self) -> str:
        """What takes the time, as in "nearly all in iou", or nothing if no one thing does."""
        phrase = phrase_for(self.parts)
        is_dataset = phrase and last_name(self.parts[0].name) in _DATASET_METHODS
        return phrase + (self._largest_step() if is_dataset else "")

    def _largest_step(self) -> str:
        """That a loader spends its time in the dataset is no news, so name the step there."""
        row = next(iter(rows_of_thread([piece._replace(stack=piece.stack[1:]) for piece in self.pieces])), None)
        if row is None or not row.place.is_yours:
            return ""
        named = f"{row.name} ({portable('', row.place.location, None)[1]})"
        return f": {row.time_ns / self.time_ns:.0%} in {named}" + (f", {inside}" if (inside := row.inside) else "")


class _Sorted(NamedTuple):
    """A piece with its step and its stage."""

    piece: StackTime
    call: StepCall
    stage: str | None
    shares_its_line: bool = False  # with a model's call

    @property
    def line(self) -> Place:
        return self.piece.stack[self.call.depth]

    @property
    def function(self) -> Place | None:
        depth = self.call.function_depth
        return None if depth is None or is_wrapper(self.piece.stack[depth]) else self.piece.stack[depth]


def rows_beside(
    pieces: Iterable[StackTime],
    calls: Sequence[Stack],
    is_placed: bool = True,
    untimed_models: Sequence[Stack] = (),
    passes: int = 0,
) -> list[SampledRow]:
    """All stacks begin in the same frame. The functions that hold one of `calls` are looked through.

    The first of those is the model's, if rows are to be placed. Pieces in our own code or with no stack get no row.
    """
    all_sorted = []
    for piece in pieces:
        if not piece.stack or piece.is_ours:
            continue
        depth, shares_its_line = _deepest_shared(piece.stack, calls)
        if any(is_inside(piece.stack, model) for model in untimed_models):
            all_sorted.append(_Sorted(piece, StepCall(depth, None, True), INFERENCE))
        else:
            stage = stage_beside(piece, calls[0]) if is_placed and calls else None
            all_sorted.append(_Sorted(piece, step_call(piece.stack, depth), stage, shares_its_line))
    rows = _rows_of(_with_stages_by_step(all_sorted, passes))
    return sorted(rows, key=lambda row: (_ROW_ORDER.get(row.stage or "", 2), row.place.line, row.place.order))


def rows_of_thread(pieces: Sequence[StackTime]) -> list[SampledRow]:
    """Rows for code with no model call in it, largest first. A function such as `main` is looked through."""
    pieces = [piece._replace(stack=_from_first_of_interest(piece.stack)) for piece in pieces]
    pieces = [piece for piece in pieces if piece.stack and not piece.is_ours]
    through: Stack = ()
    while (deeper := _call_to_look_through(pieces, through)) is not None:
        through = deeper
    all_sorted = []
    for piece in pieces:
        depth = next((at for at, place in enumerate(through) if piece.stack[at : at + 1] != (place,)), len(through))
        depth = min(depth, len(piece.stack) - 1)
        depth = max((at for at in your_depths(piece.stack) if at <= depth), default=depth)
        all_sorted.append(_Sorted(piece, step_call(piece.stack, depth), None))
    return sorted(_rows_of(all_sorted), key=lambda row: -row.time_ns)


def without_framework(seen: Iterable[StackSamples]) -> list[StackSamples]:
    """Samples of requests' own time, from where the user's middleware begins. The rest become the framework's."""
    joined: dict[tuple[Stack, float | None], StackSamples] = {}
    for one in seen:
        # Middleware that has passed the request on is waiting for the framework.
        frames = (
            at + 1 for at, place in enumerate(one.stack) if _IN_FRAMEWORK.search(place.file) and not place.is_yours
        )
        rest = one.stack[max(frames, default=0) :]
        stack = _from_first_of_interest(rest) if any(place.is_yours for place in rest) else _FRAMEWORK_STACK
        total = joined.setdefault((stack, one.waiting), StackSamples(stack, waiting=one.waiting))
        total.samples += one.samples
        total.time_ns += one.time_ns
    return list(joined.values())


def rows_around_handler(pieces: Sequence[StackTime]) -> list[SampledRow]:
    """A row for each line of the user's middleware, and one for the framework. See `without_framework`."""
    yours = [piece for piece in pieces if piece.stack != _FRAMEWORK_STACK]
    theirs = [piece for piece in pieces if piece.stack == _FRAMEWORK_STACK]
    rows = rows_beside(yours, ())
    if theirs:
        rows.append(SampledRow(FRAMEWORK, _FRAMEWORK_STACK[0], None, pieces=theirs))
    return rows


def marked_as_sampled(name: str) -> str:
    return f"{name} (sampled)"


def _deepest_shared(stack: Stack, calls: Sequence[Stack]) -> tuple[int, bool]:
    """The depth of the deepest frame that one of `calls` is made from too, and whether from the same place there."""
    shared, is_earlier = max((your_parting(stack, call) for call in calls), key=_sharing, default=(0, False))
    if shared:
        return your_depths(stack)[shared - 1], is_earlier is None
    return max(max((parting(stack, call).shared for call in calls), default=0) - 1, 0), False


def _sharing(found: tuple[int, bool | None]) -> tuple[int, bool]:
    return found[0], found[1] is None


def _with_stages_by_step(all_sorted: list[_Sorted], passes: int) -> list[_Sorted]:
    """Where a sample does not show when it ran, the others in its step may."""
    by_step: defaultdict[object, list[_Sorted]] = defaultdict(list)
    for one in all_sorted:
        if one.function is not None:
            by_step[one.function.code].append(one)
    stages = {step: _stage_of_step(its, passes) for step, its in by_step.items()}
    return [
        one._replace(stage=stages[one.function.code]) if one.function and not one.stage else one for one in all_sorted
    ]


def _stage_of_step(all_sorted: list[_Sorted], passes: int) -> str | None:
    times = {stage: time_of(one.piece for one in all_sorted if one.stage == stage) for stage in _SIDES}
    if any(times.values()):
        return max(times, key=times.__getitem__)
    seen_first = {one.piece.is_seen_first for one in all_sorted}
    if True in seen_first:
        return PREPROCESSING
    is_long = passes > 0 and time_of(one.piece for one in all_sorted) >= _SURELY_SAMPLED_NS * passes
    return POSTPROCESSING if is_long and False in seen_first else None


def _rows_of(all_sorted: list[_Sorted]) -> list[SampledRow]:
    functions_run: defaultdict[Place, set[str]] = defaultdict(set)
    for one in all_sorted:
        if one.function is not None:
            functions_run[one.line].add(one.function.function)
    rows: dict[tuple[object, ...], SampledRow] = {}
    for one in all_sorted:
        piece, depth, stage = one.piece, one.call.depth, one.stage
        lock = None if stage == INFERENCE else lock_waited_for(piece)
        if lock is not None:
            depth = your_depths(piece.stack)[-1]
            name, place, stage = lock, piece.stack[depth], None
        else:
            runs_several = one.shares_its_line or piece.is_in_job or len(functions_run[one.line]) > 1
            name, place = _name_and_place(one, runs_several)
        key = place.file, place.line, name, stage, piece.is_around
        row = rows.setdefault(key, SampledRow(name, place, stage, piece.is_around, is_queue=lock is not None))
        row.pieces.append(piece._replace(stack=piece.stack[depth:]))
    for row in rows.values():
        stacks = [piece.stack for piece in sorted(row.pieces, key=lambda piece: -piece.time_ns)]
        models = map(name_of_model, stacks) if row.stage == INFERENCE else ()
        row.name = next(filter(None, models), None) or with_its_class(row.name, stacks[0])
    return list(rows.values())


def _name_and_place(one: _Sorted, runs_several: bool) -> tuple[str, Place]:
    line, function = one.line, one.function
    by_line = name_of_line(one.piece.stack[one.call.depth :]), line
    if function is None:
        return by_line
    own_name, called = last_name(function.function), last_name(line.text.removeprefix("await "))
    if not runs_several and line.is_call and own_name == called:
        return by_line
    if not runs_several and one.call.is_direct:
        # A variable may hold any function, whose own name says more.
        is_variable = line.text.isidentifier() and own_name != "__call__"
        return (name_of_function(function), line) if is_variable else by_line
    if not (runs_several or line.is_call or function.is_generator):
        return (name_of_function(function), line) if "(" in line.text or not line.text else by_line
    return name_of_function(function), function._replace(line=function.first_line, order=line.order)


def _call_to_look_through(pieces: list[StackTime], through: Stack) -> Stack | None:
    """The next call below `through` that takes nearly all the time, and is no step but only runs the steps."""
    depth = len(through)
    deeper: defaultdict[Stack, list[StackTime]] = defaultdict(list)
    for piece in pieces:
        if piece.stack[:depth] == through and any(place.is_yours for place in piece.stack[depth + 1 :]):
            deeper[piece.stack[: depth + 1]].append(piece)
    weights = {call: sum(piece.busy_ns for piece in below) for call, below in deeper.items()}
    call = max(weights, key=weights.__getitem__, default=None)
    if call is None or weights[call] <= _LOOK_THROUGH * sum(piece.busy_ns for piece in pieces):
        return None
    place, stack = call[-1], max(deeper[call], key=lambda piece: piece.busy_ns).stack
    if not place.is_yours or passes_work_on(stack, depth):
        return call
    if place.loops or last_name(place.function) in _DATASET_METHODS:
        return None
    if place.function == "<module>" or _RUNS_THE_REST.fullmatch(last_name(place.text)):
        return call
    # One that has a single step is itself the step. A script that it runs is none.
    below = [your_places(piece.stack[depth + 1 :]) for piece in deeper[call]]
    steps = {places[1].code for places in below if places[1:] and not is_anonymous(places[1])}
    return call if len(steps) > 1 or any(inner.function == "<module>" for inner in stack[depth + 1 :]) else None


def _from_first_of_interest(stack: Stack) -> Stack:
    """A loader's worker may run no code of the user's at all."""
    datasets = (at for at, place in enumerate(stack) if last_name(place.function) in _DATASET_METHODS)
    return stack[next((at for at, place in enumerate(stack) if place.is_yours), next(datasets, 0)) :]
