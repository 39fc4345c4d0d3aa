"""Reads from the source whether the passes of a loop are independent, so that they could be batched."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from itertools import groupby

from pipeinstr.source.feedback import FUNCTIONS, LOOPS, called_name, feeds_back, method_of
from pipeinstr.source.places import COMPREHENSIONS

_FITTING_METHODS = ("fit", "partial_fit")
_MAPS = re.compile(r"\w*(map|apply|filter)\w*|vectorize|transform|sorted")
_CACHE_ARGUMENTS = ("past_key_values", "cache", "kv_cache", "cache_position", "start_pos", "input_pos")


def passes_are_independent(lines: Iterable[tuple[ast.AST | None, int]]) -> bool | None:
    """False if each needs the one before, and None if the next input may not be at hand for another reason.

    `lines` are the module and the line of each of the user's frames, innermost first.
    They are read as far as the first that is in a loop.
    """
    frames, is_mapped = list(lines), False
    if _is_recursive(frames):
        return False
    for tree, line in frames:
        if tree is None:
            return None
        around = _nodes_around(tree, line)
        is_mapped |= any(isinstance(node, ast.Call) and _MAPS.fullmatch(called_name(node)) for node in around)
        if any(isinstance(node, ast.Call) and _is_given_a_cache(node) for node in around):
            return False
        start = max((at for at, node in enumerate(around) if isinstance(node, FUNCTIONS)), default=0)
        loop = next((node for node in reversed(around[start:]) if isinstance(node, LOOPS + COMPREHENSIONS)), None)
        if isinstance(loop, COMPREHENSIONS):
            return True
        if body := loop or next((node for node in around[start:] if isinstance(node, FUNCTIONS)), None):
            if feeds_back(tree, body, line) or _refits_the_model(body, around):
                return False
            # A `while` runs until something happens, so its next input is seldom at hand.
            if isinstance(loop, ast.While | ast.AsyncFor) or _reads_a_camera(body):
                return None
        if loop:
            return True
    return is_mapped or None  # a library that calls a function back may act on each result


def _nodes_around(tree: ast.AST, line: int) -> list[ast.AST]:
    """Outermost first."""
    around, nodes = [], [tree]
    for node in nodes:
        first, last = getattr(node, "lineno", None), getattr(node, "end_lineno", line)
        if first is not None and first <= line <= last:
            around.append(node)
        if first is None or first <= line <= last or getattr(node, "decorator_list", None):
            nodes += ast.iter_child_nodes(node)
    return around


def _is_given_a_cache(call: ast.Call) -> bool:
    """The model changes it in place, so no assignment shows that each step needs the one before."""
    return any(keyword.arg in _CACHE_ARGUMENTS for keyword in call.keywords)


def _reads_a_camera(body: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and method_of(node.value) == "read"
        for node in ast.walk(body)
    )


def _is_recursive(frames: list[tuple[ast.AST | None, int]]) -> bool:
    """As in a search of a tree, where each result decides what is looked at next."""
    functions = []
    for tree, line in frames:
        around = [] if tree is None else _nodes_around(tree, line)
        # A comprehension or a lambda has a frame of its own inside its function's, at the same line.
        functions += [(node, line) for node in around if isinstance(node, FUNCTIONS)][-1:]
    stack = [function for (function, _), _ in groupby(functions)]
    return any(_calls_itself(function) for function in set(stack)) or _comes_back(stack)


def _comes_back(stack: list[ast.FunctionDef | ast.AsyncFunctionDef]) -> bool:
    """Through other functions. A decorator's wrapper is on the stack once for each function that has it."""
    named = [function for function, _ in groupby(stack) if not (function.args.vararg or function.args.kwarg)]
    return len(set(named)) < len(named)


def _calls_itself(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    is_method = any(argument.arg == "self" for argument in function.args.args[:1])
    own_name = f"self.{function.name}" if is_method else function.name
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    return any(called_name(call) == function.name and ast.unparse(call.func) == own_name for call in calls)


def _refits_the_model(body: ast.AST, around: list[ast.AST]) -> bool:
    """Each pass then predicts with another model."""
    owners = {ast.unparse(node.func.value) for node in around if method_of(node)}  # type: ignore[attr-defined]
    fits = (node for node in ast.walk(body) if method_of(node) in _FITTING_METHODS)
    return any(ast.unparse(fit.func.value) in owners for fit in fits)  # type: ignore[attr-defined]
