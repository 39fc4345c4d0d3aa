"""Reads how the user wrote a call, so that a change can be given in their own names. Literal inputs are left out."""

from __future__ import annotations

import ast
import copy
import os
from dataclasses import dataclass, field, replace

from pipeinstr.model.frames import Frame
from pipeinstr.source.files import SourceFiles
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.keeper import ESTIMATOR, SESSION, KeptCall

CALL_MARK = "THE_CALL"
_SETTINGS = (
    "return_tensors",
    "padding",
    "truncation",
    "padding_side",
    "dtype",
    "device",
    "dim",
    "axis",
    "aggregation_strategy",
)
_CHANGE_A_MODEL = ("fit", "partial_fit", "update", "set_params", "load_state_dict", "load_model")
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True)
class CallText:
    function: str
    args: tuple[str, ...] = ()  # `**name` is among them
    keywords: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        plain = [arg for arg in self.args if not arg.startswith("**")]
        spread = [arg for arg in self.args if arg.startswith("**")]
        keywords = [f"{name}={value}" for name, value in self.keywords.items()]
        return f"{self.function}({', '.join(plain + spread + keywords)})"

    def with_first(self, argument: str) -> CallText:
        return replace(self, args=(argument, *self.args[1:]))

    def with_keywords(self, **keywords: str) -> CallText:
        return replace(self, keywords=self.keywords | keywords)


@dataclass(frozen=True)
class Tokenizing:
    """The tokenizer's call that feeds the model's."""

    call: CallText
    lines: tuple[str, ...]  # from there to the model's call, with CALL_MARK in the place of `call`
    is_inline: bool = False  # the user wrote it inside the model's call


@dataclass(frozen=True)
class Loop:
    """`for target in iterable`."""

    target: str
    iterable: str
    assigned: set[str]  # the names that its body sets or changes

    def gives(self, expression: str) -> bool:
        """Whether the header alone is enough to work the expression out for every pass."""
        return "..." not in expression + self.iterable and not _names_in(ast.parse(expression)) & self.assigned


@dataclass(frozen=True)
class CallSource:
    place: str  # as in "predict.py:15"
    model: str
    call: CallText
    statement: str = f"outputs = {CALL_MARK}"
    tokenizing: Tokenizing | None = None
    loop: Loop | None = None  # the innermost around it
    loop_changes_model: bool = False
    is_read: bool = False  # or else the names are made up


def read_call(kept: KeptCall, sample: Inputs, began_ns: int) -> CallSource:
    """A file that was edited after `began_ns` is not read."""
    place = f"{os.path.basename(kept.caller.file)}:{kept.caller.line}"
    tree = SourceFiles({}, began_ns).tree_of(kept.caller.file) if kept.is_direct else None
    path = [] if tree is None else _path_to_call(tree, kept.caller, kept.method)
    if not path:
        return _made_up(place, kept, sample)
    call = path[-1]
    assert isinstance(call, ast.Call)
    model = call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == kept.method else call.func
    statement = next(node for node in reversed(path) if isinstance(node, ast.stmt))
    call_text = _call_text(call, has_names_first=kept.kind == SESSION)
    source = CallSource(place, _text(model), call_text, loop=_loop_around(path), is_read=True)
    source = replace(source, loop_changes_model=_loop_changes(model, path))
    # In a comprehension or a lambda, the call is not made once by its statement.
    below = path[path.index(statement) :]
    is_nested = any(isinstance(node, ast.Lambda) or hasattr(node, "generators") for node in below)
    if isinstance(statement, _SIMPLE) and not is_nested and "..." not in (marked := _text(statement, mark=call)):
        source = replace(source, statement=marked)
    return _with_tokenizing(source, path, call)


def _made_up(place: str, kept: KeptCall, sample: Inputs) -> CallSource:
    model = "session" if kept.kind == SESSION else "model"
    function = model if kept.method == "__call__" else f"{model}.{kept.method}"
    names = [name if name.isidentifier() else f"input_{name}" for name in sample.named()][: len(sample.args)]
    if names and kept.kind == ESTIMATOR:
        names[0] = "rows"
    return CallSource(place, model, CallText(function, tuple(names), {name: name for name in sample.kwargs}))


def _path_to_call(tree: ast.AST, caller: Frame, method: str) -> list[ast.AST]:
    """The nodes from the module down to the call. Nothing if it cannot be told which call that is."""
    found = []
    paths: list[list[ast.AST]] = [[tree]]
    for path in paths:
        node = path[-1]
        if isinstance(node, ast.Call) and _is_the_call(node, caller, method):
            found.append(path)
        for child in ast.iter_child_nodes(node):
            if getattr(child, "lineno", 0) <= caller.line <= getattr(child, "end_lineno", caller.line):
                paths.append([*path, child])
    return found[0] if len(found) == 1 else []


def _is_the_call(call: ast.Call, caller: Frame, method: str) -> bool:
    if method != "__call__" and getattr(call.func, "attr", None) != method:
        return False  # as in `list(map(model.predict, rows))`
    if getattr(call.func, "id", None) in ("list", "map", "next", "tuple", "sorted"):
        return False
    return caller.end_column is None or (call.end_lineno, call.end_col_offset) == (caller.end_line, caller.end_column)


def _loop_changes(model: ast.expr, path: list[ast.AST]) -> bool:
    """Whether the innermost loop takes another model for each pass, or alters the one that it has."""
    scope = next(node for node in reversed(path) if isinstance(node, _SCOPES))
    for node in reversed(path[path.index(scope) :]):
        if isinstance(node, ast.For | ast.While) or hasattr(node, "generators"):
            written = ast.unparse(model)
            for inner in ast.walk(node):
                is_stored = isinstance(getattr(inner, "ctx", None), ast.Store)
                if is_stored and (getattr(inner, "id", None) in _names_in(model) or ast.unparse(inner) == written):
                    return True
                is_change = isinstance(inner, ast.Attribute) and inner.attr in _CHANGE_A_MODEL
                if is_change and ast.unparse(inner).rpartition(".")[0] == written:
                    return True
            break
    return False


def _loop_around(path: list[ast.AST]) -> Loop | None:
    """None if the call is under a condition there, since not every pass then has an input."""
    for node in reversed(path):
        if isinstance(node, ast.For):
            inside = [inner for statement in node.body for inner in ast.walk(statement)]
            if any(isinstance(inner, ast.Continue | ast.Break) for inner in inside):
                return None
            stores = [inner for inner in inside if isinstance(getattr(inner, "ctx", None), ast.Store)]
            # A method that is called for its effect, as in `window.append(row)`.
            calls = [inner.value for inner in inside if isinstance(inner, ast.Expr)]
            changed = [one.func for one in calls if isinstance(one, ast.Call) and isinstance(one.func, ast.Attribute)]
            return Loop(ast.unparse(node.target), _text(node.iter), _names_in(*stores, *changed))
        if generators := getattr(node, "generators", None):
            if len(generators) > 1 or generators[0].ifs:
                return None
            return Loop(ast.unparse(generators[0].target), _text(generators[0].iter), set())
        if isinstance(node, (*_SCOPES, ast.If, ast.IfExp, ast.While)):
            break
    return None


def _with_tokenizing(source: CallSource, path: list[ast.AST], call: ast.Call) -> CallSource:
    if (inline := _tokenizer_call_in(call)) is not None:
        outer = _call_text(call, mark=inline)
        args = tuple(arg.replace(CALL_MARK, "tokens") for arg in outer.args)
        keywords = {name: value.replace(CALL_MARK, "tokens") for name, value in outer.keywords.items()}
        tokenizing = Tokenizing(_call_text(inline), (f"tokens = {CALL_MARK}",), is_inline=True)
        return replace(source, call=CallText(outer.function, args, keywords), tokenizing=tokenizing)

    # Follow the call's arguments back through the assignments before it.
    scope = next(node for node in reversed(path) if isinstance(node, _SCOPES))
    earlier = [node for node in ast.walk(scope) if isinstance(node, ast.Assign) and node.lineno < call.lineno]
    loop = next((node for node in reversed(path[path.index(scope) :]) if isinstance(node, ast.For | ast.While)), scope)
    wanted = _names_in(*call.args, *call.keywords)
    lines: list[str] = []
    for assignment in sorted(earlier, key=lambda node: -node.lineno):
        if assignment.lineno < getattr(loop, "lineno", 0) or not wanted & _names_in(*assignment.targets):
            continue
        tokenizer = _tokenizer_call_in(assignment.value)
        lines.insert(0, _text(assignment, mark=tokenizer))
        if tokenizer is not None:
            return replace(source, tokenizing=Tokenizing(_call_text(tokenizer), tuple(lines)))
        wanted |= _names_in(assignment.value)
    return source


def _tokenizer_call_in(node: ast.AST) -> ast.Call | None:
    for inner in ast.walk(node):
        if isinstance(inner, ast.Call) and inner.args and any(one.arg == "return_tensors" for one in inner.keywords):
            return inner
    return None


def _names_in(*nodes: ast.AST) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _call_text(call: ast.Call, mark: ast.AST | None = None, has_names_first: bool = False) -> CallText:
    """`has_names_first` says that the first argument names the outputs, and so is no input."""
    args = [_text(arg, mark) for arg in call.args]
    if has_names_first and args:
        args[0] = ast.unparse(call.args[0])
    keywords = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            args.append(f"**{_text(keyword.value, mark)}")
        else:
            keywords[keyword.arg] = _text(keyword, mark).partition("=")[2]
    return CallText(_text(call.func), tuple(args), keywords)


def _text(node: ast.AST, mark: ast.AST | None = None) -> str:
    """Its source, with CALL_MARK for `mark` and `...` for each literal that could be an input."""
    replacements = {} if mark is None else {id(mark): ast.Name(CALL_MARK)}
    top = copy.deepcopy(node, replacements)
    return ast.unparse(_WithoutLiterals(top).visit(top))


class _WithoutLiterals(ast.NodeTransformer):
    def __init__(self, top: ast.AST) -> None:
        self._top = top

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(...) if isinstance(node.value, str | bytes) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return ast.Constant(...)

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.AST:
        for element in node.elts:
            value = element.operand if isinstance(element, ast.UnaryOp) else element
            if isinstance(value, ast.Constant):
                return ast.Constant(...)
        return self.generic_visit(node)

    visit_Tuple = visit_List

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        """The keys name the inputs."""
        node.values = [ast.Constant(...) if isinstance(one, ast.Constant) else self.visit(one) for one in node.values]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        node.value = self.visit(node.value)
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        """A number is a setting in the model's or the tokenizer's own call. Further in, it may be a feature."""
        if node.arg in _SETTINGS:
            return node
        if isinstance(node.value, ast.Constant) and type(node.value.value) in (int, float) and node is not self._top:
            return ast.keyword(node.arg, ast.Constant(...))
        return self.generic_visit(node)
