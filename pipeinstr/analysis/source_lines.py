"""A loop's time by line of the user's source."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.model.stacks import Listing, Place


class Line(NamedTuple):
    number: int  # 0 for `else` and the like
    text: str
    time_ns: float  # with all that it calls
    is_sampled: bool


class SourceBlock(NamedTuple):
    file: str
    lines: list[Line]
    left_out: int


def source_blocks(pipeline: Pipeline) -> list[SourceBlock]:
    """The loop, then each function on the way from it to a timed call."""
    wholes = (shard.whole_run for shard, _ in pipeline.parts if shard.whole_run)
    listings = list({(one.file, *one.numbers): one for whole in wholes for one in whole.listings}.values())
    found = {place: _statement_at(place, listings) for place in {p for piece in pipeline.pieces for p in piece.stack}}
    times: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    sampled = set()
    for piece in pipeline.pieces:
        for statement in dict.fromkeys(filter(None, map(found.get, piece.stack))):
            times[statement[0]][statement[1]] += piece.time_ns
            sampled |= {statement} if piece.samples else set()
    blocks = []
    for index, by_row in times.items():
        listing = listings[index]
        rows = enumerate(zip(listing.numbers, listing.lines, strict=False))
        lines = [Line(number, text, by_row.get(at, 0), (index, at) in sampled) for at, (number, text) in rows]
        blocks.append(SourceBlock(listing.file, lines, listing.left_out))
    return blocks


def _statement_at(place: Place, listings: list[Listing]) -> tuple[int, int] | None:
    """The index of the innermost listing that holds `place`, and that of the statement in it."""
    holders = []
    for index, listing in enumerate(listings):
        if place.is_yours and listing.file == place.file and place.line <= listing.last_line:
            starts = sorted((number, at) for at, number in enumerate(listing.numbers) if number)
            if before := bisect_right(starts, (place.line, len(listing.numbers))):
                # Of `for x in xs: model(x)` on one line, the last statement is likelier to take the time.
                holders.append((starts[0][0], index, starts[before - 1][1]))
    return max(holders)[1:] if holders else None
