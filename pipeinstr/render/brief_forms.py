"""The short forms that sections take in the brief report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis.batches import size_counts
from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.notes import model_notes
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.processes import throughput
from pipeinstr.analysis.wording import counted, duration, percent
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import INFERENCE, QUEUE_TIME
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render import entry_tables
from pipeinstr.render.cells import LATENCY_COLUMNS, SMALLEST_SHARE, latency_cells
from pipeinstr.render.entry_facts import batch_sizes, has_timed_iterations, unit_of_work
from pipeinstr.render.subjects import EntrySubject, RunSubject
from pipeinstr.render.table import ColumnKind, Table, file_and_line, readable_number

_MAX_FINDINGS = 3
_MAX_STREAMS = 5
_MAX_ENTRY_POINTS = 5
_MAX_SIZES = 8
# Shorter headings than the whole table's, which leaves room for the names.
_CUT_DETAIL_COLUMNS = {
    "Operation": ColumnKind.TEXT,
    "Stage": ColumnKind.TEXT,
    "Per Iter (ms)": ColumnKind.TIME,
    "Per Instance (ms)": ColumnKind.TIME,
    "Share": ColumnKind.SHARE,
}


def main_warmup_table(run: RunSubject) -> Iterator[Table]:
    if run.overview.warmup_pipelines:
        yield entry_tables.warmup_of(run.overview.warmup_pipelines[0])


def operation_info_table(entry: EntrySubject) -> Iterator[Table]:
    if entry.max_detail_rows is None:
        yield from entry_tables.operation_info_table(entry)


def detail_table(entry: EntrySubject) -> Iterator[Table]:
    if entry.max_detail_rows is None:
        yield from entry_tables.detail_table(entry)
    else:
        yield _cut_detail(entry.pipeline, entry.max_detail_rows)


def _cut_detail(pipeline: Pipeline, count: int) -> Table:
    """The largest rows, less any sampled one that is tiny, and a last row that sums the rest."""
    table = replace(entry_tables.detail_of(pipeline), columns=_CUT_DETAIL_COLUMNS)
    largest = table.largest(count)
    kept = []
    rest = []
    for at, (_, node) in enumerate(pipeline.detail):
        row = table.rows[at]
        share = row[-1] or 0
        is_tiny_sample = node in pipeline.sampled and share < SMALLEST_SHARE
        if at in largest and not is_tiny_sample:
            kept.append(row)
        else:
            rest.append(row)
    if len(rest) <= 1:  # its sum would take as much room
        return table
    return replace(table, rows=[*kept, table.row_of_sums(rest, "row")])


def outside_table(run: RunSubject) -> Iterator[Table]:
    """Only where the program's largest cost is in it."""
    overview = run.overview
    if run.max_outside_rows and overview.program and (overview.is_largest_cost_elsewhere or not overview.pipelines):
        title = "Outside the Entry Points" if overview.pipelines else "Your Code"
        yield _largest_costs(title, overview.program[: run.max_outside_rows])


def background_table(run: RunSubject) -> Iterator[Table]:
    """Only where there is no entry point to show."""
    if run.overview.background and not run.overview.pipelines:
        costs = sorted(run.overview.background, key=lambda cost: -cost.busy_ms)
        yield _largest_costs("Threads and Workers", costs[: run.max_outside_rows])


def _largest_costs(title: str, costs: list[Cost]) -> Table:
    large = [cost for cost in costs if cost.share >= SMALLEST_SHARE]
    rows = [[cost.name, file_and_line(cost.location), cost.ms, cost.share] for cost in large]
    columns = {"Operation": ColumnKind.TEXT, "Location": ColumnKind.TEXT}
    columns |= {"Total (ms)": ColumnKind.TIME, "Share": ColumnKind.SHARE}
    return Table(title, columns, rows, "the largest rows, sampled, without imports")


def latency_and_throughput_line(entry: EntrySubject) -> Iterator[str]:
    pipeline = entry.pipeline
    sentences = []
    if pipeline.latencies:
        what = "Latency" if has_timed_iterations(pipeline) else f"Latency of {pipeline.pacer.name}"
        sentences.append(f"{what}: {_percentiles(pipeline.latencies)}.")
    rate = throughput(pipeline)
    if rate is not None:
        sentences.append(f"Throughput: {readable_number(rate)} instances/s.")
    if sentences:
        yield " ".join(sentences)


def queue_line(entry: EntrySubject) -> Iterator[str]:
    """Of the queue with the most waiting."""
    pipeline = entry.pipeline
    if not pipeline.queues or pipeline.queue_ns < SMALLEST_SHARE * pipeline.end_to_end_ns:
        return
    queue = max(pipeline.queues, key=lambda node: node.total_ns)
    if queue.durations:
        which = "" if queue.name == QUEUE_TIME else f" ({queue.name})"
        yield f"Queue wait{which}: {_percentiles(queue.durations)}."


def batch_sizes_line(entry: EntrySubject) -> Iterator[str]:
    if sizes := batch_sizes(entry.pipeline):
        counts = [f"{size} ({percent(count / sizes.count)})" for size, count in size_counts(sizes, _MAX_SIZES)]
        yield f"Batch sizes: {', '.join(counts)}; mean {sizes.total / sizes.count:,.1f}."


def stream_lines(run: RunSubject) -> Iterator[str]:
    others = run.overview.pipelines[1:]
    mirrored = {other.roots[0].id for other in others if other.is_repeat and other.is_batch}
    roots = [root for root in run.overview.roots if root.id not in mirrored]
    streams = [path for path in walk(roots) if path[-1].yields]
    streams.sort(key=lambda path: -path[-1].total_ns)
    for path in streams[:_MAX_STREAMS]:
        yield _stream_line(path)
    yield from _how_many_more(len(streams) - _MAX_STREAMS, "stream")


def _stream_line(path: tuple[Node, ...]) -> str:
    node = path[-1]
    waits = []
    if (first := percentile_ms(node.first_item, 50)) is not None:
        waits.append(f"first after {duration(first * NS_PER_MS)}")
    if (gap := percentile_ms(node.item_gap, 50)) is not None:
        waits.append(f"then one every {duration(gap * NS_PER_MS)}")
    return f"Stream {path_name(path)}: {counted(node.yields, 'item')}, {', '.join(waits)} (medians)."


def other_entry_point_lines(run: RunSubject) -> Iterator[str]:
    others = run.overview.pipelines[1:]
    for pipeline in others[:_MAX_ENTRY_POINTS]:
        yield _entry_point_line(pipeline)
        yield from batch_sizes_line(EntrySubject(run.overview, pipeline))
    yield from _how_many_more(len(others) - _MAX_ENTRY_POINTS, "entry point")


def _entry_point_line(pipeline: Pipeline) -> str:
    elapsed = pipeline.elapsed
    facts = [
        counted(pipeline.iters, unit_of_work(pipeline)),
        f"{duration(pipeline.end_to_end_ns / pipeline.iters)} each",
    ]
    if not pipeline.are_passes_counted:
        facts = [f"{duration(pipeline.end_to_end_ns)} in all"]
    if elapsed.stages[INFERENCE]:
        facts.append(f"inference {elapsed.stages[INFERENCE]:.0%}")
    if elapsed.queue >= SMALLEST_SHARE:
        facts.append(f"queue {elapsed.queue:.0%}")
    if elapsed.delegated >= SMALLEST_SHARE:
        facts.append(f"waiting for the worker {elapsed.delegated:.0%}")
    name = pipeline.name
    if pipeline.entry is None:
        name = ", ".join(step.name for step in pipeline.steps[:3])
    return f"Also {name}: {', '.join(facts)}."


def note_lines(run: RunSubject) -> Iterator[str]:
    """Only those on the main entry point's model, and on lost data."""
    for note in model_notes(run.overview.pipelines[:1]):
        yield f"Note: {note}"
    for loss in run.overview.losses():
        yield f"Note: {loss.text}"


def conclusion_lines(run: RunSubject) -> Iterator[str]:
    yield run.overview.verdict
    findings = [finding for finding in run.overview.findings if finding.matters]
    for finding in findings[:_MAX_FINDINGS]:
        yield f"- {finding.text}"


def _percentiles(times: Histogram) -> str:
    figures = []
    for name, ms in zip(LATENCY_COLUMNS, latency_cells(times), strict=True):
        if ms is not None:
            figures.append(f"{name.lower()} {duration(ms * NS_PER_MS)}")
    return ", ".join(figures)


def _how_many_more(number: int, noun: str) -> Iterator[str]:
    if number > 0:
        yield f"And {counted(number, f'more {noun}')}."
