"""An entry point's samples as rules read them: each with its row, and without what happened only once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeinstr.analysis.entries.pieces import StackTime, last_of_yours
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.first_pass import one_off_ns
from pipeinstr.model.stacks import IMPORT, Place
from pipeinstr.model.tree import Node, walk


class RowSample(NamedTuple):
    """The samples of one stack in one row."""

    node: Node
    root: Node  # the outermost operation that the row is in, or else the row
    row_location: str  # as in the tables
    piece: StackTime
    # The file and the function of each frame below the user's last, as in "/lib/ssl.py:wrap", one to a line.
    library_frames: str

    @property
    def your_place(self) -> Place | None:
        return last_of_yours(self.piece.stack)

    @property
    def location(self) -> str:
        place = self.your_place
        return self.row_location if place is None else place.location

    @property
    def called(self) -> str:
        """What the user's last line calls, as in "np.append", or nothing."""
        place = self.your_place
        return place.text if place is not None and place.is_call else ""


def steady_samples(pipeline: Pipeline) -> list[RowSample]:
    """Imports are left out, and so is what only the first pass does."""
    one_off, found = one_off_ns(pipeline), []
    for path in walk(pipeline.steps if pipeline.is_loop else pipeline.roots):
        node = path[-1]
        row = pipeline.sampled.get(node)
        pieces = pipeline.inside.get(node, []) if row is None else row.pieces
        if any(piece.is_first for piece in pieces):
            pieces = list(_without_first_pass(pieces, pipeline.iters))
        elif node in one_off:
            pieces = _less(pieces, one_off[node])
        location = pipeline.location_of(path)
        for piece in pieces:
            if piece.stack and piece.stack[-1].function != IMPORT and not piece.is_ours:
                found.append(RowSample(node, path[0], location, piece, library_frames(piece)))
    return found


def library_frames(piece: StackTime) -> str:
    lines: list[str] = []
    for place in piece.stack:
        if place.is_yours:
            lines.clear()
        else:
            lines.append(f"{place.file}:{place.function}".replace("\\", "/"))
    return "\n".join(lines)


def time_in(samples: Iterable[RowSample]) -> float:
    return sum(sample.piece.time_ns for sample in samples)


def count_of(samples: Iterable[RowSample]) -> int:
    return sum(sample.piece.samples for sample in samples)


def by_location(samples: Iterable[RowSample]) -> list[list[RowSample]]:
    """Those at each line of the user's, the largest first."""
    groups: dict[str, list[RowSample]] = {}
    for sample in samples:
        groups.setdefault(sample.location, []).append(sample)
    return sorted(groups.values(), key=time_in, reverse=True)


def _without_first_pass(pieces: list[StackTime], passes: int) -> Iterator[StackTime]:
    """The first pieces reach into the second pass. A stack counts there for as much as in two later passes."""
    later_ns: dict[object, float] = {}
    for piece in pieces:
        if not piece.is_first:
            later_ns[piece.stack] = later_ns.get(piece.stack, 0) + piece.time_ns
            yield piece
    room_ns = {stack: 2 * time_ns / max(passes - 2, 1) for stack, time_ns in later_ns.items()}
    for piece in pieces:
        if piece.is_first and (time_ns := min(piece.time_ns, room_ns.get(piece.stack, 0))):
            room_ns[piece.stack] -= time_ns
            yield piece._replace(time_ns=time_ns)


def _less(pieces: list[StackTime], one_off: float) -> list[StackTime]:
    """Which stacks the first call had is not known. Imports are among them, and the rest give up equal parts."""
    importing = sum(piece.time_ns for piece in pieces if piece.stack and piece.stack[-1].function == IMPORT)
    rest = sum(piece.time_ns for piece in pieces) - importing
    kept = 1 - min(max(one_off - importing, 0) / (rest or 1), 1)
    return [piece._replace(time_ns=piece.time_ns * kept) for piece in pieces]
