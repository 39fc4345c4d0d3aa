"""Tables about load: throughput, single iterations, streams and processes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pipeinstr.analysis.batches import size_counts
from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS
from pipeinstr.analysis.iterations import extremes, own_times, sample_of, stage_histograms
from pipeinstr.analysis.processes import parts_by_process, ratio_to_others, throughput, wall_ns
from pipeinstr.analysis.requests import arrival_of
from pipeinstr.analysis.wording import duration
from pipeinstr.model.tree import path_name, walk
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells, share
from pipeinstr.render.entry_facts import batch_sizes
from pipeinstr.render.subjects import MAX_TABLE_SETS, EntrySubject, RunSubject
from pipeinstr.render.table import ColumnKind, Table, readable_number

_STAGE_COLUMNS = {"Pre": "Preprocessing", "Inference": "Inference", "Post": "Postprocessing", "Other": "Other"}


def throughput_line(entry: EntrySubject) -> Iterator[str]:
    pipeline = entry.pipeline
    rate = throughput(pipeline)
    if rate is None:
        return
    seconds = readable_number(wall_ns(pipeline) / 1e9)
    line = f"Throughput: {readable_number(rate)} instances/s over {seconds} s."
    run = entry.overview.run
    shards = [part.shard for part in parts_by_process(pipeline, run)] or run.shards
    peak = pipeline.peak_concurrency or max(shard.peak_concurrency for shard in shards)
    if peak:  # it is not kept by time
        where = " in one process" if len(shards) > 1 else ""
        line += f" Peak concurrency: {peak}{where}."
    yield line


def arrival_line(entry: EntrySubject) -> Iterator[str]:
    wait_ns = arrival_of(entry.pipeline).proxy_wait_ns
    if wait_ns is not None:
        yield f"Wait before the application, by X-Request-Start: {duration(wait_ns)} on average, not in End-to-End."


def stage_latency_table(entry: EntrySubject) -> Iterator[Table]:
    pipeline = entry.pipeline
    pacer = pipeline.pacer
    kept = len(sample_of(pipeline).uniform)
    if kept <= 1 or not pacer.children:
        return
    rows = [[stage, *latency_cells(histogram)] for stage, histogram in stage_histograms(pipeline).items()]
    caption = f"ms per call of {pacer.name}" if pipeline.is_loop else "ms per iteration"
    if kept < pacer.iters:
        caption += f", in a uniform sample of {kept:,} of the {pacer.iters:,}"
    if is_side_by_side([pacer]):
        caption += "; side-by-side calls are added up"
    yield Table("Stage Latency", {"Stage": ColumnKind.TEXT} | LATENCY_COLUMNS, rows, caption)


def slowest_table(entry: EntrySubject) -> Iterator[Table]:
    pipeline = entry.pipeline
    found = extremes(pipeline)
    if found is None or not pipeline.pacer.children or pipeline.pacer.iters < 3:
        return
    iterations = [found.median, found.slowest]
    columns = {"Operation": ColumnKind.TEXT} | dict.fromkeys(("Median", "Slowest", "Difference"), ColumnKind.TIME)
    if found.cold:
        iterations.append(found.cold)
        columns["Cold First Call"] = ColumnKind.TIME
    whole = f"all of {pipeline.pacer.name}" if pipeline.is_loop else END_TO_END
    times = [[*own_times(pipeline, iteration), (whole, iteration.duration_ns)] for iteration in iterations]
    rows: list[list[Any]] = []
    for of_one_operation in zip(*times, strict=True):
        name, _ = of_one_operation[0]
        median, slowest, *cold = (time / NS_PER_MS for _, time in of_one_operation)
        rows.append([name, median, slowest, slowest - median, *cold])
    yield Table("Slowest Iteration", columns, rows, "own time in ms, against the median iteration", rank_by="Slowest")


def batch_sizes_table(entry: EntrySubject) -> Iterator[Table]:
    if sizes := batch_sizes(entry.pipeline):
        rows = [[size, count, count / sizes.count] for size, count in size_counts(sizes)]
        columns = {"Size": ColumnKind.TEXT, "Batches": ColumnKind.COUNT, "Share": ColumnKind.SHARE}
        yield Table("Batch Sizes", columns, rows, f"mean {readable_number(sizes.total / sizes.count)}")


def all_processes_tables(run: RunSubject) -> Iterator[Table]:
    for pipeline in run.overview.pipelines[:MAX_TABLE_SETS]:
        yield from processes_table(EntrySubject(run.overview, pipeline))


def processes_table(entry: EntrySubject) -> Iterator[Table]:
    """Empty unless several processes made calls."""
    pipeline = entry.pipeline
    run = entry.overview.run
    with_calls = [shard for shard in run.shards if shard.trees]
    if len(with_calls) < 2:
        return
    shares = parts_by_process(pipeline, run)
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
        yield Table("Processes", columns, rows, f"{pipeline.name}: ms per iteration", rank_by=END_TO_END)


def streams_table(run: RunSubject) -> Iterator[Table]:
    rows: list[list[Any]] = []
    for path in walk(run.overview.roots):
        node = path[-1]
        if not node.is_stream:
            continue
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
