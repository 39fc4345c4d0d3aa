"""Turns live frames into Frames, which refer to no object of the program's."""

from __future__ import annotations

from itertools import islice, pairwise
from opcode import opname
from operator import indexOf
from types import CodeType, FrameType
from typing import Any
from weakref import ref

from pipeinstr.model.frames import CALLING, ITERATING, Frame

CO_COROUTINE = 0x80
_MAX_CODES = 20_000
_codes: dict[
    int, tuple[ref[CodeType], dict[tuple[int, bool], Frame]]
] = {}  # by id, since hashing a code object is slow


def frame_of(frame: FrameType) -> Frame:
    return frame_at(frame.f_code, frame.f_lasti)


def frame_at(code: CodeType, offset: int, is_marked: bool = False) -> Frame:
    known = _codes.get(id(code))
    if known is None or known[0]() is not code:
        if len(_codes) >= _MAX_CODES:
            _codes.clear()
        known = _codes[id(code)] = ref(code), {}
    frames = known[1]
    if (offset, is_marked) not in frames:
        frames[offset, is_marked] = _decode_frame(code, max(offset, 0))._replace(is_marked=is_marked)
    return frames[offset, is_marked]


def _decode_frame(code: CodeType, offset: int) -> Frame:
    """The twin of `locate` in `_sampler_code.h`."""
    line = end_line = column = end_column = None
    order = offset
    instructions = code.co_code
    first = code.co_firstlineno
    if not hasattr(code, "co_positions"):
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        if opname[instructions[offset]] == "YIELD_FROM":
            order -= 2  # on Python 3.10, an `await` stands at the instruction before for as long as it waits
    elif position := next(islice(code.co_positions(), offset // 2, None), None):
        line, end_line, column, end_column = position
        if column is not None:
            order = _order_of(code, offset)
    while offset > 0 and opname[instructions[offset]] == "CACHE":
        offset -= 2
    name = getattr(code, "co_qualname", code.co_name)
    line = line or first
    action = _action_of(opname[instructions[offset]])
    is_coroutine = bool(code.co_flags & CO_COROUTINE)
    return Frame(code.co_filename, name, first, line, end_line or line, column, end_column, order, action, is_coroutine)


def _order_of(code: Any, offset: int) -> int:
    """Where the run of instructions with this source position begins.

    A `while` test is compiled twice, so it is the first such run that follows the same position as this one does.
    The position alone would not do: in `model(**tokenize(x))`, a run with the outer call's comes before the inner call.
    """
    positions = [None, *islice(code.co_positions(), offset // 2 + 1)]
    start = len(positions) - 1
    while positions[start - 1] == positions[-1]:
        start -= 1
    return 2 * indexOf(pairwise(positions), (positions[start - 1], positions[-1]))


def _action_of(instruction: str) -> str:
    if "CALL" in instruction and "INTRINSIC" not in instruction:
        return CALLING
    return ITERATING if instruction == "FOR_ITER" else ""
