"""Turns sampled stacks into rows: one for each call or line, with a stage by its position beside the model call."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING
from pipeinstr.model.stacks import HEAD, IMPORT, OWN, Place, Stack, StackSamples
from pipeinstr.model.tree import UNKNOWN_LOCATION, portable

ENOUGH_SAMPLES = 10
FRAMEWORK = "framework"
_MOST, _NEARLY_ALL = 0.5, 0.85
_LOOK_THROUGH = 0.9
_IN_FRAMEWORK = re.compile(r"[/\\](starlette|fastapi|flask|django[/\\](core|utils))[/\\]")
_FRAMEWORK_STACK = (Place(UNKNOWN_LOCATION, ""),)
_LIBRARYS, _CALLED_BY_YOURS, _YOURS, _IMPORTS = range(4)  # how much a name inside a row tells
_DATASET_METHODS = ("__getitem__", "__getitems__", "__iter__")


class StackTime(NamedTuple):
    """The part of a measured time that one stack stands for."""

    stack: Stack
    time_ns: float
    samples: int
    waiting: float | None
    is_around: bool = False  # it is in a loop around the entry point


@dataclass(eq=False)
class SampledRow:
    name: str
    place: Place
    stage: str | None
    is_around: bool = False
    pieces: list[StackTime] = field(default_factory=list)  # their stacks begin at `place`

    @property
    def title(self) -> str:
        return f"{self.name} [outer loop]" if self.is_around else self.name

    @property
    def name_without_line(self) -> str:
        """The same wherever the code moves. A row that has no source text is named by its line."""
        return self.place.function if self.name == _by_line(self.place) else self.name

    @property
    def time_ns(self) -> float:
        return sum(piece.time_ns for piece in self.pieces)

    @property
    def waiting(self) -> float | None:
        known = [(piece.time_ns, piece.waiting) for piece in self.pieces if piece.waiting is not None]
        total = sum(time for time, _ in known)
        return min(sum(time * part for time, part in known) / total, 1) if total else None

    @property
    def inside(self) -> str:
        """What takes the time, as in "nearly all in iou", or nothing if no one thing does."""
        time_in: Counter[tuple[int, int, str]] = Counter()
        for piece in self.pieces:
            time_in.update(dict.fromkeys(_names_inside(piece.stack), piece.time_ns))
        own_name = self.name.rpartition(".")[2]
        large = [name for name, time in time_in.items() if time > _MOST * self.time_ns]
        found = max((name for name in large if name[2].rpartition(".")[2] != own_name), default=None)
        if found is None or sum(piece.samples for piece in self.pieces) < ENOUGH_SAMPLES:
            return ""
        inside = f"{'nearly all' if time_in[found] >= _NEARLY_ALL * self.time_ns else 'most'} in {found[2]}"
        return inside + (self._largest_step() if found[2].rpartition(".")[2] in _DATASET_METHODS else "")

    def _largest_step(self) -> str:
        """That a loader spends its time in the dataset is no news, so name the step there."""
        row = next(iter(rows_of_thread([piece._replace(stack=piece.stack[1:]) for piece in self.pieces])), None)
        if row is None or not row.place.is_yours:
            return ""
        named = f"{row.name} ({portable('', row.place.location, None)[1]})"
        return f": {row.time_ns / self.time_ns:.0%} in {named}" + (f", {inside}" if (inside := row.inside) else "")


def scaled(seen: Iterable[StackSamples], total_ns: float) -> list[StackTime]:
    """Samples say only how a measured time splits."""
    seen = list(seen)
    scale = total_ns / (sum(one.time_ns for one in seen) or 1)
    return [StackTime(one.stack, one.time_ns * scale, one.samples, one.waiting) for one in seen]


def stage_beside(stack: Stack, model_call: Stack | None) -> str | None:
    """By the first frame where the two part. With no model call, all is preprocessing."""
    if model_call is None:
        return PREPROCESSING
    for ours, theirs in zip(stack, model_call, strict=False):
        if ours.code != theirs.code:
            return None
        if ours.order != theirs.order:
            heads = {loop[:2] for loop in ours.loops if loop.part == HEAD}
            is_head = any(loop[:2] in heads and loop.part != HEAD for loop in theirs.loops)
            return PREPROCESSING if is_head or ours.order < theirs.order else POSTPROCESSING
    return None


def rows_beside(pieces: Iterable[StackTime], model_calls: Sequence[Stack], is_placed: bool = True) -> list[SampledRow]:
    """All stacks begin in the same frame. The functions that hold one of `model_calls` are looked through.

    Pieces that are in our own code, or that have no stack, get no row.
    """
    rows: dict[tuple[object, ...], SampledRow] = {}
    first_call = model_calls[0] if model_calls else None
    for piece in pieces:
        stack = piece.stack
        if not stack or stack[-1].function == OWN:
            continue
        shared = max((_shared_frames(stack, call) for call in model_calls), default=1) or 1
        depth = max((at for at in range(shared) if stack[at].is_yours), default=shared - 1)
        stage = stage_beside(stack, first_call) if is_placed else None
        _add(rows, piece, depth, stage)
    return sorted(rows.values(), key=lambda row: (row.stage != PREPROCESSING, row.place.line, row.place.order))


def rows_of_thread(pieces: Sequence[StackTime]) -> list[SampledRow]:
    """Rows for code with no model call in it. A function that takes nearly all the time is looked through,
    unless it is a step of a loop.
    """
    pieces = [piece._replace(stack=_from_first_of_interest(piece.stack)) for piece in pieces]
    pieces = [piece for piece in pieces if piece.stack and piece.stack[-1].function != OWN]
    busy = sum(piece.time_ns * (1 - (piece.waiting or 0)) for piece in pieces)
    through: Stack = ()
    while True:
        depth = len(through)
        deeper: Counter[Stack] = Counter()
        for piece in pieces:
            if piece.stack[:depth] == through and any(place.is_yours for place in piece.stack[depth + 1 :]):
                deeper[piece.stack[: depth + 1]] += piece.time_ns * (1 - (piece.waiting or 0))  # type: ignore[assignment]
        largest = max(deeper, key=deeper.__getitem__, default=None)
        if largest is None or deeper[largest] <= _LOOK_THROUGH * busy or largest[-1].loops:
            break
        through = largest
    rows: dict[tuple[object, ...], SampledRow] = {}
    for piece in pieces:
        depth = next((at for at, place in enumerate(through) if piece.stack[at : at + 1] != (place,)), len(through))
        _add(rows, piece, min(depth, len(piece.stack) - 1), None)
    return sorted(rows.values(), key=lambda row: -row.time_ns)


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
    rows = rows_beside(yours, (), is_placed=False)
    if theirs:
        rows.append(SampledRow(FRAMEWORK, _FRAMEWORK_STACK[0], None, pieces=theirs))
    return rows


def _add(rows: dict[tuple[object, ...], SampledRow], piece: StackTime, depth: int, stage: str | None) -> None:
    stack = piece.stack
    # Before Python 3.12 a comprehension has a frame of its own.
    while not stack[depth].is_call and stack[depth + 1 :] and stack[depth + 1].function.endswith("comp>"):
        depth += 1
    place, name = stack[depth], _name_of(stack[depth:])
    row = rows.setdefault(
        (place.file, place.line, name, stage, piece.is_around), SampledRow(name, place, stage, piece.is_around)
    )
    row.pieces.append(piece._replace(stack=stack[depth:]))


def _name_of(stack: Stack) -> str:
    place, callee = stack[0], stack[1] if len(stack) > 1 else None
    called = "" if callee is None or callee.function == IMPORT else callee.function.rpartition("<locals>.")[2]
    if place.is_call:
        # A variable may hold any function, and its name says more.
        is_variable = callee is not None and callee.is_yours and place.text.isidentifier() and called.isidentifier()
        return called if is_variable and not called.startswith("__") and called != "wrapper" else place.text
    is_function = callee is not None and callee.is_yours and called.isidentifier() and not called.startswith("__")
    if place.text and not (is_function and "(" in place.text):
        return place.text
    return called if called and not called.startswith("<") else _by_line(place)


def _by_line(place: Place) -> str:
    return f"{place.function} line {place.line}"


def marked_as_sampled(name: str) -> str:
    return f"{name} (sampled)"


def _names_inside(stack: Stack) -> list[tuple[int, int, str]]:
    """The functions below the first place, each after its rank and its depth."""
    names = []
    for depth, place in enumerate(stack[1:], 1):
        name = place.function.rpartition("<locals>.")[2]
        last = name.rpartition(".")[2]
        if place.function == IMPORT:
            names.append((_IMPORTS, 0, "imports"))
        elif not last.startswith("<") and (place.is_yours or not last.startswith("_")):
            names.append((_YOURS if place.is_yours else _LIBRARYS, depth, name))
    last_yours = max((at for at, place in enumerate(stack) if place.is_yours), default=0)
    if last_yours and stack[last_yours].is_call:
        names.append((_CALLED_BY_YOURS, 0, stack[last_yours].text))
    return names


def _shared_frames(stack: Stack, call: Stack) -> int:
    """How many of the frames are the very ones that the call is made from."""
    for depth, (ours, theirs) in enumerate(zip(stack, call, strict=False)):
        if ours.code != theirs.code:
            return depth
        if ours.order != theirs.order:
            return depth + 1
    return min(len(stack), len(call))


def _from_first_of_interest(stack: Stack) -> Stack:
    """A loader's worker may run no code of the user's at all."""
    datasets = (at for at, place in enumerate(stack) if place.function.rpartition(".")[2] in _DATASET_METHODS)
    return stack[next((at for at, place in enumerate(stack) if place.is_yours), next(datasets, 0)) :]
