"""Reads the user's source, to say what a frame is calling and which loops it is in.

Loops come from the syntax tree. Backward jumps would not do: from Python 3.12 on, `with` and `try` have them too.
"""

from __future__ import annotations

import ast
import copy
from bisect import bisect_right
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from pipeinstr.common.interrupts import ignoring
from pipeinstr.imports import source_files
from pipeinstr.model.frames import CALLING, Frame, Frames, Origins
from pipeinstr.model.stacks import BODY, FIRST_EVALUATION, HEAD, LoopPart, Place
from pipeinstr.source.files import SourceFiles

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_MODEL_METHODS = ("forward", "predict", "infer", "generate", "transcribe")
_MAX_TEXT = 60
_LONG_BODY = 16


class ReadPlace(NamedTuple):
    place: Place
    blocks: tuple[str, ...] = ()  # the location of each `with` that it is inside, outermost first


class Reader:
    """Reads each frame of one process once. The files in `unread` are the user's, but their source is left alone."""

    def __init__(self, origins: Origins, files: SourceFiles, unread: Container[str] = ()) -> None:
        self._origins, self._files, self._unread = origins, files, unread
        self._readings: dict[Frame, ReadPlace] = {}
        self._shown_as: dict[str, str] = {}
        self._children: dict[ast.AST, list[Any]] = {}

    def read(self, frame: Frame) -> ReadPlace:
        reading = self._readings.get(frame)
        if reading is None:
            reading = self._readings[frame] = self._read(frame)
        return reading

    def tree_of(self, place: Place) -> ast.AST | None:
        file = next((file for file, shown in self._shown_as.items() if shown == place.file), place.file)
        return self._files.tree_of(file)

    def _read(self, frame: Frame) -> ReadPlace:
        place = Place(frame.file, frame.function, frame.first_line, frame.line, frame.order)
        if not frame.file or not self._origins.is_yours(frame.file):
            if frame.column is None and frame.function.startswith(
                _MODEL_METHODS
            ):  # its class names a layer or a target
                place = place._replace(function=_qualified_name(frame, self._nodes_around(frame)))
            return ReadPlace(place._replace(is_call=frame.action == CALLING))
        if frame.file not in self._shown_as:
            self._shown_as[frame.file] = source_files.cell_name(frame.file)
        place = place._replace(file=self._shown_as[frame.file], is_yours=True)
        nodes = self._nodes_around(frame)
        if not nodes:
            return ReadPlace(place)
        if frame.column is None:
            place = place._replace(function=_qualified_name(frame, nodes))
        return _read_source(frame, place, nodes)

    def _nodes_around(self, frame: Frame) -> list[Any]:
        """From the module inward. None without the source."""
        tree = None if frame.file in self._unread else self._files.tree_of(frame.file)
        nodes: list[Any] = [] if tree is None else [tree]
        while nodes and (inner := self._child_holding(nodes[-1], frame)) is not None:
            nodes.append(inner)
        return nodes

    def _child_holding(self, node: ast.AST, frame: Frame) -> Any:
        if node not in self._children:
            self._children[node] = list(_located(node))
        children = self._children[node]
        if len(children) > _LONG_BODY and isinstance(node, (ast.Module, ast.For, ast.While)):  # these are in order
            first = bisect_right(children, frame.line - 1, key=lambda child: child.end_lineno)
            children = children[first : bisect_right(children, frame.line, key=lambda child: child.lineno)]
        return next((child for child in children if _holds(child, frame)), None)


def outermost_loop(frames: Frames, origins: Origins, began_ns: int) -> tuple[str, int, int] | None:
    """For a stack of this very process. A call that makes a loop's iterable is not in that loop."""
    reader = Reader(origins, SourceFiles(source_files.digests, began_ns))
    for frame in frames:
        for line, column, part in reader.read(frame).place.loops:
            if part != FIRST_EVALUATION:
                return frame.file, line, column
    return None


def _qualified_name(frame: Frame, nodes: list[Any]) -> str:
    """Python 3.10 keeps only a function's own name."""
    scopes = [node for node in nodes if isinstance(node, _FUNCTIONS) and not isinstance(node, ast.Lambda)]
    if not scopes or scopes[-1].name != frame.function:
        return frame.function
    outer = (node.name if isinstance(node, ast.ClassDef) else f"{node.name}.<locals>" for node in scopes[:-1])
    return ".".join([*outer, frame.function])


def _read_source(frame: Frame, place: Place, nodes: list[Any]) -> ReadPlace:
    """`nodes` hold the frame's position, from the module inward."""
    start = max((at + 1 for at, node in enumerate(nodes[:-1]) if isinstance(node, _FUNCTIONS)), default=1)
    place = place._replace(is_generator=_yields(nodes[start - 1]))
    nodes = nodes[start:]
    loops, branches, blocks, holds = [], [], [], []
    for node, inner in zip(nodes, [*nodes[1:], None], strict=False):
        if (part := _part_of_loop(node, inner, inner is nodes[-1], frame)) is not None:
            loops.append(LoopPart(node.lineno, node.col_offset, part))
        elif isinstance(node, ast.If) and inner is not None and inner is not node.test:
            branches.append((node.lineno, int(inner in node.orelse)))
        elif isinstance(node, ast.With | ast.AsyncWith) and inner in node.body:
            blocks += [f"{frame.file}:{item.context_expr.lineno}" for item in node.items]
            holds += [
                source_of(item.context_expr) for item in node.items if not isinstance(item.context_expr, ast.Call)
            ]
    if frame.column is None and frame.function == "<lambda>":  # those were around its definition
        loops, branches, blocks, holds = [], [], [], []
    if frame.column is None and frame.function.endswith(("comp>", "genexpr>")):
        loops.append(LoopPart(frame.first_line, 1 << 20, BODY))
    call = _call_at(nodes, frame)
    statement = next((node for node in reversed(nodes) if isinstance(node, ast.stmt)), nodes[0] if nodes else None)
    # In `model(x / 255)`, the division is no part of the model.
    arguments = [inner for node, inner in pairwise(nodes) if isinstance(node, ast.Call) and inner is not node.func]
    statement = next((node for node in reversed(arguments) if not isinstance(node, ast.JoinedStr)), statement)
    text = source_of(statement) if call is None else _name_of(call.func)
    if call is not None and isinstance(nodes[-1], ast.Await):
        text = f"await {text}"
    is_mapping = call is not None and any(_name_of(c.func) in ("map", "filter") for c in _calls_in(call.args))
    place = place._replace(text=text, is_call=call is not None, repeats=is_mapping, holds=tuple(holds))
    return ReadPlace(place._replace(loops=tuple(loops), branches=tuple(branches)), tuple(blocks))


@lru_cache(maxsize=256)
def _yields(function: ast.AST) -> bool:
    pending = list(ast.iter_child_nodes(function)) if isinstance(function, _FUNCTIONS) else []
    for node in pending:
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, _FUNCTIONS):
            pending += ast.iter_child_nodes(node)
    return False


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
        if len(source_of(function, 2 * _MAX_TEXT)) > _MAX_TEXT:  # the end of a long name says most
            return function.attr[:_MAX_TEXT]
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
                call.args = [ast.Constant(...)] if call.args or call.keywords else []
                call.keywords = []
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


ast.unparse(ast.Pass())  # from Python 3.14 its first call imports a module, which must not be a user's


class _BlankStrings(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        is_literal = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
        if is_literal or type(node).__name__ in ("JoinedStr", "TemplateStr"):
            return ast.Constant("")
        return self.generic_visit(node)
