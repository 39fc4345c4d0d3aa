"""The format-neutral pieces that a report is made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    TEXT = auto()
    LOCATION = auto()
    COUNT = auto()
    TIME = auto()
    SHARE = auto()  # a fraction, shown in percent


@dataclass(frozen=True)
class Table:
    """Cells hold values, not their text. None and "" are blank."""

    title: str
    columns: dict[str, Kind]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    rank_by: str | None = None  # if there are too many rows to show, keep those that are largest in this column

    def readable_rows(self, limit: int) -> tuple[list[list[str]], int]:
        """At most `limit` rows as text for people, and how many were left out."""
        rows = self.rows
        if len(rows) > limit and self.rank_by is not None:
            column = list(self.columns).index(self.rank_by)
            largest = sorted(range(len(rows)), key=lambda index: -(rows[index][column] or 0))[:limit]
            rows = [rows[index] for index in sorted(largest)]
        rows = rows[:limit]
        columns = [_readable_column(kind, [row[at] for row in rows]) for at, kind in enumerate(self.columns.values())]
        return [list(row) for row in zip(*columns, strict=True)], len(self.rows) - len(rows)


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Notes:
    sentences: Sequence[str]


Block = Table | Heading | Notes | str


def readable_number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{decimals_for(value)}f}"


def decimals_for(value: float) -> int:
    """Enough to show three significant digits."""
    return 2 if not value else min(max(2 - math.floor(math.log10(abs(value))), 0), 6)


def _readable_column(kind: Kind, values: list[Any]) -> list[str]:
    numbers = [abs(value) for value in values if isinstance(value, int | float)]
    # One number of decimals per column keeps the points aligned.
    largest, smallest = max(numbers, default=0), min(filter(None, numbers), default=100)
    decimals = max(decimals_for(largest), min(decimals_for(smallest) - 1, 3), 2)

    def readable(value: Any) -> str:
        if not isinstance(value, int | float):
            return "" if value is None else str(value)
        if kind is Kind.TIME:
            return f"{value:,.{decimals}f}"
        return f"{value:.1%}" if kind is Kind.SHARE else readable_number(value)

    return [readable(value) for value in values]
