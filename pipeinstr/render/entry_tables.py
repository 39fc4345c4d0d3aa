"""The tables of one entry point's stage view."""

from __future__ import annotations

from pipeinstr.analysis.elapsed import Elapsed, is_side_by_side
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, Pipeline, operation_rows
from pipeinstr.analysis.operations import mean_ms
from pipeinstr.model.labels import STAGES
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells
from pipeinstr.render.table import (
    ColumnKind,
    Table,
    readable_number,
)

PER_ITER, PER_INSTANCE = "Avg Time Per Iter (ms)", "Avg Time Per Instance (ms)"
MAX_TABLE_SETS = 10


def operation_info(roots: list[Node]) -> Table:
    columns = {"Operation": ColumnKind.TEXT, "Source Code Location": ColumnKind.LOCATION}
    return Table("Operation Info", columns, operation_rows(roots))


def detail_table(pipeline: Pipeline) -> Table:
    columns = {
        "Operation": ColumnKind.TEXT,
        "Stage": ColumnKind.TEXT,
        PER_ITER: ColumnKind.TIME,
        PER_INSTANCE: ColumnKind.TIME,
    }
    shares = pipeline.elapsed.own if pipeline.end_to_end_ns else {}
    rows = [
        [name, pipeline.staging.stages[node], *row[-2:], shares.get(node)]
        for (name, node), row in zip(pipeline.detail, pipeline.detail_rows(), strict=True)
    ]
    return Table(
        "Detail Data", columns | {"Share": ColumnKind.SHARE}, rows, _size_caption(pipeline), "Share", is_main=True
    )


def summary_table(pipeline: Pipeline) -> Table:
    columns = {
        "Type": ColumnKind.TEXT,
        PER_ITER: ColumnKind.TIME,
        PER_INSTANCE: ColumnKind.TIME,
        "Share": ColumnKind.SHARE,
    }
    shares = _summary_shares(pipeline.elapsed) if pipeline.end_to_end_ns else {}
    rows = [[*row[-3:], shares.get(row[-3])] for row in pipeline.summary_rows()]
    return Table("Summary Data", columns, rows, _size_caption(pipeline), is_main=True)


def _summary_shares(elapsed: Elapsed) -> dict[str, float]:
    """Overlap has none, since it is no part of the time that passed."""
    shares = {stage.capitalize(): part for stage, part in elapsed.stages.items()}
    return shares | {"Core": sum(elapsed.stages[stage] for stage in STAGES), END_TO_END: 1.0, "Queue": elapsed.queue}


def latency_table(pipeline: Pipeline) -> Table:
    series = [
        (path_name(path), path[-1].durations) for path in walk(pipeline.steps) if path[-1] not in pipeline.sampled
    ]
    if pipeline.entry is not None and pipeline.entry.iterations:
        series.insert(0, (END_TO_END, pipeline.entry.iterations))
    rows = [[name, histogram.count, *latency_cells(histogram)] for name, histogram in series]
    columns = {"Operation": ColumnKind.TEXT, "Calls": ColumnKind.COUNT} | LATENCY_COLUMNS
    return Table("Latency", columns, rows, "ms per call, with all inside it", "Max")


def short_table(title: str, roots: list[Node]) -> Table:
    columns = {
        "Operation": ColumnKind.TEXT,
        "Calls": ColumnKind.COUNT,
        "Total": ColumnKind.TIME,
        "Mean": ColumnKind.TIME,
    } | LATENCY_COLUMNS
    rows = [
        [root.name, root.calls, root.total_ns / NS_PER_MS, mean_ms(root), *latency_cells(root.durations)]
        for root in roots
    ]
    return Table(title, columns, rows, "ms", "Total")


def _size_caption(pipeline: Pipeline) -> str:
    batch_size, instances = readable_number(pipeline.batch_size), readable_number(pipeline.instances)
    sizes = f"Iters {pipeline.iters:,}, Batch Size {batch_size}, Instances {instances}"
    return f"{pipeline.name}: {sizes}{split_caption(pipeline.roots)}"


def split_caption(roots: list[Node]) -> str:
    """Why a Share is less than the row's time over the whole."""
    return "; side-by-side calls split their Share" * is_side_by_side(roots)
