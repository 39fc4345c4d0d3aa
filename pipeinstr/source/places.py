"""Reads the user's source, to say what a frame is calling and which loops it is in.

Loops come from the syntax tree. Backward jumps would not do: from Python 3.12 on, `with` and `try` have them too.
"""

from __future__ import annotations

import ast
import copy
import linecache
import os
import re
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from pipeinstr.interrupts import ignoring
from pipeinstr.model.stacks import BODY, FIRST_EVALUATION, HEAD, LoopPart, Place
from pipeinstr.sampling.frames import CALLING, Frame

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, os.path.join(sys.prefix, "bin") + os.sep, _OURS)
_GENERATED = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]torchinductor_|^<(frozen|eval_with_key|attrs|@)")
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_MAX_TEXT = 60
_PARSED_AS = "pipeinstr-source"
_NO_WARNINGS = ("ignore", None, Warning, re.compile(_PARSED_AS), 0)
_cell_files: dict[str, str] = {}  # by the name that each is shown as


class Reading(NamedTuple):
    place: Place
    blocks: tuple[str, ...] = ()  # the location of each `with` that it is inside, outermost first


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


@lru_cache(maxsize=4096)
def is_yours(file: str) -> bool:
    if file == "<string>":  # also what dataclasses and the like make
        return sys.argv[:1] == ["-c"]
    return not file.startswith(_LIBRARIES) and not _GENERATED.search(file)


def read(frame: Frame) -> Reading:
    reading: Reading | None = frame.memo
    if reading is None:
        file = _shown_as(frame.file) if is_yours(frame.file) else frame.file
        place = Place(file, frame.function, frame.first_line, frame.line, frame.order, is_yours(frame.file))
        tree = parsed(frame.file) if place.is_yours else None
        reading = frame.memo = Reading(place) if tree is None else _read_source(frame, place, tree)
    return reading


def forget_cell_names() -> None:
    _shown_as.cache_clear()


@lru_cache(maxsize=4096)
def _shown_as(file: str) -> str:
    """`In[3]` for a notebook cell, whose file is named by a hash. A cell that is run again has the same file."""
    with ignoring(Exception):
        shell = sys.modules["IPython.core.interactiveshell"].InteractiveShell  # `get_ipython` would import it
        if shell.initialized():
            name = str(shell.instance().compile.format_code_name(file)[1])
            _cell_files[name] = file
            return name
    return file


def tree_of(place: Place) -> ast.AST | None:
    return parsed(_cell_files.get(place.file, place.file))


@lru_cache(maxsize=32)
def parsed(file: str) -> ast.AST | None:
    # Python has warned of this source once already. Not catch_warnings, which would hide other threads' warnings.
    filters: Any = warnings.filters
    filters.insert(0, _NO_WARNINGS)
    try:
        with ignoring(Exception):
            text = "".join(linecache.getlines(file))
            flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return compile(text, _PARSED_AS, "exec", flags, dont_inherit=True) if text else None
    finally:
        with ignoring(ValueError):
            filters.remove(_NO_WARNINGS)
    return None


def _read_source(frame: Frame, place: Place, tree: ast.AST) -> Reading:
    nodes: list[Any] = [tree]
    while (inner := next((n for n in _located(nodes[-1]) if _holds(n, frame)), None)) is not None:
        nodes.append(inner)
    start = max((at + 1 for at, node in enumerate(nodes[:-1]) if isinstance(node, _FUNCTIONS)), default=1)
    nodes = nodes[start:]
    loops, branches, blocks = [], [], []
    for node, inner in zip(nodes, [*nodes[1:], None], strict=False):
        if (part := _part_of_loop(node, inner, inner is nodes[-1], frame)) is not None:
            loops.append(LoopPart(node.lineno, node.col_offset, part))
        elif isinstance(node, ast.If) and inner is not None and inner is not node.test:
            branches.append((node.lineno, int(inner in node.orelse)))
        elif isinstance(node, ast.With | ast.AsyncWith) and inner in node.body:
            blocks += [f"{frame.file}:{item.context_expr.lineno}" for item in node.items]
    if frame.column is None and frame.function.endswith(("comp>", "genexpr>")):
        loops.append(LoopPart(frame.first_line, 1 << 20, BODY))
    call = _call_at(nodes, frame)
    statement = next((node for node in reversed(nodes) if isinstance(node, ast.stmt)), nodes[0] if nodes else None)
    # In `model(x / 255)`, the division is no part of the model.
    pairs = pairwise(nodes)
    statement = next((b for a, b in reversed(list(pairs)) if isinstance(a, ast.Call) and b is not a.func), statement)
    text = source_of(statement) if call is None else "await " * isinstance(nodes[-1], ast.Await) + _name_of(call.func)
    is_mapping = call is not None and any(_name_of(c.func) in ("map", "filter") for c in _calls_in(call.args))
    place = place._replace(text=text, is_call=call is not None, repeats=is_mapping)
    return Reading(place._replace(loops=tuple(loops), branches=tuple(branches)), tuple(blocks))


def _located(node: ast.AST) -> Iterator[Any]:
    """The children that have a position. A few kinds have none, and give their own children instead."""
    for child in ast.iter_child_nodes(node):
        yield from [child] if hasattr(child, "lineno") else _located(child)


def _holds(node: Any, frame: Frame) -> bool:
    if frame.column is None or frame.end_column is None:  # lines only, which tell statements apart and no more
        return isinstance(node, ast.stmt | ast.ExceptHandler) and node.lineno <= frame.line <= (node.end_lineno or 0)
    begins_inside = (node.lineno, node.col_offset) <= (frame.line, frame.column)
    return bool(begins_inside and (frame.end_line, frame.end_column) <= (node.end_lineno, node.end_col_offset))


def _part_of_loop(node: Any, inner: Any, inner_is_last: bool, frame: Frame) -> int | None:
    if not isinstance(node, (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)) or inner in getattr(
        node, "orelse", ()
    ):
        return None
    if isinstance(node, ast.While):
        return HEAD if inner is None or inner is node.test else BODY
    if inner is None:
        is_lines_only = frame.column is None
        return FIRST_EVALUATION if is_lines_only and frame.action == CALLING else HEAD
    if inner is not (node.generators[0] if isinstance(node, COMPREHENSIONS) else node).iter:
        return BODY
    # Newer Pythons give the step that asks for an item the position of the iterable.
    return HEAD if inner_is_last and frame.action != CALLING else FIRST_EVALUATION


def _call_at(nodes: list[Any], frame: Frame) -> ast.Call | None:
    last = nodes[-1] if nodes else None
    if isinstance(last, ast.Await):
        return last.value if isinstance(last.value, ast.Call) else None
    if frame.action != CALLING or last is None:
        return None
    if frame.column is not None:
        return last if isinstance(last, ast.Call) else None
    calls = [call for call in _calls_in(_without_body(last)) if call.lineno == frame.line]
    return calls[0] if len(calls) == 1 else None


def _calls_in(nodes: Any) -> Iterator[ast.Call]:
    roots = nodes if isinstance(nodes, list) else [nodes]
    return (node for root in roots for node in ast.walk(root) if isinstance(node, ast.Call))


def _name_of(function: ast.expr) -> str:
    """`cv2.imread`. Of a longer chain, such as `Image.open(path).convert`, only the last method is being called."""
    if isinstance(function, ast.Attribute):
        owner = function.value
        while isinstance(owner, ast.Attribute):
            owner = owner.value
        if not isinstance(owner, ast.Name):
            return f".{function.attr}"
    return source_of(function)


def _without_body(node: Any) -> Any:
    head = copy.copy(node)
    for name in ("body", "orelse", "handlers", "finalbody", "cases", "decorator_list"):
        if isinstance(getattr(head, name, None), list):
            setattr(head, name, [])
    return head


def source_of(node: Any, limit: int = _MAX_TEXT) -> str:
    """Its first line. Strings are blanked, since they may hold secrets, and comments are not in the tree."""
    text = ""
    with ignoring(Exception):
        blanked = _BlankStrings().visit(_copy_of(_without_body(node)))
        text = _first_line(blanked)
        if len(text) > limit:
            for call in list(_calls_in(blanked)):
                call.args, call.keywords = [ast.Constant(...)] * bool(call.args or call.keywords), []
            text = _first_line(blanked)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _copy_of(part: Any) -> Any:
    """Not deepcopy. All trees share nodes such as `Load`, and IPython's tracebacks hang a whole other tree on those."""
    if isinstance(part, ast.AST):
        fields = {name: _copy_of(value) for name, value in ast.iter_fields(part)}
        return ast.copy_location(type(part)(**fields), part)
    return list(map(_copy_of, part)) if isinstance(part, list) else part


def _first_line(node: ast.AST) -> str:
    return ast.unparse(node).strip().partition("\n")[0].removesuffix(":")


class _BlankStrings(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        is_literal = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
        if is_literal or type(node).__name__ in ("JoinedStr", "TemplateStr"):
            return ast.Constant("")
        return self.generic_visit(node)
