"""Reads from the source whether the passes of a loop are independent, so that they could be batched."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from pipeinstr.source.places import COMPREHENSIONS

_LOOPS = (ast.For, ast.While, ast.AsyncFor)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_Step = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr
_STORING_METHODS = ("append", "extend", "insert", "update", "add", "copy_")
_MAPS = re.compile(r"\w*(map|apply|filter)\w*|vectorize|transform|sorted")
_CACHE_ARGUMENTS = ("past_key_values", "cache", "kv_cache", "cache_position", "start_pos", "input_pos")


def passes_are_independent(lines: Iterable[tuple[ast.AST | None, int]]) -> bool | None:
    """False if each needs the one before, and None if the next input may not be at hand for another reason.

    `lines` are the module and the line of each of the user's frames, innermost first.
    They are read as far as the first that is in a loop.
    """
    is_mapped = False
    for tree, line in lines:
        if tree is None:
            return None
        around = _nodes_around(tree, line)
        is_mapped |= any(isinstance(node, ast.Call) and _MAPS.fullmatch(_called_name(node)) for node in around)
        if any(isinstance(node, ast.Call) and _is_given_a_cache(node) for node in around):
            return False
        start = max((at for at, node in enumerate(around) if isinstance(node, _FUNCTIONS)), default=0)
        loop = next((node for node in reversed(around[start:]) if isinstance(node, _LOOPS + COMPREHENSIONS)), None)
        if isinstance(loop, COMPREHENSIONS):
            return True
        if body := loop or next((node for node in around[start:] if isinstance(node, _FUNCTIONS)), None):
            if _feeds_back(body, line):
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
        isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and _method_of(node.value) == "read"
        for node in ast.walk(body)
    )


def _renewed_in(body: ast.AST) -> set[str]:
    """The variables that start afresh each time: a loop's targets, or a function's locals."""
    if isinstance(body, _LOOPS):
        return set() if isinstance(body, ast.While) else set(_names_in(body.target))
    nodes = list(ast.walk(body))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return assigned - {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}


def _feeds_back(body: ast.AST, line: int) -> bool:
    """Whether the call's result finds its way into its arguments when a loop's or a function's body next runs."""
    steps = sorted((node for node in ast.walk(body) if isinstance(node, _Step)), key=lambda node: node.lineno)
    at = next((at for at, step in enumerate(steps) if step.lineno <= line <= (step.end_lineno or 0)), None)
    if at is None:
        return False
    derived = _after(steps[at + 1 :], set(_changed_by(steps[at])))
    derived = _after(steps[:at], derived - _renewed_in(body))
    calls = (node for node in ast.walk(steps[at]) if isinstance(node, ast.Call))
    return any(_reads(value, derived) for call in calls for value in (*call.args, *call.keywords))


def _after(steps: Iterable[_Step], derived: set[str]) -> set[str]:
    """The variables that depend on `derived` once these steps have run."""
    for step in steps:
        if step.value is not None and _reads(step.value, derived):
            derived = derived | set(_changed_by(step))
        elif isinstance(step, ast.Assign):
            derived = derived - {target.id for target in step.targets if isinstance(target, ast.Name)}
    return derived


def _reads(node: ast.AST, variables: set[str]) -> bool:
    names = set(_names_in(node))
    return bool(names & variables) or ("self" in names and any(name.startswith("self.") for name in variables))


def _changed_by(step: _Step) -> Iterator[str]:
    """The variables that it assigns, or stores into, as `tokens.append(token)` does."""
    targets = [*getattr(step, "targets", ()), *([step.target] if hasattr(step, "target") else ())]
    if isinstance(step, ast.Expr) and _method_of(step.value) in _STORING_METHODS:
        targets.append(step.value.func.value)  # type: ignore[attr-defined]
    for target in targets:
        while isinstance(target, ast.Subscript):
            target = target.value
        yield from _names_in(target)


def _called_name(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else _method_of(call)


def _method_of(node: ast.AST | None) -> str:
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def _names_in(node: ast.AST) -> Iterator[str]:
    """Each attribute of `self` is a variable of its own. A method that is given nothing may read any of them."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self")), args=[], keywords=[]):
            yield "self"
        case ast.Attribute(value=ast.Name(id="self")):
            yield f"self.{node.attr}"
        case ast.Name():
            yield node.id
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_in(child)
