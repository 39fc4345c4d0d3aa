"""The format-neutral pieces that a report is made of."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import compress
from typing import Any

_MAX_CELL = 300
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](.*)")


class ColumnKind(Enum):
    """What a column holds, which decides how its cells are written and aligned."""

    TEXT = auto()
    LOCATION = auto()
    COUNT = auto()
    TIME = auto()
    SHARE = auto()  # a fraction, shown in percent
    RATIO = auto()

    @property
    def is_text(self) -> bool:
        return self in (ColumnKind.TEXT, ColumnKind.LOCATION)


@dataclass(frozen=True)
class Table:
    """Cells hold values, not their text. None and "" are blank."""

    title: str
    columns: dict[str, ColumnKind]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    rank_by: str | None = None  # if there are too many rows to show, keep those that are largest in this column
    is_main: bool = False  # Markdown folds the others away

    def largest(self, limit: int) -> list[int]:
        """The indexes of the `limit` rows that rank highest, in the table's order."""
        if len(self.rows) <= limit:
            return list(range(len(self.rows)))
        return sorted(self._ranked(self.rank_by)[:limit])

    def row_of_sums(self, rows: Sequence[Sequence[Any]], noun: str) -> list[Any]:
        """One row to stand for `rows`. Its first cell says how many they are."""
        cells: list[Any] = []
        for at, kind in enumerate(self.columns.values()):
            if kind.is_text:
                cells.append("")
            else:
                cells.append(sum(row[at] or 0 for row in rows))
        cells[0] = f"({len(rows):,} more {noun}s)"
        return cells

    def foremost(self, limit: int, depths: Sequence[int] = ()) -> list[int]:
        """The indexes of `limit` rows for a reader who can sort them: the largest, and the top few of each column.

        `depths` makes the rows a tree, in which a row comes only with its callers.
        """
        if len(self.rows) <= limit:
            return list(range(len(self.rows)))
        callers = _callers_by_row(depths)
        roots = [at for at, depth in enumerate(depths) if depth == 0]
        kept: set[int] = set()
        for candidate in (*roots, *self._tops_of_columns(limit // 4), *self._ranked(self.rank_by)):
            room = limit - len(kept)
            needed: list[int] = []
            row: int | None = candidate
            while row is not None and row not in kept and len(needed) <= room:
                needed.append(row)
                row = callers.get(row)
            if len(needed) <= room:
                kept.update(needed)
        return sorted(kept)

    def _tops_of_columns(self, count: int) -> list[int]:
        """At most `count` indexes, shared evenly among the columns of numbers. A table without a ranking has none."""
        if self.rank_by is None:
            return []
        numeric = [name for name, kind in self.columns.items() if not kind.is_text]
        tops = []
        for name in numeric:
            tops += self._ranked(name)[: count // len(numeric)]
        return tops

    def _ranked(self, name: str | None) -> list[int]:
        """The rows' indexes, with the largest in that column first."""
        if name is None:
            return list(range(len(self.rows)))
        column = list(self.columns).index(name)
        return sorted(range(len(self.rows)), key=lambda at: -(self.rows[at][column] or 0))

    def with_column(self, name: str, kind: ColumnKind, values: Iterable[Any]) -> Table:
        """The same with one more column, at its right."""
        rows = [[*row, value] for row, value in zip(self.rows, values, strict=True)]
        return replace(self, columns=self.columns | {name: kind}, rows=rows)

    def without_blank_columns(self) -> Table:
        if not self.rows:
            return self
        is_used = []
        for at in range(len(self.columns)):
            is_used.append(any(row[at] not in (None, "") for row in self.rows))
        columns = dict(compress(self.columns.items(), is_used))
        rows = [list(compress(row, is_used)) for row in self.rows]
        return replace(self, columns=columns, rows=rows)

    def readable_rows(self, limit: int) -> tuple[list[list[str]], int]:
        """At most `limit` rows as text for people, and how many were left out."""
        rows = [self.rows[at] for at in self.largest(limit)]
        columns = []
        for at, kind in enumerate(self.columns.values()):
            columns.append(_readable_column(kind, [row[at] for row in rows]))
        readable = [list(row) for row in zip(*columns, strict=True)]
        return readable, len(self.rows) - len(rows)


def _callers_by_row(depths: Sequence[int]) -> dict[int, int]:
    """For a tree's rows, in which a caller comes just before all that it calls."""
    callers = {}
    path: list[int] = []
    for at, depth in enumerate(depths):
        del path[depth:]
        if path:
            callers[at] = path[-1]
        path.append(at)
    return callers


@dataclass(frozen=True)
class GroupHeading:
    """Names the blocks after it, up to the next one."""

    text: str


@dataclass(frozen=True)
class Notes:
    """A list of remarks on the tables."""

    sentences: Sequence[str]


@dataclass(frozen=True)
class Lines:
    """For the terminal only: sentences with no blank line between them."""

    sentences: Sequence[str]


@dataclass(frozen=True)
class Conclusion:
    """What the blocks come to. A terminal shows it last, where the eye rests, and a document shows it first."""

    text: str


@dataclass(frozen=True)
class Code:
    """Lines of Python to paste, which are never wrapped, and a sentence above them."""

    introduction: str
    text: str


ReportBlock = Table | GroupHeading | Notes | Conclusion | Code | str


def conclusion_first(blocks: Iterable[ReportBlock]) -> list[ReportBlock]:
    return sorted(blocks, key=lambda block: not isinstance(block, Conclusion))


def readable_number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.{_decimals_for(value)}f}"


def shortened(text: str, limit: int) -> str:
    """With its middle left out, if it is longer than `limit`."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[-limit // 2 :]}"


def file_and_line(location: str) -> str:
    """Without its folders, but for a library's last one."""
    parts = re.split(r"[/\\]", location)
    if _INSTALLED.search(location):
        return "/".join(parts[-2:])
    return parts[-1]


def _short_location(location: str) -> str:
    """Relative to the installed packages or the working directory, else its last few parts."""
    installed = _INSTALLED.search(location)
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


def _decimals_for(value: float) -> int:
    """Enough to show three significant digits."""
    if not value:
        return 2
    magnitude = math.floor(math.log10(abs(value)))
    return min(max(2 - magnitude, 0), 6)


def _readable_column(kind: ColumnKind, values: list[Any]) -> list[str]:
    # One number of decimals per column keeps the points aligned.
    sizes = [abs(value) for value in values if isinstance(value, int | float)]
    largest = max(sizes, default=0)
    smallest = min((size for size in sizes if size), default=100)
    for_smallest = min(_decimals_for(smallest) - 1, 3)
    decimals = max(_decimals_for(largest), for_smallest, 2)
    return [_readable_cell(kind, value, decimals) for value in values]


def _readable_cell(kind: ColumnKind, value: Any, time_decimals: int) -> str:
    if value is None:
        return ""
    if not isinstance(value, int | float):
        text = _short_location(str(value)) if kind is ColumnKind.LOCATION else str(value)
        return shortened(text, _MAX_CELL)
    if kind is ColumnKind.TIME:
        return f"{value:,.{time_decimals}f}"
    if kind is ColumnKind.RATIO:
        return f"{value:,.2f}"
    if kind is ColumnKind.SHARE:
        return f"{value:.1%}"
    return readable_number(value)
