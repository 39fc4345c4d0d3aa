"""What a sample holds. Nothing here refers to an object of the program's."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from opcode import opname
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol
from weakref import ref

# What a frame's instruction is doing.
CALLING, ITERATING = "call", "next"
_MAX_CODES = 20_000
CO_COROUTINE = 0x80


@dataclass(eq=False, slots=True)
class Frame:
    """One instruction of one function. There may be several objects for the same one, so compare their fields."""

    file: str
    function: str  # its qualified name, where this Python has those
    first_line: int
    line: int
    end_line: int
    column: int | None  # in bytes. Python 3.10 has no columns
    end_column: int | None
    order: int  # the lowest offset that has the same source position, since a `while` test is compiled twice
    action: str  # CALLING, ITERATING or ""
    is_coroutine: bool
    memo: Any = None  # for whoever reads the samples


@dataclass(eq=False, slots=True)
class Stack:
    """A sampler gives the same object again for the same stack, so that what is worked out of it can be kept."""

    frames: tuple[Frame, ...]  # outermost first
    memo: Any = None


class Sample(NamedTuple):
    time_ns: int  # of time.perf_counter_ns
    weight_ns: int  # the time up to then that it stands for: one interval, or many for a thread that has long been idle
    thread: int  # its native id
    stack: Stack
    waiting: bool | None  # whether the thread was blocked, and not merely without a core. None if that is unknown
    coroutine: int  # `coroutine_key` of the outermost coroutine on the stack, or 0


class Sampler(Protocol):
    method: str  # "native" or "thread"

    def drain(self) -> list[Sample]:
        """The samples since the last call, oldest first. It is called from one thread at a time."""

    def slow_down(self) -> None:
        """Look about every 5 ms from now on."""

    def stop(self) -> None:
        """Take no more. What was taken can still be drained."""


_keys_are_frames = False


def key_coroutines_by_frame(on: bool) -> None:
    """Each sampler says what it can see: the native one finds a coroutine itself, and the fallback only its frame."""
    global _keys_are_frames
    _keys_are_frames = on


def coroutine_key(coroutine: Any) -> int:
    """Identifies a coroutine that has not ended, as a sample does."""
    return id(getattr(coroutine, "cr_frame", None) or coroutine) if _keys_are_frames else id(coroutine)


def action_of(opcode: int) -> str:
    """What an unspecialised instruction does, for `Frame.action`."""
    name = opname[opcode]
    return CALLING if "CALL" in name and "INTRINSIC" not in name else ITERATING if name == "FOR_ITER" else ""


class CodeFrames:
    """The Frames of one code object, which are made as they are asked for."""

    __slots__ = ("code", "frames")

    def __init__(self, code: CodeType) -> None:
        self.code = ref(code)
        self.frames: dict[int, Frame] = {}  # by offset


_codes: dict[int, CodeFrames] = {}  # by id, since hashing a code object is slow


def frame_of(frame: FrameType) -> Frame:
    """Where a live frame is."""
    return frame_at(frame.f_code, frame.f_lasti)


def frame_at(code: CodeType, offset: int) -> Frame:
    known = _codes.get(id(code))
    if known is None or known.code() is not code:
        if len(_codes) >= _MAX_CODES:
            _codes.clear()
        known = _codes[id(code)] = CodeFrames(code)
    found = known.frames.get(offset)
    if found is None:
        found = known.frames[offset] = _decode_frame(code, max(offset, 0))
    return found


def _decode_frame(code: CodeType, offset: int) -> Frame:
    """The twin of `locate` in `_sampler_code.h`."""
    line = end_line = column = end_column = None
    order, instructions, first = offset, code.co_code, code.co_firstlineno
    if not hasattr(code, "co_positions"):
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    elif len(positions := list(islice(code.co_positions(), offset // 2 + 1))) > offset // 2:
        line, end_line, column, end_column = positions[-1]
        if column is not None:
            order = 2 * positions.index(positions[-1])
    while offset > 0 and opname[instructions[offset]] == "CACHE":
        offset -= 2
    name, lines = getattr(code, "co_qualname", code.co_name), (line or first, end_line or line or first)
    action, is_coroutine = action_of(instructions[offset]), bool(code.co_flags & CO_COROUTINE)
    return Frame(code.co_filename, name, first, *lines, column, end_column, order, action, is_coroutine)
