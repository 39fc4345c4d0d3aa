"""Which step a stack is in. It is named as the user would name it, past decorators, dispatchers and libraries."""

from __future__ import annotations

import re
from typing import NamedTuple

from pipeinstr.analysis.entries.pieces import last_name, short_name
from pipeinstr.model.stacks import IMPORT, Place, Stack

IN_LOADER = re.compile(r"torch[/\\]utils[/\\]data[/\\]")
_HANDS_OVER = re.compile(r"\b(submit|run_in_executor|to_thread|create_task)$")
_CALLS_BACK = re.compile(r"all|any|dict|frozenset|list|max|min|next|reduce|set|sorted|sum|tuple")  # and has no frame
_WRAPPER = re.compile(r".*<locals>\._*(\w*wrap\w*|inner\w*|decorate\w*|new_func\w*)")


class StepCall(NamedTuple):
    """The line that a step is run from, and the user's function that it comes to."""

    depth: int
    function_depth: int | None
    is_direct: bool  # the line calls that function itself, or through its decorators


def step_call(stack: Stack, depth: int) -> StepCall:
    """For the step that the frame at `depth` is running."""
    while (inner := _inline_frame_below(stack, depth)) is not None:
        depth = inner
    named = [at for at in range(depth + 1, len(stack)) if stack[at].is_yours and not is_anonymous(stack[at])]
    if not named or _is_protocol(stack[named[0]]) or any(IN_LOADER.search(p.file) for p in stack[depth : named[0]]):
        return StepCall(depth, None, True)
    function = next((at for at in named if not passes_work_on(stack, at)), named[-1])
    is_direct = stack[depth].is_call and all(place.is_yours for place in stack[depth:function])
    is_direct = is_direct and not any(place.loops for place in stack[depth + 1 : function])
    return StepCall(depth, function, is_direct)


def passes_work_on(stack: Stack, depth: int) -> bool:
    """Whether the frame only runs a function that it was given: as a decorator, a list of steps or a pool does."""
    place, below = stack[depth], stack[depth + 1 :]
    if _HANDS_OVER.search(place.text):
        return any(inner.is_yours for inner in below)
    if not (place.is_call and below and below[0].is_yours):
        return False
    called = last_name(place.text)
    names_it = any(last_name(inner.function) == called for inner in below)
    if last_name(place.function) == "__call__" and place.text.startswith("self."):
        is_inherited = below[0].function.rpartition(".")[0] != place.function.rpartition(".")[0]
        return is_inherited and last_name(below[0].function) != "__call__"
    is_generic = "<locals>" in place.function or bool(place.loops)
    is_only_read = _is_protocol(below[0]) or below[0].function.endswith("<genexpr>")  # by a native function
    return is_generic and _calls_variable(place) and not names_it and not is_only_read


def is_anonymous(place: Place) -> bool:
    return last_name(place.function).startswith("<")


def is_wrapper(place: Place) -> bool:
    """A decorator's own name says nothing."""
    return bool(_WRAPPER.fullmatch(place.function))


def name_of_function(place: Place) -> str:
    return short_name(place).removesuffix(".__call__")


def name_of_line(stack: Stack) -> str:
    """For the first place: what it calls, or else its source."""
    place = stack[0]
    if place.text:
        return place.text
    callee = stack[1] if len(stack) > 1 else None
    if callee is None or callee.function == IMPORT or short_name(callee).startswith("<"):
        return name_by_number(place)
    return short_name(callee)


def with_its_class(name: str, stack: Stack) -> str:
    """The source of `TSNE(2).fit(x)` names only `.fit`."""
    if not name.startswith("."):
        return name
    return next((short_name(place) for place in stack[1:] if place.function.endswith(name)), name)


def name_by_number(place: Place) -> str:
    return f"{place.function} line {place.line}"


def _inline_frame_below(stack: Stack, depth: int) -> int | None:
    """A comprehension, a lambda or a generator has a frame, but its steps are those of the code that runs it."""
    below = next((at for at in range(depth + 1, len(stack)) if stack[at].is_yours), None)
    if below is None or any(IN_LOADER.search(place.file) for place in stack[depth:below]):
        return None
    place, inner = stack[depth], stack[below]
    if inner.function.endswith("comp>"):
        return None if place.is_call else below
    if inner.function.endswith("<genexpr>"):
        return below if inner.is_call and not place.is_call else None
    if inner.function.endswith("<lambda>"):  # one that a builtin calls, as a key for sorting, is part of that call
        return (
            below
            if inner.is_call
            and (below > depth + 1 or not place.is_call or bool(place.loops and _calls_variable(place)))
            else None
        )
    runs_your_step = any(deeper.is_yours and not is_anonymous(deeper) for deeper in stack[below + 1 : below + 2])
    is_pulled = inner.is_generator and not _is_protocol(inner) and below == depth + 1
    return below if is_pulled and runs_your_step else None


def _calls_variable(place: Place) -> bool:
    called = place.text.removeprefix("await ")
    return called.isidentifier() and not _CALLS_BACK.fullmatch(called)


def _is_protocol(place: Place) -> bool:
    """Such as `__getitem__` or `__init__`, for which the line that brings it about says more."""
    name = last_name(place.function)
    return name.startswith("__") and name.endswith("__") and name != "__call__"
