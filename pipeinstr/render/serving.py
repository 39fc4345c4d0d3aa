"""Tables about load: throughput, single iterations, streams and processes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pipeinstr.analysis.batches import size_counts
from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, Pipeline
from pipeinstr.analysis.iterations import extremes, own_times, sample_of, stage_histograms
from pipeinstr.analysis.processes import ratio_to_others, shares_of, throughput, wall_ns
from pipeinstr.analysis.requests import arrival_of
from pipeinstr.analysis.wording import duration
from pipeinstr.model.run import Run
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells, share
from pipeinstr.render.table import ColumnKind, ReportBlock, Table, readable_number

_STAGE_COLUMNS = {"Pre": "Preprocessing", "Inference": "Inference", "Post": "Postprocessing", "Other": "Other"}


def throughput_line(pipeline: Pipeline, run: Run) -> Iterator[ReportBlock]:
    rate = throughput(pipeline)
    if rate is not None:
        shards = [part.shard for part in shares_of(pipeline, run)] or run.shards
        peak = pipeline.peak_concurrency or max(shard.peak_concurrency for shard in shards)
        where = " in one process" if len(shards) > 1 else ""
        seconds = readable_number(wall_ns(pipeline) / 1e9)
        at_once = f" Peak concurrency: {peak}{where}." if peak else ""  # it is not kept by time
        yield f"Throughput: {readable_number(rate)} instances/s over {seconds} s.{at_once}"
    yield from arrival_line(pipeline)


def arrival_line(pipeline: Pipeline) -> Iterator[str]:
    if (wait_ns := arrival_of(pipeline).proxy_wait_ns) is not None:
        yield f"Wait before the application, by X-Request-Start: {duration(wait_ns)} on average, not in End-to-End."


def stage_latency_table(pipeline: Pipeline) -> Iterator[Table]:
    kept = len(sample_of(pipeline).uniform)
    if kept > 1 and pipeline.pacer.children:
        rows = [[stage, *latency_cells(histogram)] for stage, histogram in stage_histograms(pipeline).items()]
        source = (
            f", in a uniform sample of {kept:,} of the {pipeline.pacer.iters:,}" if kept < pipeline.pacer.iters else ""
        )
        each = f"call of {pipeline.pacer.name}" if pipeline.is_loop else "iteration"
        added = "; side-by-side calls are added up" * is_side_by_side([pipeline.pacer])
        yield Table(
            "Stage Latency", {"Stage": ColumnKind.TEXT} | LATENCY_COLUMNS, rows, f"ms per {each}{source}{added}"
        )


def slowest_table(pipeline: Pipeline) -> Iterator[Table]:
    found = extremes(pipeline)
    if found is None or not pipeline.pacer.children or pipeline.pacer.iters < 3:
        return
    shown = [found.median, found.slowest, *([found.cold] if found.cold else [])]
    whole = f"all of {pipeline.pacer.name}" if pipeline.is_loop else END_TO_END
    parts = [[*own_times(pipeline, iteration), (whole, iteration.duration_ns)] for iteration in shown]
    rows: list[list[Any]] = []
    for cells in zip(*parts, strict=True):
        median, slowest, *cold = (time / NS_PER_MS for _, time in cells)
        rows.append([cells[0][0], median, slowest, slowest - median, *cold])
    titles = ["Median", "Slowest", "Difference", *(["Cold First Call"] if found.cold else [])]
    columns = {"Operation": ColumnKind.TEXT} | dict.fromkeys(titles, ColumnKind.TIME)
    yield Table("Slowest Iteration", columns, rows, "own time in ms, against the median iteration", "Slowest")


def batch_sizes_table(pipeline: Pipeline) -> Iterator[Table]:
    if pipeline.entry is not None and (sizes := pipeline.entry.sizes):
        rows = [[size, count, count / sizes.count] for size, count in size_counts(sizes)]
        columns = {"Size": ColumnKind.TEXT, "Batches": ColumnKind.COUNT, "Share": ColumnKind.SHARE}
        yield Table("Batch Sizes", columns, rows, f"mean {readable_number(sizes.total / sizes.count)}")


def processes_table(pipeline: Pipeline, run: Run) -> Iterator[Table]:
    if sum(bool(shard.trees) for shard in run.shards) < 2:
        return
    shares = shares_of(pipeline, run)
    rows = []
    for part in shares:
        own = part.pipeline
        stages = [own.summary_ns[stage] / own.iters / NS_PER_MS for stage in _STAGE_COLUMNS.values()]
        ratio = ratio_to_others(part, shares)
        peak = own.peak_concurrency or part.shard.peak_concurrency or None
        rows.append([part.name, own.iters, *stages, part.mean_ns / NS_PER_MS, ratio, peak])
    columns = {"Process": ColumnKind.TEXT, "Iters": ColumnKind.COUNT} | dict.fromkeys(
        [*_STAGE_COLUMNS, END_TO_END], ColumnKind.TIME
    )
    columns |= {"x Others": ColumnKind.RATIO, "At Once": ColumnKind.COUNT}
    if len(rows) > 1 or (rows and pipeline.steps):
        yield Table("Processes", columns, rows, f"{pipeline.name}: ms per iteration", END_TO_END)


def streams_table(roots: list[Node]) -> Iterator[Table]:
    rows: list[list[Any]] = []
    for path in walk(roots):
        node = path[-1]
        if node.is_stream:
            rate = share(node.yields * 1e9, node.total_ns)
            rows.append([path_name(path), node.yields, rate, "first item", *latency_cells(node.first_item)])
            if node.item_gap.count:
                rows.append([path_name(path), None, None, "item gap", *latency_cells(node.item_gap)])
    columns = {
        "Operation": ColumnKind.TEXT,
        "Yields": ColumnKind.COUNT,
        "Items/s": ColumnKind.COUNT,
        "Wait": ColumnKind.TEXT,
    }
    if rows:
        yield Table("Streams", columns | LATENCY_COLUMNS, rows, "ms of the generator's own time")
