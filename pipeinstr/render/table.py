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
        parents, path = {}, []  # type: ignore[var-annotated]
        for at, depth in enumerate(depths):
            path[depth:] = [at]
            parents[at] = path[-2] if depth else None
        numeric = [name for name, kind in self.columns.items() if not kind.is_text and self.rank_by is not None]
        tops = [at for name in numeric for at in self._ranked(name)[: limit // (4 * len(numeric))]]
        kept: set[int] = set()
        for candidate in (*(at for at, depth in enumerate(depths) if not depth), *tops, *self._ranked(self.rank_by)):
            line: list[int] = []
            above: int | None = candidate
            while above is not None and above not in kept and len(kept) + len(line) <= limit:
                line.append(above)
                above = parents.get(above)
            if len(kept) + len(line) <= limit:
                kept.update(line)
        return sorted(kept)

    def _ranked(self, name: str | None) -> list[int]:
        """The rows' indexes, with the largest in that column first."""
        if name is None:
            return list(range(len(self.rows)))
        column = list(self.columns).index(name)
        return sorted(range(len(self.rows)), key=lambda at: -(self.rows[at][column] or 0))

    def without_blank_columns(self) -> Table:
        used = [not self.rows or any(row[at] not in (None, "") for row in self.rows) for at in range(len(self.columns))]
        columns = dict(compress(self.columns.items(), used))
        return replace(self, columns=columns, rows=[list(compress(row, used)) for row in self.rows])

    def readable_rows(self, limit: int) -> tuple[list[list[str]], int]:
        """At most `limit` rows as text for people, and how many were left out."""
        rows = [self.rows[at] for at in self.largest(limit)]
        columns = [_readable_column(kind, [row[at] for row in rows]) for at, kind in enumerate(self.columns.values())]
        return [list(row) for row in zip(*columns, strict=True)], len(self.rows) - len(rows)


@dataclass(frozen=True)
class GroupHeading:
    text: str


@dataclass(frozen=True)
class Notes:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Lines:
    """For the terminal only: sentences with no blank line between them."""

    sentences: Sequence[str]


@dataclass(frozen=True)
class Conclusion:
    """What the blocks come to. A terminal shows it last, where the eye rests, and a document shows it first."""

    text: str


ReportBlock = Table | GroupHeading | Notes | Conclusion | str


def conclusion_first(blocks: Iterable[ReportBlock]) -> list[ReportBlock]:
    return sorted(blocks, key=lambda block: not isinstance(block, Conclusion))


def readable_number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{decimals_for(value)}f}"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}"


def file_and_line(location: str) -> str:
    """Without its folders, but for a library's last one."""
    return "/".join(re.split(r"[/\\]", location)[-2 if _INSTALLED.search(location) else -1 :])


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


def decimals_for(value: float) -> int:
    """Enough to show three significant digits."""
    return 2 if not value else min(max(2 - math.floor(math.log10(abs(value))), 0), 6)


def _readable_column(kind: ColumnKind, values: list[Any]) -> list[str]:
    numbers = [abs(value) for value in values if isinstance(value, int | float)]
    # One number of decimals per column keeps the points aligned.
    largest, smallest = max(numbers, default=0), min(filter(None, numbers), default=100)
    decimals = max(decimals_for(largest), min(decimals_for(smallest) - 1, 3), 2)

    def readable(value: Any) -> str:
        if not isinstance(value, int | float):
            text = "" if value is None else str(value)
            return shortened(_short_location(text) if kind is ColumnKind.LOCATION else text, _MAX_CELL)
        if kind in (ColumnKind.TIME, ColumnKind.RATIO):
            return f"{value:,.{decimals if kind is ColumnKind.TIME else 2}f}"
        return f"{value:.1%}" if kind is ColumnKind.SHARE else readable_number(value)

    return [readable(value) for value in values]
