"""Lists the user's functions and loops that timed calls are made from, so that a saved run can show them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.model.stacks import CallSite, Listing, Place
from pipeinstr.source.places import Reader, source_of

_MAX_PLACES, _MAX_LINES_IN_ALL, _MAX_LINES, _MAX_WIDTH = 200, 600, 150, 160
_INDENT = "    "


def listings_of(sites: Iterable[CallSite], reader: Reader) -> list[Listing]:
    """For the busiest sites, as many as there is room for."""
    stacks = (site.stack for site in sorted(sites, key=lambda site: -site.calls))
    places = dict.fromkeys(place for stack in stacks for place in stack if place.is_yours and place.text)
    listings: list[Listing] = []
    room = _MAX_LINES_IN_ALL
    for place in list(places)[:_MAX_PLACES]:
        tree = reader.tree_of(place)
        listing = None if tree is None else _listing_around(place, tree)
        if listing is not None and listing not in listings and len(listing.lines) <= room:
            listings.append(listing)
            room -= len(listing.lines)
    return listings


@lru_cache(maxsize=2 * _MAX_PLACES)
def _listing_around(place: Place, tree: ast.AST) -> Listing | None:
    with ignoring(Exception):
        if (block := _block_around(tree, place)) is not None:
            rows = list(_rows(block, ""))
            # The part is chosen in steps, so that calls near each other in a long block share one listing.
            at = max(index for index, (number, _, _) in enumerate(rows) if 0 < number <= place.line)
            return _listing_of(place.file, block, at - at % _MAX_LINES)
    return None


def _block_around(tree: ast.AST, place: Place) -> Any:
    """The innermost function, or outside any function the outermost loop."""
    around: list[Any] = []
    inner: Any = tree
    while inner := next((n for n in _statements_in(inner) if n.lineno <= place.line <= n.end_lineno), None):
        around.append(inner)
    functions = [node for node in around if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    loops = [node for node in around if isinstance(node, ast.For | ast.AsyncFor | ast.While)]
    comprehensions = around[-1:] if place.loops or place.function != "<module>" else []
    return next(iter(functions[-1:] or loops or comprehensions), None)


def _statements_in(node: ast.AST) -> Iterator[Any]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements_in(child)


@lru_cache(maxsize=32)
def _listing_of(file: str, block: Any, start: int) -> Listing:
    rows = list(_rows(block, ""))
    kept, later = rows[start : start + _MAX_LINES], rows[start + _MAX_LINES :]
    last_line = next((number - 1 for number, _, _ in later if number), block.end_lineno)
    lines = [lead + _text_of(node) for _, lead, node in kept]
    return Listing(file, [number for number, _, _ in kept], lines, last_line, len(rows) - len(kept))


def _rows(node: Any, indent: str, prefix: str = "") -> Iterator[tuple[int, str, Any]]:
    """Each statement's line, what goes before its text, and the statement. `else` and `finally` have none."""
    yield getattr(node, "pattern", node).lineno, indent + prefix, node
    for child in (*getattr(node, "body", ()), *getattr(node, "cases", ())):
        if not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)):  # a docstring
            yield from _rows(child, indent + _INDENT)
    for handler in getattr(node, "handlers", ()):
        yield from _rows(handler, indent)
    for word, name in (("else:", "orelse"), ("finally:", "finalbody")):
        children: list[Any] = getattr(node, name, [])
        if isinstance(node, ast.If) and len(children) == 1 and isinstance(children[0], ast.If):
            yield from _rows(children[0], indent, "el")
        elif children:
            yield 0, indent + word, None
            yield from (row for child in children for row in _rows(child, indent + _INDENT))


def _text_of(node: Any) -> str:
    return "" if node is None else source_of(node, _MAX_WIDTH) + ":" * (hasattr(node, "body") or hasattr(node, "cases"))
