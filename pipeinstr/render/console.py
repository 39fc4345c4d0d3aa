"""Blocks as text for a terminal 120 columns wide."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable

from prettytable import PrettyTable

from pipeinstr.render.table import Block, Heading, Kind, Notes, Table
from pipeinstr.stderr import printable

WIDTH = 120
_MAX_ROWS = 60
_MAX_CELL = 300
_MAX_INDENT = 40
_TEXT_KINDS = (Kind.TEXT, Kind.LOCATION)


def to_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block_text, blocks))


def short_location(location: str) -> str:
    """Relative to the installed packages or the working directory, else its last few parts."""
    installed = re.search(r"[/\\](?:site|dist)-packages[/\\](.*)", location)
    if installed:
        return installed[1]
    try:
        here = os.getcwd().rstrip(os.sep) + os.sep
    except OSError:
        here = None
    if here and location.startswith(here):
        return location.removeprefix(here)
    parts = location.split(os.sep)
    return location if len(parts) <= 4 else os.sep.join(["...", *parts[-3:]])


def _block_text(block: Block) -> str:
    if isinstance(block, Table):
        return _table_text(block)
    if isinstance(block, Heading):
        return _wrapped(f"== {block.text} ==")
    if isinstance(block, Notes):
        return "\n".join(["Notes", *(_wrapped(f"- {sentence}", "  ") for sentence in block.sentences)])
    return _wrapped(block)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=len(text) > 400
    )


def _table_text(table: Table) -> str:
    rows, left_out = table.readable_rows(_MAX_ROWS)
    kinds = list(table.columns.values())
    grid = PrettyTable([printable(name) for name in table.columns])
    grid.add_rows([[_cell(text, kind) for text, kind in zip(row, kinds, strict=True)] for row in rows])
    for name, kind in zip(grid.field_names, kinds, strict=True):
        grid.align[name] = "l" if kind in _TEXT_KINDS else "r"
    _fit(grid, kinds)
    lines = [_wrapped(f"{table.title}  ({table.caption})" if table.caption else table.title), grid.get_string()]
    if left_out:
        lines.append(f"{left_out:,} more rows are not shown. Set INFER_BENCHMARK_OUTPUT_DIR to get them all as CSV.")
    return "\n".join(lines)


def _cell(text: str, kind: Kind) -> str:
    text = printable(short_location(text) if kind is Kind.LOCATION else text)
    text = re.sub(rf"^ {{{_MAX_INDENT},}}", " " * _MAX_INDENT, text)
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL // 2]}...{text[-_MAX_CELL // 2 :]}"


def _fit(grid: PrettyTable, kinds: list[Kind]) -> None:
    """Wrap the widest text columns until the table fits. Numbers are never wrapped."""
    border = grid.get_string().partition("\n")[0]
    widths = dict(zip(grid.field_names, (len(dashes) - 2 for dashes in border.split("+")[1:-1]), strict=False))
    text_columns = [name for name, kind in zip(widths, kinds, strict=False) if kind in _TEXT_KINDS]
    for _ in range(len(border) - WIDTH if text_columns else 0):
        widest = max(text_columns, key=widths.__getitem__)
        widths[widest] = grid.max_width[widest] = max(widths[widest] - 1, len(widest))
