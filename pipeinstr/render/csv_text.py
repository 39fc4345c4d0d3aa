"""The CSV files' contents."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from pipeinstr.analysis import call_tree
from pipeinstr.analysis.operations import path_record
from pipeinstr.analysis.overview import Overview
from pipeinstr.model.tree import Node
from pipeinstr.render.call_tree_tables import TREE_DETAIL_COLUMNS, TREE_SUMMARY_COLUMNS
from pipeinstr.render.entry_tables import (
    PER_INSTANCE,
    PER_ITER,
)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(header: Iterable[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([csv_cell(value) for value in row])
    return text.getvalue()


def stage_csvs(overview: Overview) -> dict[str, str]:
    """Of the main entry point, by file name."""
    detail, summary = [], []
    if overview.pipelines:
        detail = overview.pipelines[0].detail_rows()
        summary = overview.pipelines[0].summary_rows()
    sizes = ("Iters", "Batch Size", "Instances")
    return {
        "detail.csv": to_csv((*sizes, "Operation", PER_ITER, PER_INSTANCE), detail),
        "summary.csv": to_csv((*sizes, "Type", PER_ITER, PER_INSTANCE), summary),
    }


def call_tree_csvs(overview: Overview) -> dict[str, str]:
    """Of the main call tree, by file name."""
    detail, summary = [], []
    if overview.call_trees:
        detail = call_tree.detail_rows(overview.call_trees[0])
        summary = call_tree.summary_rows(overview.call_trees[0])
    return {"detail.csv": to_csv(TREE_DETAIL_COLUMNS, detail), "summary.csv": to_csv(TREE_SUMMARY_COLUMNS, summary)}


def operations_csv(overview: Overview) -> str:
    header = list(path_record("", Node(), None))  # from an empty record, since a run may have no operations
    rows = [list(record.values()) for record in overview.operations()]
    return to_csv(header, rows)


def csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a quote before it."""
    if isinstance(value, float):
        return f"{value:.8f}"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        value = value.replace("\0", "\\x00")  # the csv module cannot write or read it on Python 3.10
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return value
