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
from pipeinstr.model.labels import LOADING
from pipeinstr.model.run import MEASURED, Shard
from pipeinstr.probes import source
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Probe, Recorder
from pipeinstr.unpatched import time

_LOOPS = (ast.For, ast.While, ast.AsyncFor)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class ProgramEvidence(Probe):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._starts, self._stops = _time_collections()
        self.after_discard()

    def after_new_path(self, path: Path) -> None:
        if path.depth == 1 and path.form != LOADING:
            frames = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe()))
            with ignoring(Exception):
                if _passes_are_independent((file, line) for file, line in frames if source.is_yours(file)):
                    self._recorder.observe(INDEPENDENT_PASSES)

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


def _passes_are_independent(lines: Iterable[tuple[str, int]]) -> bool:
    """`lines` are where the user's frames are, innermost first. The first that is in a loop decides."""
    for file, line in lines:
        tree = source._parsed(file)
        if tree is None:
            return False
        around = [node for node in ast.walk(tree) if getattr(node, "lineno", line + 1) <= line <= node.end_lineno]  # type: ignore[attr-defined]
        start = max(
            (at for at, node in enumerate(around) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)),
            default=0,
        )
        loops = [node for node in around[start:] if isinstance(node, _LOOPS + _COMPREHENSIONS)]
        if loops:
            loop = loops[-1]
            # A `while` runs until something happens, so its next input is seldom at hand.
            return isinstance(loop, _COMPREHENSIONS) or (
                isinstance(loop, ast.For) and not _waits_or_feeds_back(loop, line)
            )
    return True


def _waits_or_feeds_back(loop: ast.For, line: int) -> bool:
    """Whether a pass reads a camera, or the call's result finds its way into the next pass's arguments."""
    steps = sorted(
        (node for node in ast.walk(loop) if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr)),
        key=lambda node: node.lineno,
    )
    if any(
        isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Tuple) and _method_of(s.value) == "read"
        for s in steps
    ):
        return True
    at = next((at for at, step in enumerate(steps) if step.lineno <= line <= (step.end_lineno or 0)), None)
    if at is None:
        return False
    derived = set(_changed_by(steps[at]))
    for step in [*steps[at + 1 :], loop, *steps[:at]]:
        if step is loop:
            derived -= set(_names_in(loop.target))
        elif step.value is not None and not derived.isdisjoint(_names_in(step.value)):  # type: ignore[union-attr]
            derived |= set(_changed_by(step))
        elif isinstance(step, ast.Assign):
            derived -= {target.id for target in step.targets if isinstance(target, ast.Name)}
    calls = (node for node in ast.walk(steps[at]) if isinstance(node, ast.Call))
    return any(name in derived for call in calls for value in (*call.args, *call.keywords) for name in _names_in(value))


def _changed_by(step: ast.stmt) -> Iterator[str]:
    """The variables that it assigns, or stores into, as `tokens.append(token)` does."""
    targets = [*getattr(step, "targets", ()), *([step.target] if hasattr(step, "target") else ())]
    if isinstance(step, ast.Expr) and _method_of(step.value) in (
        "append",
        "extend",
        "insert",
        "update",
        "add",
        "copy_",
    ):
        targets.append(step.value.func.value)  # type: ignore[attr-defined]
    for target in targets:
        while isinstance(target, ast.Subscript):
            target = target.value
        yield from _names_in(target)


def _method_of(node: ast.AST | None) -> str:
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def _names_in(node: ast.AST) -> Iterator[str]:
    return (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
