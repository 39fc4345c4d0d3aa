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
    csv.writer(text).writerows([csv_cell(value) for value in row] for row in (header, *rows))
    return text.getvalue()


def stage_csvs(overview: Overview) -> dict[str, str]:
    main = overview.pipelines[0] if overview.pipelines else None
    sizes, times = ("Iters", "Batch Size", "Instances"), (PER_ITER, PER_INSTANCE)
    return {
        "detail.csv": to_csv((*sizes, "Operation", *times), main.detail_rows() if main else ()),
        "summary.csv": to_csv((*sizes, "Type", *times), main.summary_rows() if main else ()),
    }


def call_tree_csvs(overview: Overview) -> dict[str, str]:
    main = overview.call_trees[0] if overview.call_trees else None
    return {
        "detail.csv": to_csv(TREE_DETAIL_COLUMNS, call_tree.detail_rows(main) if main else ()),
        "summary.csv": to_csv(TREE_SUMMARY_COLUMNS, call_tree.summary_rows(main) if main else ()),
    }


def operations_csv(overview: Overview) -> str:
    return to_csv(path_record("", Node(), None), [list(record.values()) for record in overview.operations()])


def csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.8f}"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        value = value.replace("\0", "\\x00")  # the csv module cannot write or read it on Python 3.10
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return value
