"""What is inside a row: its largest parts, by samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from pipeinstr.analysis.entries.pieces import (
    StackTime,
    has_enough_samples,
    last_name,
    last_of_yours,
    short_name,
    time_of,
    your_depths,
)
from pipeinstr.analysis.entries.step_names import is_anonymous, is_wrapper, name_of_function
from pipeinstr.model.stacks import IMPORT, Place, Stack

_LARGE, MOST, _NEARLY_ALL = 0.25, 0.5, 0.85
_MAX_PARTS, _SMALLEST = 5, 0.01


class PartKind(Enum):
    YOURS = "yours"
    LIBRARY = "library"  # its Python
    NATIVE = "native"


class Part(NamedTuple):
    name: str
    location: str
    share: float  # of the row
    kind: PartKind
    is_own: bool  # it is the row's own code, and so says nothing new
    is_layer: bool
    is_in_loop: bool  # most of it is at lines in a loop of the user's

    def as_dict(self) -> dict[str, Any]:
        return {"name": self.name, "location": self.location, "share": self.share, "kind": self.kind.value}


def parts_of(row_name: str, pieces: Sequence[StackTime], is_model: bool = False) -> list[Part]:
    """Largest first. Their stacks begin at the row's line, or in the function of a timed call.

    A function is looked into if most of the row is in one or two that it calls.
    """
    total = time_of(pieces)
    if not total or not has_enough_samples(pieces):
        return []
    seen = [piece for piece in pieces if piece.stack and not piece.is_ours]
    by_layer = is_model and any(_layer_in(piece.stack) for piece in seen)
    paths = [_layer_path(piece.stack) if by_layer else _path(piece.stack, row_name) for piece in seen]
    time_below: Counter[tuple[str, ...]] = Counter()
    for piece, path in zip(seen, paths, strict=True):
        for length in range(1, len(path) + 1):
            time_below[path[:length]] += piece.time_ns  # type: ignore[assignment]
    opened = {path[:-1] for path, time in time_below.items() if time > MOST * total}
    large = Counter(path[:-1] for path, time in time_below.items() if time >= _LARGE * total)
    opened |= {path for path, count in large.items() if count > 1}
    groups: dict[str, list[StackTime]] = {}
    for piece, path in zip(seen, paths, strict=True):
        length = max((length for length in range(len(path)) if path[:length] in opened), default=0)
        groups.setdefault(path[length] if path else row_name, []).append(piece)
    parts = []
    for name, group in groups.items():
        is_own = last_name(name).lower() == last_name(row_name).partition(" #")[0].lower()
        share, in_loop = time_of(group) / total, time_of(piece for piece in group if piece.stack[-1].loops) / total
        parts.append(Part(name, _location(name, group), share, _kind(group), is_own, by_layer, in_loop > MOST * share))
    parts.sort(key=lambda part: -part.share)
    return [part for part in parts[:_MAX_PARTS] if part.share >= _SMALLEST]


def phrase_for(parts: Sequence[Part]) -> str:
    """As in "nearly all in iou". Nothing unless one or two parts are most of the row."""
    largest = [part for part in parts[:2] if not part.is_own]
    if largest and largest[0].share > MOST:
        return f"{'nearly all' if largest[0].share >= _NEARLY_ALL else 'most'} in {largest[0].name}"
    if len(largest) == 2 and largest[1].share >= _LARGE and not largest[0].is_layer:
        return " and ".join(f"{part.share:.0%} in {part.name}" for part in largest)
    return ""


def _path(stack: Stack, row_name: str) -> tuple[str, ...]:
    """The names that a piece is under. The user's functions say most, then what they call, then a library's."""
    if stack[-1].function == IMPORT:
        return ("imports",)
    # A list of steps that runs the row's function is not inside it.
    start = next((at for at, place in enumerate(stack) if place.is_yours and name_of_function(place) == row_name), 0)
    below = [place for place in stack[start + 1 :] if not is_anonymous(place) and not is_wrapper(place)]
    below = [place for place in below if place.is_yours or "<locals>" not in place.function]  # a library's decorators
    below = [place for place in below if last_name(name_of_function(place)) != last_name(row_name)]
    if yours := [name_of_function(place) for place in below if place.is_yours]:
        return tuple(dict.fromkeys(yours))
    depth = max(your_depths(stack), default=None)
    is_inside_row = depth or last_name(stack[0].function) == last_name(row_name)
    if depth is not None and is_inside_row and stack[depth].is_call:
        return (stack[depth].text,)
    return tuple(dict.fromkeys(short_name(place) for place in below if not last_name(place.function).startswith("_")))


def _layer_path(stack: Stack) -> tuple[str, ...]:
    layer = _layer_in(stack)
    if stack[-1].function == IMPORT:
        return ("imports",)
    if layer is None:
        return ()
    return (short_name(layer).removesuffix(".forward"),)


def _layer_in(stack: Stack) -> Place | None:
    return next((place for place in reversed(stack) if last_name(place.function) == "forward"), None)


def _location(name: str, pieces: list[StackTime]) -> str:
    """The line that takes the most, which is the user's wherever one is known."""
    times: Counter[str] = Counter()
    for piece in pieces:
        named = [p for p in piece.stack if name in (name_of_function(p), short_name(p).removesuffix(".forward"))]
        place = last_of_yours(piece.stack) or (named or piece.stack)[-1]
        if named and named[-1].is_yours:
            place = named[-1]
        times[place.location] += piece.time_ns  # type: ignore[assignment]
    return max(times, key=times.__getitem__)


def _kind(pieces: list[StackTime]) -> PartKind:
    times: Counter[PartKind] = Counter()
    for piece in pieces:
        times[_kind_at(piece.stack[-1])] += piece.time_ns  # type: ignore[assignment]
    return max(times, key=times.__getitem__)


def _kind_at(innermost: Place) -> PartKind:
    """A call with no frame below it is native. Builtins, as in `max(a, b)`, are part of writing Python."""
    if not innermost.is_yours:
        return PartKind.NATIVE if innermost.is_call else PartKind.LIBRARY
    is_native = "." in innermost.text if innermost.is_call else " @ " in innermost.text
    return PartKind.NATIVE if is_native else PartKind.YOURS
