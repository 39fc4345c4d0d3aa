"""Which of two stacks comes first in a pass. The user's frames decide, so it does not matter what lies between them."""

from __future__ import annotations

from typing import NamedTuple

from pipeinstr.analysis.entries.pieces import StackTime, your_places
from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING
from pipeinstr.model.stacks import HEAD, Stack


class Parting(NamedTuple):
    """Where two stacks part. Both begin in the same frame."""

    shared: int  # how many frames they have in common
    is_earlier: bool | None  # None if they are at the same place in the last of those


def parting(ours: Stack, theirs: Stack) -> Parting:
    for depth, (our, their) in enumerate(zip(ours, theirs, strict=False)):
        if our.code != their.code:
            return Parting(depth, None)
        if our.order != their.order:
            # Without columns, a `while` test has a second place, which is at the loop's end.
            heads = {loop[:2] for loop in our.loops if loop.part == HEAD}
            is_head = any(loop[:2] in heads and loop.part != HEAD for loop in their.loops)
            return Parting(depth + 1, is_head or our.order < their.order)
    return Parting(min(len(ours), len(theirs)), None)


def your_parting(ours: Stack, theirs: Stack) -> Parting:
    """Counted in the user's frames alone."""
    return parting(your_places(ours), your_places(theirs))


def compare_positions(one: Stack, other: Stack) -> int:
    """For sorting. It is 0 where one line runs both."""
    is_earlier = your_parting(one, other).is_earlier
    if is_earlier is None:
        return 0
    return -1 if is_earlier else 1


def stage_beside(piece: StackTime, model_call: Stack) -> str | None:
    """Where one line runs both, as `chain.invoke(x)` does, it goes by when it ran, or else by the library's code."""
    shared, is_earlier = your_parting(piece.stack, model_call)
    if is_earlier is None and piece.side is not None:
        return piece.side
    # The library's code does not say when it calls which function of the user's.
    if is_earlier is None and not 0 < shared < len(your_places(piece.stack)):
        is_earlier = parting(piece.stack, model_call).is_earlier
    if is_earlier is None:
        return None
    return PREPROCESSING if is_earlier else POSTPROCESSING


def compared_with_model(piece: StackTime, model_rank: int | None) -> StackTime:
    """The first pass shows the order of the steps that are too long for the sampler to miss."""
    if piece.rank is None or model_rank is None:
        return piece
    return piece._replace(is_seen_first=piece.rank <= model_rank)
