"""Reads from a method's bytecode what it refers to and where it loops. It needs no source, and runs nothing."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_INSPECTORS = ("getattr", "hasattr", "setattr", "isinstance", "type", "len", "id", "super")


class Reference(NamedTuple):
    """`self.a.b` has no `global_name` and the attributes `a`, `b`. `self(x)` has neither."""

    global_name: str | None
    attributes: tuple[str, ...]
    line: int


class Reading(NamedTuple):
    names: frozenset[str]  # of all globals and attributes
    references: tuple[Reference, ...]
    loops: tuple[range, ...]  # the lines of each


@lru_cache(maxsize=1024)
def read(code: CodeType, self_name: str | None) -> Reading:
    """Comprehensions and inner functions are read as part of `code`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    line_at = {at: line for start, end, line in code.co_lines() if line for at in range(start, end, 2)}
    names = set(code.co_names)
    references = list(_references(steps, line_at, self_name))
    loops = list(_loops(steps, line_at))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = read(constant, self_name)
            names |= inner.names
            references += inner.references
            loops += inner.loops
    return Reading(frozenset(names), tuple(references), tuple(loops))


def _references(steps: list[dis.Instruction], line_at: dict[int, int], self_name: str | None) -> Iterator[Reference]:
    for index, step in enumerate(steps):
        is_global = step.opname == "LOAD_GLOBAL"
        if is_global or (self_name is not None and _local_loaded(step) == self_name):
            chain = takewhile(lambda later: later.opname in _ATTRIBUTE_LOADS, steps[index + 1 :])
            attributes = tuple(later.argval for later in chain)
            if is_global or attributes or _may_be_called(steps, index):
                yield Reference(step.argval if is_global else None, attributes, line_at.get(step.offset, 0))


def _local_loaded(step: dis.Instruction) -> object:
    if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
        return None
    return step.argval[-1] if isinstance(step.argval, tuple) else step.argval  # Python 3.13 joins two steps in one


def _may_be_called(steps: list[dis.Instruction], index: int) -> bool:
    """Whether a bare `self` is more than assigned to, returned, inspected or captured by an inner function."""
    if steps[index + 1].opname in ("STORE_ATTR", "RETURN_VALUE", "BUILD_TUPLE", "LOAD_SUPER_ATTR"):
        return False
    return not (index and steps[index - 1].opname == "LOAD_GLOBAL" and steps[index - 1].argval in _INSPECTORS)


def _loops(steps: list[dis.Instruction], line_at: dict[int, int]) -> Iterator[range]:
    for index, step in enumerate(steps):
        jumps_back = "JUMP" in step.opname and isinstance(step.argval, int) and step.argval < step.offset
        # From Python 3.12 on, exception handlers come last, and jump back when they are done.
        if jumps_back and not any(earlier.opname == "POP_EXCEPT" for earlier in steps[max(index - 5, 0) : index]):
            lines = [line_at[at] for at in range(step.argval, step.offset + 1, 2) if at in line_at]
            if lines:
                yield range(min(lines), max(lines) + 1)
