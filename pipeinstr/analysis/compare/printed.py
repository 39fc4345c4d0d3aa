"""Whether two sides print the same. Lines are known by their hashes, so none of the program's text is held or shown."""

from __future__ import annotations

import hashlib
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import IO, NamedTuple

MAX_LINES = 20_000  # all that follow count as one more line
_PIECE_BYTES = 65_536


class OutputDifference(NamedTuple):
    """Of the lines that are the same in all launches of their side. If both counts are 0, their order differs."""

    only_in_base: int
    only_in_new: int
    first_line: int  # its number in the first launch: of the new side if the base has no line of its own


def line_hashes(output: IO[bytes]) -> Sequence[int]:
    hashes, line, is_open = array("Q"), hashlib.blake2b(digest_size=8), False
    while piece := output.readline(_PIECE_BYTES) if len(hashes) < MAX_LINES else output.read(_PIECE_BYTES):
        is_open = len(hashes) == MAX_LINES or not piece.endswith(b"\n")
        line.update(piece if is_open else piece[:-1])
        if not is_open:
            hashes.append(int.from_bytes(line.digest(), "big"))
            line = hashlib.blake2b(digest_size=8)
    if is_open:
        hashes.append(int.from_bytes(line.digest(), "big"))
    return hashes


def output_difference(base: Sequence[Sequence[int]], new: Sequence[Sequence[int]]) -> OutputDifference | None:
    """Each launch gives its `line_hashes`. Lines that vary within a side, such as times, are left out."""
    if min(len(base), len(new)) < 2:
        return None
    (fewest_before, most_before), (fewest_after, most_after) = _counts(base), _counts(new)
    removed, added = fewest_before - most_after, fewest_after - most_before
    # A rounded time may happen to be steady on one side, while the line in its place varies on the other.
    more_varying = (len(new[0]) - fewest_after.total()) - (len(base[0]) - fewest_before.total())
    if removed.total() > max(more_varying, 0) or added.total() > max(-more_varying, 0):
        launch, other, own = (base[0], new[0], removed) if removed else (new[0], base[0], added)
        places = [at for at, line in enumerate(launch) if line in own]
        first = next((at for at in places if at >= len(other) or other[at] != launch[at]), places[0])
        return OutputDifference(removed.total(), added.total(), first + 1)
    counts = fewest_before, fewest_after, most_after
    shared = {line for line, count in most_before.items() if all(other[line] == count for other in counts)}
    before, after = _steady_order(base, shared), _steady_order(new, shared)
    if before is None or after is None or before == after:
        return None
    places = [at for at, line in enumerate(base[0]) if line in shared]
    return OutputDifference(
        0, 0, 1 + next(at for at, old, now in zip(places, before, after, strict=True) if old != now)
    )


def _counts(side: Sequence[Sequence[int]]) -> tuple[Counter[int], Counter[int]]:
    """The fewest and the most times that a launch has each line."""
    fewest, most = Counter(side[0]), Counter(side[0])
    for launch in side[1:]:
        counts = Counter(launch)
        fewest &= counts
        most |= counts
    return fewest, most


def _steady_order(side: Sequence[Sequence[int]], lines: set[int]) -> list[int] | None:
    """None if the launches disagree on it, as when threads print."""
    orders = ([line for line in launch if line in lines] for launch in side)
    first = next(orders)
    return first if all(order == first for order in orders) else None
