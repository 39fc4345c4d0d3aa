"""The tables of one entry point's stage view."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis.costs import costs_of
from pipeinstr.analysis.elapsed import Elapsed, is_side_by_side
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, Pipeline, operation_rows
from pipeinstr.analysis.operations import mean_ms
from pipeinstr.model.device_rows import is_device_row
from pipeinstr.model.labels import STAGES
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells
from pipeinstr.render.subjects import EntrySubject
from pipeinstr.render.table import ColumnKind, Table, readable_number

PER_ITER = "Avg Time Per Iter (ms)"
PER_INSTANCE = "Avg Time Per Instance (ms)"
_ROWS_LOOKED_INTO, _WORTH_LOOKING_INTO = 3, 0.1
_FIGURES = {PER_ITER: ColumnKind.TIME, PER_INSTANCE: ColumnKind.TIME, "Share": ColumnKind.SHARE}


def operation_info_table(entry: EntrySubject) -> Iterator[Table]:
    yield operation_info_of(entry.pipeline.roots)


def detail_table(entry: EntrySubject) -> Iterator[Table]:
    yield detail_of(entry.pipeline)


def summary_table(entry: EntrySubject) -> Iterator[Table]:
    yield _summary_of(entry.pipeline)


def inside_table(entry: EntrySubject) -> Iterator[Table]:
    """The largest parts of the largest rows."""
    rows = []
    for cost in costs_of(entry.pipeline)[:_ROWS_LOOKED_INTO]:
        if cost.share >= _WORTH_LOOKING_INTO and not all(part.is_own for part in cost.parts):
            rows += [[cost.name, part.name, part.location, part.kind.value, part.share] for part in cost.parts]
    if rows:
        columns = {"Operation": ColumnKind.TEXT, "Part": ColumnKind.TEXT, "Location": ColumnKind.LOCATION}
        columns |= {"Code": ColumnKind.TEXT, "Share": ColumnKind.SHARE}
        yield Table("Inside the Rows", columns, rows, "shares of each row, by samples")


def latency_table(entry: EntrySubject) -> Iterator[Table]:
    pipeline = entry.pipeline
    series = []
    if pipeline.entry is not None and pipeline.entry.iterations:
        series.append((END_TO_END, pipeline.entry.iterations))
    for path in walk(pipeline.steps):
        if path[-1] not in pipeline.sampled and not is_device_row(path[-1]):
            series.append((path_name(path), path[-1].durations))
    rows = [[name, histogram.count, *latency_cells(histogram)] for name, histogram in series]
    columns = {"Operation": ColumnKind.TEXT, "Calls": ColumnKind.COUNT} | LATENCY_COLUMNS
    yield Table("Latency", columns, rows, "ms per call, with all inside it", rank_by="Max")


def setup_table(entry: EntrySubject) -> Iterator[Table]:
    if entry.pipeline.setup:
        yield totals_of(entry.pipeline.setup, "Set-up")


def operation_info_of(roots: list[Node]) -> Table:
    columns = {"Operation": ColumnKind.TEXT, "Source Code Location": ColumnKind.LOCATION}
    return Table("Operation Info", columns, operation_rows(roots))


def detail_of(pipeline: Pipeline) -> Table:
    """A row for each of `pipeline.detail`, in its order."""
    shares = pipeline.elapsed.own if pipeline.end_to_end_ns else {}
    rows = []
    for (name, node), (*_, per_iter, per_instance) in zip(pipeline.detail, pipeline.detail_rows(), strict=True):
        rows.append([name, pipeline.staging.stages[node], per_iter, per_instance, shares.get(node)])
    columns = {"Operation": ColumnKind.TEXT, "Stage": ColumnKind.TEXT} | _FIGURES
    return Table("Detail Data", columns, rows, _size_caption(pipeline), rank_by="Share", is_main=True)


def warmup_of(pipeline: Pipeline) -> Table:
    return replace(_summary_of(pipeline), title="Warmup Data", is_main=False)


def _summary_of(pipeline: Pipeline) -> Table:
    shares = _summary_shares(pipeline.elapsed) if pipeline.end_to_end_ns else {}
    rows = []
    for *_, name, per_iter, per_instance in pipeline.summary_rows():
        rows.append([name, per_iter, per_instance, shares.get(name)])
    columns = {"Type": ColumnKind.TEXT} | _FIGURES
    return Table("Summary Data", columns, rows, _size_caption(pipeline), is_main=True)


def _summary_shares(elapsed: Elapsed) -> dict[str, float]:
    """By the keys of `Pipeline.summary_ns`. Overlap has none, since it is no part of the time that passed."""
    shares = {stage.capitalize(): part for stage, part in elapsed.stages.items()}
    shares["Core"] = sum(elapsed.stages[stage] for stage in STAGES)
    shares[END_TO_END] = 1.0
    shares["Queue"] = elapsed.queue
    return shares


def totals_of(roots: list[Node], title: str) -> Table:
    """One row for each operation, with nothing of what it calls."""
    rows = [
        [root.name, root.calls, root.total_ns / NS_PER_MS, mean_ms(root), *latency_cells(root.durations)]
        for root in roots
    ]
    columns = {"Operation": ColumnKind.TEXT, "Calls": ColumnKind.COUNT}
    columns |= {"Total": ColumnKind.TIME, "Mean": ColumnKind.TIME} | LATENCY_COLUMNS
    return Table(title, columns, rows, "ms", rank_by="Total")


def _size_caption(pipeline: Pipeline) -> str:
    batch_size = readable_number(pipeline.batch_size)
    instances = readable_number(pipeline.instances)
    sizes = f"Iters {pipeline.iters:,}, Batch Size {batch_size}, Instances {instances}"
    if not pipeline.are_passes_counted:
        sizes = "totals, since its passes could not be counted"
    return f"{pipeline.name}: {sizes}{side_by_side_remark(pipeline.roots)}"


def side_by_side_remark(roots: list[Node]) -> str:
    """The end of a caption, which says why a Share is less than the row's time over the whole."""
    return "; side-by-side calls split their Share" if is_side_by_side(roots) else ""
