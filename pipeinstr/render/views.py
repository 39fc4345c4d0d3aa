"""Lays a run out as blocks: the stage view, the call-tree view and the flat profile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis import call_tree, costs
from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.elapsed import Elapsed, PathShares, is_side_by_side
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, Pipeline, operation_rows
from pipeinstr.analysis.operations import by_operation, mean_ms
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.wording import counted, duration
from pipeinstr.model.labels import STAGES, WAIT_COUNTERS
from pipeinstr.model.run import Run
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render import serving
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells, share
from pipeinstr.render.devices import device_blocks
from pipeinstr.render.table import (
    ColumnKind,
    Conclusion,
    GroupHeading,
    Notes,
    ReportBlock,
    Table,
    readable_number,
)

NOTHING_KNOWN_RAN = (
    "pipeinstr: nothing was recorded, since the program ran no model of a known library (such as torch, "
    "transformers, onnxruntime, scikit-learn, Keras, JAX or openai). Name its functions with "
    "INFER_BENCHMARK_TARGETS=module:qualname."
)
CALLS_MISSING = "pipeinstr: there are no figures, since calls are missing. The notes say why."
NO_DATA = "pipeinstr: no data, since no timed call has run. Put @benchmark.timeit on the predictor and its steps."
PER_ITER, PER_INSTANCE = "Avg Time Per Iter (ms)", "Avg Time Per Instance (ms)"
TREE_DETAIL_COLUMNS = {"Step": ColumnKind.COUNT, "Operation": ColumnKind.TEXT, "Time (ms)": ColumnKind.TIME}
TREE_SUMMARY_COLUMNS = {"Level": ColumnKind.COUNT, "Operation": ColumnKind.TEXT, "Time (ms)": ColumnKind.TIME}
TREE_PARTS = ("operations", "detail", "summary")

_MAX_TABLE_SETS = 10
_SMALLEST_SHARE = 0.005


def whole_report(overview: Overview) -> list[ReportBlock]:
    """The views that the run was made for."""
    blocks = report_blocks(overview, overview.run.stage_view, TREE_PARTS if overview.run.call_tree_view else ())
    return [overview.span, *blocks] if overview.span else blocks


def report_blocks(overview: Overview, stage_view: bool, tree_parts: tuple[str, ...] = ()) -> list[ReportBlock]:
    """The stage view, the named parts of the call-tree view, or both."""
    if stage_view and overview.run.warming_up:
        warmup = overview.pipelines or overview.warmup_pipelines
        return [*warmup_tables(warmup)] or [NO_DATA]
    blocks: list[ReportBlock] = []
    if stage_view or not overview.roots:
        blocks += warmup_tables(overview.warmup_pipelines)
    if stage_view:
        blocks += _stage_view(overview.pipelines, overview.run)
    if tree_parts:
        blocks += call_tree_view(overview.call_trees, tree_parts)
    blocks = blocks or [_why_nothing(overview.run)]
    if stage_view or tree_parts in (TREE_PARTS, ()):
        if any(isinstance(block, GroupHeading) for block in blocks):
            blocks.append(GroupHeading("All together"))
        for pipeline in overview.pipelines[:_MAX_TABLE_SETS]:
            blocks += serving.processes_table(pipeline, overview.run)
        blocks += beside_tables(overview) if stage_view else ()
        blocks += serving.streams_table(overview.roots)
        blocks += counter_table(overview.roots)
        blocks += device_blocks(overview)
        if notes := overview.notes(with_stages=stage_view):
            blocks.append(Notes([note.text for note in notes]))
        if stage_view and (overview.pipelines or overview.program):
            blocks += [*wall_line(overview), Conclusion(overview.verdict)]
        elif overview.pipelines:
            blocks += _largest_own_time(overview.pipelines[0])
    return blocks


def _why_nothing(run: Run) -> str:
    if any(shard.is_lost or shard.running_left_out for shard in run.shards):
        return CALLS_MISSING
    return NOTHING_KNOWN_RAN if run.auto else NO_DATA


def profile_blocks(overview: Overview) -> list[ReportBlock]:
    columns = {"Operation": ColumnKind.TEXT, "Calls": ColumnKind.COUNT} | dict.fromkeys(
        ("Mean", "Total", "Self"), ColumnKind.TIME
    )
    rows = [
        [node.name, node.calls, mean_ms(node), node.total_ns / NS_PER_MS, node.self_ns / NS_PER_MS]
        for node in by_operation(overview.roots)
    ]
    return [Table("Profile", columns, rows, "ms") if rows else NO_DATA]


def warmup_tables(pipelines: list[Pipeline]) -> Iterator[ReportBlock]:
    for pipeline in pipelines[:_MAX_TABLE_SETS]:
        yield replace(summary_table(pipeline), title="Warmup Data", is_main=False)


def _stage_view(pipelines: list[Pipeline], run: Run) -> Iterator[ReportBlock]:
    in_full = ([pipeline for pipeline in pipelines if pipeline.steps or pipeline.is_batch] or pipelines)[
        :_MAX_TABLE_SETS
    ]
    for pipeline in in_full:
        if len(in_full) > 1:
            yield GroupHeading(pipeline.name)
        yield operation_info(pipeline.roots)
        yield detail_table(pipeline)
        yield summary_table(pipeline)
        yield from serving.throughput_line(pipeline, run)
        yield _latency_table(pipeline)
        yield from serving.stage_latency_table(pipeline)
        yield from serving.slowest_table(pipeline)
        yield from serving.batch_sizes_table(pipeline)
        if pipeline.setup:
            yield short_table("Set-up", pipeline.setup)
    if others := [root for pipeline in pipelines if pipeline not in in_full for root in pipeline.roots]:
        yield short_table("Other Outermost Operations", others)


def call_tree_view(roots: list[Node], parts: tuple[str, ...]) -> Iterator[ReportBlock]:
    for root in roots[:_MAX_TABLE_SETS]:
        caption = f"per call of {root.name}, over {counted(root.calls, 'call')}"
        if len(roots) > 1:
            yield GroupHeading(root.name)
        if "operations" in parts:
            yield operation_info([root])
        if "detail" in parts:
            shares = PathShares([root]).whole if root.total_ns else {}
            rows = [
                [*row, shares.get(path[-1]), path[-1].calls, *latency_cells(path[-1].durations)]
                for row, path in zip(call_tree.detail_rows(root), walk([root]), strict=True)
            ]
            columns = TREE_DETAIL_COLUMNS | {"Share": ColumnKind.SHARE, "Calls": ColumnKind.COUNT} | LATENCY_COLUMNS
            about = f"Time is {caption}; percentiles are of single calls{_split_caption([root])}"
            yield Table("Detail Data", columns, rows, about, "Share", is_main=True)
        if "summary" in parts:
            yield Table("Summary Data", TREE_SUMMARY_COLUMNS, call_tree.summary_rows(root), caption, is_main=True)
    if len(roots) > _MAX_TABLE_SETS:
        yield short_table("Other Outermost Operations", roots[_MAX_TABLE_SETS:])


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


def _latency_table(pipeline: Pipeline) -> Table:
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


def counter_table(roots: list[Node]) -> Iterator[ReportBlock]:
    rows = [
        [path_name(path), name, total, share(total, path[-1].calls), share(total * 1e9, path[-1].total_ns)]
        for path in walk(roots)
        for name, total in (*_items_of_step(path), *path[-1].counters.items())
        if name not in WAIT_COUNTERS  # the report gives those in sentences
    ]
    if rows:
        columns = {"Operation": ColumnKind.TEXT, "Counter": ColumnKind.TEXT, "Total": ColumnKind.COUNT}
        columns |= {"Per Call": ColumnKind.COUNT, "Per Second": ColumnKind.COUNT}
        yield Table("Counters", columns, rows, "per second of the operation's time")


def _items_of_step(path: tuple[Node, ...]) -> list[tuple[str, float]]:
    """An outermost operation's items are its Instances."""
    return [("items", path[-1].items)] if len(path) > 1 and path[-1].items else []


def beside_tables(overview: Overview) -> Iterator[ReportBlock]:
    """What ran before, beside and outside the entry points."""
    if overview.setup:
        yield short_table("Set-up", overview.setup)
    columns = {
        "Operation": ColumnKind.TEXT,
        "Location": ColumnKind.LOCATION,
        "Total": ColumnKind.TIME,
        "Share": ColumnKind.SHARE,
    }
    columns |= {"Waiting": ColumnKind.SHARE, "Inside": ColumnKind.TEXT}
    if overview.program:
        rows = [[c.name, c.location, c.ms, c.share, c.waiting, c.inside] for c in _worth_showing(overview.program)]
        yield Table("Outside the Entry Points", columns, rows, "ms of your own code, sampled, without imports", "Total")
    if overview.background:
        rows = [
            [c.runner and c.runner.name, c.name, c.location, c.ms, c.share, c.waiting, c.inside]
            for c in _worth_showing(overview.background)
        ]
        yield Table(
            "Background", {"Where": ColumnKind.TEXT} | columns, rows, "ms, and the share of their own time", "Total"
        )


def _worth_showing(costs: list[Cost]) -> list[Cost]:
    return [cost for cost in costs if cost.share >= _SMALLEST_SHARE] or costs


def wall_line(overview: Overview) -> Iterator[str]:
    if overview.sampler or overview.run.auto:
        parts = [f"{name} {duration(time)}" for name, time in overview.wall._asdict().items() if time]
        yield from [f"The whole run took {duration(sum(overview.wall))}: {', '.join(parts)}."] * bool(parts)


def _largest_own_time(pipeline: Pipeline) -> Iterator[Conclusion]:
    for cost in costs.by_operation([cost for cost in costs.costs_of(pipeline) if cost.stage and not cost.sampled])[:1]:
        yield Conclusion(f"Largest operation by its own time: {cost.operation}, {cost.share:.1%} of the whole.")


def _size_caption(pipeline: Pipeline) -> str:
    batch_size, instances = readable_number(pipeline.batch_size), readable_number(pipeline.instances)
    sizes = f"Iters {pipeline.iters:,}, Batch Size {batch_size}, Instances {instances}"
    return f"{pipeline.name}: {sizes}{_split_caption(pipeline.roots)}"


def _split_caption(roots: list[Node]) -> str:
    """Why a Share is less than the row's time over the whole."""
    return "; side-by-side calls split their Share" * is_side_by_side(roots)
