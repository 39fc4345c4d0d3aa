"""Reads a saved listing for what a statement does in each pass: build the same thing, or add to its own result."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from pipeinstr.model.run import Run
from pipeinstr.model.stacks import Listing, Place

_COMPREHENSIONS = (ast.DictComp, ast.SetComp, ast.ListComp)
_COLLECTS = ("dict", "set", "frozenset", "sorted")
_PURE = re.compile(
    r"dict|set|frozenset|sorted|list|tuple|enumerate|zip|range|len|str|int|float|min|max|abs|round"
    r"|items|keys|values|lower|upper|strip|split|escape|compile|exp|log|sqrt|sin|cos"
)
# Any other function may give something new at each call, as `read_frame()` does.
_BUILDS_A_TABLE = re.compile(
    r"_*(build|make|create|load|read|get|init|compile|compute|generate|prepare)_\w*"
    r"(table|lookup|lut|index|vocab|vocabulary|map|mapping|dictionary|lexicon|labels|stop_?words|patterns?|regexe?s?"
    r"|anchors|priors|grid|kernel|filters|filter_?bank|palette|trie|matcher)"
)


def statement_at(run: Run, place: Place) -> str:
    """Without its strings. Nothing if the run has no listing of it."""
    found = _find(run, place)
    return "" if found is None else found[0].lines[found[1]].strip()


def table_built_at(run: Run, place: Place) -> str | None:
    """The name that it is given, if the statement builds a table from nothing that a pass changes."""
    found = _find(run, place)
    if found is None or found[0].left_out:
        return None
    listing, at = found
    statement = _parsed(listing.lines[at])
    if not isinstance(statement, ast.Assign) or not isinstance(statement.targets[0], ast.Name):
        return None
    if not _is_a_table(statement.value):
        return None
    others = [_parsed(listing.lines[row]) for row in _repeated_rows(listing, at, place) if row != at]
    if None in others:
        return None
    name = statement.targets[0].id
    changed = {variable for other in others if other is not None for variable in _may_change(other, name)}
    # A table that the pass goes on to change has to be built afresh.
    if name in changed or _read_by(statement.value) & {*changed, name, "self"}:
        return None
    return name


def joins_to_itself(run: Run, place: Place) -> bool:
    """As in `rows = np.vstack([rows, row])`, in a loop where nothing else makes `rows` shorter or starts it afresh."""
    found = _find(run, place)
    if found is None or found[0].left_out or not place.loops:
        return False
    listing, at = found
    statement = _parsed(listing.lines[at])
    if not isinstance(statement, ast.Assign):
        return False
    joined = ast.unparse(statement.targets[0])
    call = statement.value
    if isinstance(call, ast.IfExp):  # the first result has nothing to be joined to
        call = call.orelse if isinstance(call.orelse, ast.Call) else call.body
    if not isinstance(call, ast.Call) or not call.args:
        return False
    if joined not in map(ast.unparse, getattr(call.args[0], "elts", call.args[:1])):
        return False
    others = (listing.lines[row].strip() for row in _repeated_rows(listing, at, place) if row != at)
    return not any(line.startswith((f"{joined} =", f"{joined},", f"del {joined}")) for line in others)


def _find(run: Run, place: Place) -> tuple[Listing, int] | None:
    for shard in run.shards:
        for listing in shard.whole_run.listings if shard.whole_run else ():
            rows = [row for row, number in enumerate(listing.numbers) if 0 < number <= place.line]
            if listing.file == place.file and rows and place.line <= listing.last_line:
                return listing, rows[-1]
    return None


def _repeated_rows(listing: Listing, at: int, place: Place) -> range:
    """Those of the innermost loop around the statement, or else of its whole function."""
    loop_lines = {loop.line for loop in place.loops}
    heads = [row for row in range(at) if listing.numbers[row] in loop_lines]
    if not heads:
        return range(len(listing.lines))
    end = heads[-1] + 1
    while end < len(listing.lines) and _indent(listing.lines[end]) > _indent(listing.lines[heads[-1]]):
        end += 1
    return range(heads[-1], end)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parsed(line: str) -> ast.stmt | None:
    text = line.strip()
    if text.startswith(("else:", "try:", "finally:", "except", "@")):
        return ast.Pass()
    if text.startswith("elif "):
        text = text.removeprefix("el")
    if text.endswith(":"):
        text += " pass"
    try:
        return ast.parse(text).body[0]
    except (SyntaxError, IndexError, ValueError):  # it was cut short
        return None


def _is_a_table(value: ast.expr) -> bool:
    nodes = list(ast.walk(value))
    # A blanked string may have been an f-string, and `...` stands for arguments that were left out.
    if any(isinstance(node, ast.Constant) and node.value in ("", ...) for node in nodes):
        return False
    is_builder = isinstance(value, ast.Call) and bool(_BUILDS_A_TABLE.fullmatch(_called(value)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and not (is_builder and node is value)]
    if not all(_PURE.fullmatch(_called(call)) for call in calls):
        return False
    return is_builder or isinstance(value, _COMPREHENSIONS) or _called(value) in _COLLECTS


def _called(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return node.func.id if isinstance(node.func, ast.Name) else getattr(node.func, "attr", "")


def _read_by(value: ast.expr) -> set[str]:
    names = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
    return {name.id for name in names} - {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _may_change(statement: ast.stmt, table: str) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            yield _owner(node)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not _only_reads(node.func.attr):
            yield _owner(node.func)
    # A call whose result is not used is made for what it does to its arguments.
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        yield from (arg.id for arg in statement.value.args if isinstance(arg, ast.Name) and arg.id != table)


def _only_reads(method: str) -> bool:
    return method in ("get", "index", "match", "search", "findall", "sub") or bool(_PURE.fullmatch(method))


def _owner(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
