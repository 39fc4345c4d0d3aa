"""Follows a call's result through a loop's or a function's body, to see whether it reaches that call's next input."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

LOOPS = (ast.For, ast.While, ast.AsyncFor)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_STORING_METHODS = ("append", "extend", "insert", "update", "add", "copy_")
# These change their object even where their result is used, as in `reward = env.step(action)`.
_ADVANCES = re.compile(r"(step|update|advance|push|play|move|act|tick|observe|execute|send|make_move)(_\w+)?")
_ONLY_SHOWS = re.compile(r"print|set_description|set_postfix\w*|debug|info|warning|log")
_ALL_OF_SELF = "self"


class _Module(NamedTuple):
    imported: set[str]
    functions: dict[str, list[ast.AST]]  # methods too, by their own names


def feeds_back(tree: ast.AST, body: ast.AST, line: int) -> bool:
    """Whether the result of the call at `line` finds its way into its arguments when `body` next runs."""
    flow = _Flow(_module_of(tree), line)
    statements = getattr(body, "body", [])
    derived = flow.through(statements, set())
    flow.is_next_pass = True
    flow.through(statements, derived - _renewed_in(body))
    return flow.has_fed_back


def called_name(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else method_of(call)


def method_of(node: ast.AST | None) -> str:
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


class _Flow:
    """`derived` is always the variables that depend on the call's result."""

    def __init__(self, module: _Module, line: int) -> None:
        self._module, self._line = module, line
        self.is_next_pass = self.has_fed_back = False

    def through(self, statements: Iterable[ast.stmt], derived: set[str], is_chosen: bool = False) -> set[str]:
        """`is_chosen` says that the result decides whether these statements run."""
        for statement in statements:
            if not isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
                derived = self._after(statement, derived, is_chosen)
        return derived

    def _after(self, statement: ast.stmt, derived: set[str], is_chosen: bool) -> set[str]:
        head = list(_head_of(statement))
        holds_the_call = any(_holds(part, self._line) for part in head)
        if holds_the_call and self.is_next_pass:
            self.has_fed_back |= any(self._takes(call, derived) for call in _calls_in(head))
        depends = holds_the_call or any(self._reads(part, derived) for part in head)
        if depends or is_chosen:
            derived = derived | set(self._changed_by(statement, head, has_data=depends))
        elif isinstance(statement, ast.Assign):
            derived = derived - {name for target in statement.targets for name in _replaced(target)}
        elif isinstance(statement, ast.For):
            derived = derived - set(_replaced(statement.target))
        is_chosen |= depends and isinstance(statement, ast.If | ast.While | ast.Match)
        if isinstance(statement, ast.If):
            return self.through(statement.body, derived, is_chosen) | self.through(statement.orelse, derived, is_chosen)
        if isinstance(statement, ast.With | ast.AsyncWith):
            return self.through(statement.body, derived, is_chosen)
        if hasattr(statement, "handlers"):
            derived = self.through(statement.body, derived, is_chosen)  # type: ignore[attr-defined]
        for block in _optional_blocks(statement):
            derived = derived | self.through(block, derived, is_chosen)
        return derived

    def _takes(self, call: ast.Call, derived: set[str]) -> bool:
        """A function that is given nothing works on its object, or on globals."""
        given: list[ast.AST] = [*call.args, *call.keywords]
        return any(self._reads(value, derived) for value in given or [call])

    def _reads(self, node: ast.AST, derived: set[str]) -> bool:
        names = set(_names_in(node))
        for call in _calls_in([node]):
            if isinstance(call.func, ast.Name):
                for function in self._module.functions.get(call.func.id, ()):
                    names |= _read_from_outside(function)
        if names & derived:
            return True
        is_on_self = [any(name.partition(".")[0] == "self" for name in group) for group in (names, derived)]
        return all(is_on_self) and _ALL_OF_SELF in names | derived

    def _changed_by(self, statement: ast.stmt, head: list[ast.AST], has_data: bool) -> Iterator[str]:
        """The variables that it assigns or stores into, and the objects that its calls may change."""
        targets = [*getattr(statement, "targets", ()), *([statement.target] if hasattr(statement, "target") else ())]
        targets += [node.target for part in head for node in ast.walk(part) if isinstance(node, ast.NamedExpr)]
        for target in targets:
            yield from _stored_into(target)
        unused = statement.value if isinstance(statement, ast.Expr) else None
        for call in _calls_in(head):
            if not _ONLY_SHOWS.fullmatch(called_name(call)):
                changed = self._changed_by_call(call, is_for_its_effect=call is unused, has_data=has_data)
                yield from set(changed) - self._module.imported

    def _changed_by_call(self, call: ast.Call, is_for_its_effect: bool, has_data: bool) -> Iterator[str]:
        name, owner = called_name(call), getattr(call.func, "value", None)
        is_own = owner is None or (isinstance(owner, ast.Name) and owner.id == "self")
        if is_own and name in self._module.functions:
            for function in self._module.functions[name]:
                yield from _changed_outside(function, call)
        elif owner is None:
            if is_for_its_effect and has_data:
                yield from (argument.id for argument in call.args if isinstance(argument, ast.Name))
        elif is_for_its_effect or name in _STORING_METHODS or _ADVANCES.fullmatch(name):
            yield from _stored_into(owner)


@lru_cache(maxsize=32)
def _module_of(tree: ast.AST) -> _Module:
    module = _Module(set(), {})
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            module.imported.update((alias.asname or alias.name).partition(".")[0] for alias in node.names)
        elif isinstance(node, FUNCTIONS):
            module.functions.setdefault(node.name, []).append(node)
    return module


def _renewed_in(body: ast.AST) -> set[str]:
    """The variables that start afresh each time: a loop's targets, or a function's locals."""
    if isinstance(body, LOOPS):
        return set() if isinstance(body, ast.While) else set(_names_in(body.target))
    nodes = list(ast.walk(body))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return assigned - {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}


def _parameters_of(function: ast.AST) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]  # type: ignore[attr-defined]


@lru_cache(maxsize=256)
def _read_from_outside(function: ast.AST) -> frozenset[str]:
    return frozenset(_names_in(function)) - _renewed_in(function) - set(_parameters_of(function))


def _changed_outside(function: ast.AST, call: ast.Call) -> Iterator[str]:
    """What a call of it changes for its caller: globals, attributes of `self`, and what it is given."""
    parameters = [name for name in _parameters_of(function) if name != "self"]
    given = dict(zip(parameters, call.args, strict=False)) | {keyword.arg: keyword.value for keyword in call.keywords}
    changed: set[str] = set()
    for node in ast.walk(function):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            changed.update(_stored_into(node))
        elif method_of(node) in _STORING_METHODS or _ADVANCES.fullmatch(method_of(node)):
            changed.update(_stored_into(node.func.value))  # type: ignore[attr-defined]
    for name in changed - _renewed_in(function):
        if name in given:
            yield from _stored_into(given[name])
        elif name not in parameters:
            yield name


def _head_of(statement: ast.stmt) -> Iterator[ast.AST]:
    """The expressions that it evaluates itself, without its blocks and its plain targets."""
    for name, value in ast.iter_fields(statement):
        if name in ("targets", "annotation") or (name == "target" and not isinstance(statement, ast.AugAssign)):
            continue
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, ast.withitem):
                yield part.context_expr
            elif isinstance(part, ast.expr):
                yield part


def _optional_blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    if isinstance(statement, LOOPS):
        yield statement.body
    for clause in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield clause.body
    yield getattr(statement, "orelse", [])
    yield getattr(statement, "finalbody", [])


def _holds(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0))


def _calls_in(nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    return (inner for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Call))


def _replaced(target: ast.AST) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from _replaced(element)


def _stored_into(target: ast.AST) -> Iterator[str]:
    """Without the variables in its subscripts."""
    match target:
        case ast.Attribute(value=ast.Name(id="self")):
            yield f"self.{target.attr}"
        case ast.Name():
            yield target.id
        case ast.Attribute() | ast.Subscript() | ast.Starred():
            yield from _stored_into(target.value)
        case ast.Tuple() | ast.List():
            for element in target.elts:
                yield from _stored_into(element)


def _names_in(node: ast.AST) -> Iterator[str]:
    """Each attribute of `self` is a variable of its own. A method that is given nothing may read any of them."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self")), args=[], keywords=[]):
            yield _ALL_OF_SELF
        case ast.Attribute(value=ast.Name(id="self")):
            yield f"self.{node.attr}"
        case ast.Name():
            yield node.id
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_in(child)
