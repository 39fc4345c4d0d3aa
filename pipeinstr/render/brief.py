"""The brief report, which is what a run prints unless INFER_BENCHMARK_REPORT asks for the full one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeinstr.analysis.batches import size_counts
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.notes import model_notes
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.processes import throughput
from pipeinstr.analysis.wording import counted, duration, percent
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import QUEUE
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render import views
from pipeinstr.render.call_tree_tables import call_tree_view
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells
from pipeinstr.render.console import to_text
from pipeinstr.render.devices import device_blocks
from pipeinstr.render.entry_tables import (
    detail_table,
    operation_info,
    summary_table,
)
from pipeinstr.render.run_tables import wall_line, warmup_tables
from pipeinstr.render.serving import arrival_line
from pipeinstr.render.table import Lines, ReportBlock, Table, readable_number

_DETAIL_ROWS, _FINDINGS, _STREAMS, _ENTRY_POINTS = 10, 3, 5, 5
_MAX_LINES, _FEWEST_DETAIL_ROWS = 40, 4
_SIZES = 8
_SMALLEST_SAMPLED = 0.005
_THE_REST = "For every table and note, set INFER_BENCHMARK_REPORT=full."


def brief_blocks(overview: Overview, is_collected: bool, with_call_tree: bool) -> Sequence[ReportBlock | Lines]:
    """`is_collected` says that `collect` asked for it, which shows Operation Info and all of Detail as PaddleX does."""
    run, tree_parts = overview.run, views.TREE_PARTS if with_call_tree else ()
    if run.warming_up or not overview.pipelines:
        return views.report_blocks(overview, True, tree_parts)
    main, *others = overview.pipelines
    is_whole = is_collected or not run.auto
    lines = [*_latency_line(main), *arrival_line(main), *_queue_line(main), *_sizes_line(main)]
    mirrored = {other.roots[0].id for other in others if other.is_repeat and other.is_batch}
    streams = _stream_lines([root for root in overview.roots if root.id not in mirrored])
    lines += [*wall_line(overview), *streams, *_entry_lines(others)]
    notes = [*model_notes([main]), *(note.text for note in overview.losses())]
    lines += [f"Note: {note}" for note in notes]
    findings = [f"- {finding.text}" for finding in overview.findings if finding.matters][:_FINDINGS]
    ending = [Lines([*lines, _THE_REST]), Lines([overview.verdict, *findings])]
    detail, summary = detail_table(main), summary_table(main)
    return [
        *warmup_tables(overview.warmup_pipelines[:1]),
        *([operation_info(main.roots), detail] if is_whole else [_fitted(main, [summary, *ending])]),
        summary,
        *(call_tree_view(overview.call_trees, tree_parts) if tree_parts else ()),
        *device_blocks(overview),  # these are there only if they were asked for, or a device was waited for
        *ending,
    ]


def _fitted(pipeline: Pipeline, others: Sequence[ReportBlock | Lines]) -> Table:
    """Its largest rows, and fewer of those where long names or many findings would make the report too long."""
    for count in range(_DETAIL_ROWS, _FEWEST_DETAIL_ROWS, -1):
        table = _largest_rows(pipeline, count)
        if len(to_text([table, *others]).splitlines()) < _MAX_LINES:  # an empty line comes before it
            return table
    return _largest_rows(pipeline, _FEWEST_DETAIL_ROWS)


def _largest_rows(pipeline: Pipeline, count: int) -> Table:
    """With shorter headings too, which leaves room for the names."""
    table = detail_table(pipeline)
    sampled = {name for name, node in pipeline.detail if node in pipeline.sampled}
    columns = {name.removeprefix("Avg Time "): kind for name, kind in table.columns.items()}
    largest = table.cut_to(count).rows
    kept = [row for row in largest if (row[-1] or 0) >= _SMALLEST_SAMPLED or row[0] not in sampled]
    rest = [row for row in table.rows if not any(row is shown for shown in kept)]
    sums = [sum(row[column] or 0 for row in rest) for column in range(2, len(columns))]
    return replace(
        table, columns=columns, rows=[*kept, [f"({len(rest):,} more rows)", "", *sums]] if len(rest) > 1 else table.rows
    )


def _latency_line(pipeline: Pipeline) -> Iterator[str]:
    of = "" if pipeline.entry is not None and pipeline.entry.iterations else f" of {pipeline.pacer.name}"
    parts = [f"Latency{of}: {_percentiles(pipeline.latencies)}."] if pipeline.latencies else []
    if (rate := throughput(pipeline)) is not None:
        parts.append(f"Throughput: {readable_number(rate)} instances/s.")
    yield from [" ".join(parts)] * bool(parts)


def _queue_line(pipeline: Pipeline) -> Iterator[str]:
    queue = max(pipeline.queues, key=lambda node: node.total_ns, default=None)
    if queue is not None and queue.durations and pipeline.queue_ns >= _SMALLEST_SAMPLED * pipeline.end_to_end_ns:
        which = "" if queue.name == QUEUE else f" ({queue.name})"
        yield f"Queue wait{which}: {_percentiles(queue.durations)}."


def _sizes_line(pipeline: Pipeline) -> Iterator[str]:
    if pipeline.entry is not None and (sizes := pipeline.entry.sizes):
        counts = ", ".join(f"{size} ({percent(count / sizes.count)})" for size, count in size_counts(sizes, _SIZES))
        yield f"Batch sizes: {counts}; mean {sizes.total / sizes.count:,.1f}."


def _stream_lines(roots: list[Node]) -> Iterator[str]:
    streams = sorted((path for path in walk(roots) if path[-1].yields), key=lambda path: -path[-1].total_ns)
    for path in streams[:_STREAMS]:
        node = path[-1]
        first, gap = (percentile_ms(waits, 50) for waits in (node.first_item, node.item_gap))
        waits = [f"first after {duration(first * NS_PER_MS)}"] if first is not None else []
        waits += [f"then one every {duration(gap * NS_PER_MS)}"] if gap is not None else []
        yield f"Stream {path_name(path)}: {counted(node.yields, 'item')}, {', '.join(waits)} (medians)."
    yield from _more(len(streams) - _STREAMS, "stream")


def _entry_lines(pipelines: list[Pipeline]) -> Iterator[str]:
    for pipeline in pipelines[:_ENTRY_POINTS]:
        each, elapsed = pipeline.end_to_end_ns / pipeline.iters, pipeline.elapsed
        shares = {"inference": elapsed.stages["inference"], "queue": elapsed.queue}
        shares["waiting for the worker"] = elapsed.delegated
        shares = {name: part for name, part in shares.items() if part}
        share = "".join(f", {name} {part:.0%}" for name, part in shares.items() if part >= 0.005 or name == "inference")
        name = pipeline.name if pipeline.entry else ", ".join(step.name for step in pipeline.steps[:3])
        count = counted(pipeline.iters, "request" if pipeline.is_request else "iteration")
        yield f"Also {name}: {count}, {duration(each)} each{share}."
        yield from _sizes_line(pipeline)
    yield from _more(len(pipelines) - _ENTRY_POINTS, "entry point")


def _percentiles(times: Histogram) -> str:
    cells = zip(LATENCY_COLUMNS, latency_cells(times), strict=True)
    return ", ".join(f"{name.lower()} {duration(ms * NS_PER_MS)}" for name, ms in cells if ms is not None)


def _more(number: int, noun: str) -> list[str]:
    return [f"And {counted(number, f'more {noun}')}."] * (number > 0)
