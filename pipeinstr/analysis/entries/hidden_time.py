"""Takes out of sampled time the part that was hidden behind a device's work."""

from __future__ import annotations

from functools import cmp_to_key

from pipeinstr.analysis.entries.order import compare_positions
from pipeinstr.analysis.entries.pieces import StackTime
from pipeinstr.model.stacks import Stack

_LEAST_NS = 1e-3  # is left of each piece, so that the parts of a row that is all hidden still have their shares


def without_hidden(pieces: list[StackTime], hidden_ns: int, call: Stack) -> list[StackTime]:
    """The device is behind from the end of `call` until it catches up, so the code that runs next is hidden first."""

    def in_turn(one: int, other: int) -> int:
        first, second = pieces[one], pieces[other]
        by_pass = _turn_of(first, call) - _turn_of(second, call)
        return by_pass or compare_positions(first.stack, second.stack)

    left_ns, shown = float(hidden_ns), pieces[:]
    for at in sorted(range(len(pieces)), key=cmp_to_key(in_turn)):
        piece = pieces[at]
        taken_ns = max(min(left_ns, piece.time_ns - _LEAST_NS), 0)
        shown[at] = piece._replace(time_ns=piece.time_ns - taken_ns, hidden_ns=piece.hidden_ns + taken_ns)
        left_ns -= taken_ns
    return shown


def _turn_of(piece: StackTime, call: Stack) -> int:
    """0 in the rest of the call's pass, 1 in the next pass, and 2 if it has no place."""
    if not piece.stack:
        return 2
    position = compare_positions(piece.stack, call)
    return int(position < 0 or (position == 0 and piece.follows is False))
