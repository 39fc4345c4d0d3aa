"""Cells and columns that several tables share."""

from __future__ import annotations

from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.model.histogram import Histogram
from pipeinstr.render.table import ColumnKind

SMALLEST_SHARE = 0.005  # a smaller one rounds to 0%, and is not worth a row or a word
LATENCY_COLUMNS = dict.fromkeys(("p50", "p90", "p99", "Max"), ColumnKind.TIME)


def latency_cells(histogram: Histogram) -> list[float | None]:
    """p50, p90, p99 and max. A percentile is blank until there are enough values for one to lie above it."""
    cells = []
    for percent in (50, 90, 99):
        has_enough = histogram.count * (100 - percent) >= 100
        cells.append(percentile_ms(histogram, percent) if has_enough else None)
    cells.append(percentile_ms(histogram, 100))
    return cells


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
