"""Looks at the program around its outermost calls: its garbage collections, and whether a loop could be batched."""

from __future__ import annotations

import ast
import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import accumulate
from operator import methodcaller
from traceback import walk_stack

from pipeinstr.interrupts import ignoring
from pipeinstr.model.evidence import GC_NS, INDEPENDENT_PASSES, Evidence
from pipeinstr.model.labels import LOADING, REQUEST
from pipeinstr.model.run import MEASURED, Shard
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Probe, Recorder
from pipeinstr.source import places as source
from pipeinstr.source.places import COMPREHENSIONS
from pipeinstr.unpatched import time

_LOOPS = (ast.For, ast.While, ast.AsyncFor)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_Step = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr
_STORING_METHODS = ("append", "extend", "insert", "update", "add", "copy_")
_CACHE_ARGUMENTS = ("past_key_values", "cache", "kv_cache", "cache_position", "start_pos", "input_pos")


class ProgramEvidence(Probe):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._starts, self._stops = _time_collections()
        self.after_discard()

    def after_new_path(self, path: Path) -> None:
        if path.depth == 1 and path.form not in (LOADING, REQUEST):
            frames = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe()))
            with ignoring(Exception):
                are_so = _passes_are_independent((file, line) for file, line in frames if source.is_yours(file))
                if are_so is not None:  # an amount denies it
                    self._recorder.observe(INDEPENDENT_PASSES, amount=int(not are_so))

    def after_call(self, span: Span, now: int) -> int:
        """Imports collect much garbage, so only what comes between the first call of a path and its last counts."""
        if span.root is None and span.path.tree.phase == MEASURED:
            collected = self._stops[0] - self._starts[0]
            if collected >= 0:  # or else a collection is under way
                self._collected.setdefault(span.path, [collected, collected])[1] = collected
        return now

    def describe(self, shard: Shard) -> None:
        for path, (first, last) in list(self._collected.items()):
            if last > first and self._recorder.has_real_clock:
                shard.evidence.append(Evidence(GC_NS, path.op.name, amount=last - first))

    def after_discard(self) -> None:
        self._collected: dict[Path, list[int]] = {}

    after_fork = after_discard


@cache
def _time_collections() -> tuple[deque[int], deque[int]]:
    """The sums of the times at which collections began and ended. record/variable.py says why no Python code runs."""
    starts, stops = deque([0], maxlen=1), deque([0], maxlen=1)

    class Phases:
        add_start = map(starts.append, accumulate(iter(time.perf_counter_ns, None))).__next__
        add_stop = map(stops.append, accumulate(iter(time.perf_counter_ns, None))).__next__
        start, stop = property(methodcaller("add_start")), property(methodcaller("add_stop"))

    gc.callbacks.append(partial(getattr, Phases()))
    return starts, stops


def _passes_are_independent(lines: Iterable[tuple[str, int]]) -> bool | None:
    """False if each needs the one before, and None if the next input may not be at hand for another reason.

    `lines` are where the user's frames are, innermost first. They are read as far as the first that is in a loop.
    """
    for file, line in lines:
        tree = source.parsed(file)
        if tree is None:
            return None
        around = [node for node in ast.walk(tree) if getattr(node, "lineno", line + 1) <= line <= node.end_lineno]  # type: ignore[attr-defined]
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
    return True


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
