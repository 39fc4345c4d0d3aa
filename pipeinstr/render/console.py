"""Blocks as text for a terminal 120 columns wide."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pipeinstr.common.private_imports import privately
from pipeinstr.common.stderr import printable
from pipeinstr.render.table import (
    Code,
    ColumnKind,
    Conclusion,
    GroupHeading,
    Lines,
    Notes,
    ReportBlock,
    Table,
)

if TYPE_CHECKING:
    from prettytable import PrettyTable

WIDTH = 120
_MAX_ROWS = 60
_MAX_INDENT = 40


def to_text(blocks: Iterable[ReportBlock | Lines]) -> str:
    with privately:  # prettytable imports more as it works
        return "\n\n".join(map(_block_text, blocks))


def _block_text(block: ReportBlock | Lines) -> str:
    if isinstance(block, Lines):
        return "\n".join(_wrapped(sentence, "  ") for sentence in block.sentences)
    if isinstance(block, Table):
        return _table_text(block)
    if isinstance(block, GroupHeading):
        return _wrapped(f"== {block.text} ==")
    if isinstance(block, Notes):
        return "\n".join(["Notes", *(_wrapped(f"- {sentence}", "  ") for sentence in block.sentences)])
    if isinstance(block, Code):
        return "\n".join(
            [_wrapped(block.introduction, "  "), *(f"    {printable(line)}" for line in block.text.split("\n"))]
        )
    if isinstance(block, Conclusion):
        return _wrapped(block.text)
    return _wrapped(block)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=len(text) > 400
    )


def _table_text(table: Table) -> str:
    from prettytable import PrettyTable  # here, so that a run can be loaded and saved where it is missing

    rows, left_out = table.readable_rows(_MAX_ROWS)
    kinds = list(table.columns.values())
    grid = PrettyTable([printable(name) for name in table.columns])
    grid.add_rows([list(map(_cell, row)) for row in rows])
    for name, kind in zip(grid.field_names, kinds, strict=True):
        grid.align[name] = "l" if kind.is_text else "r"
    _fit(grid, kinds)
    title = f"{table.title}  ({table.caption})" if table.caption else table.title
    lines = [_wrapped(title), grid.get_string()]
    if left_out:
        lines.append(f"{left_out:,} more rows are not shown. They are all in the CSV and JSON output.")
    return "\n".join(lines)


def _cell(text: str) -> str:
    """A deep call's indent is capped, to leave room for its name."""
    return re.sub(rf"^ {{{_MAX_INDENT},}}", " " * _MAX_INDENT, printable(text))


def _fit(grid: PrettyTable, kinds: list[ColumnKind]) -> None:
    """Wrap the widest text columns until the table fits. Numbers are never wrapped."""
    border = grid.get_string().partition("\n")[0]  # such as +-----+---+, with a dash of padding on each side of a cell
    widths = {}
    for name, kind, dashes in zip(grid.field_names, kinds, border.split("+")[1:-1], strict=False):
        if kind.is_text:
            widths[name] = len(dashes) - 2
    if not widths:
        return
    for _ in range(len(border) - WIDTH):
        widest = max(widths, key=lambda name: widths[name])
        widths[widest] = max(widths[widest] - 1, len(widest))
        grid.max_width[widest] = widths[widest]
