"""Lays a run out as blocks: the stage view, the call-tree view and the flat profile."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import by_operation, mean_ms
from pipeinstr.analysis.overview import Overview
from pipeinstr.model.run import Run
from pipeinstr.render import serving
from pipeinstr.render.call_tree_tables import call_tree_view
from pipeinstr.render.devices import device_blocks
from pipeinstr.render.entry_tables import (
    MAX_TABLE_SETS,
    detail_table,
    latency_table,
    operation_info,
    short_table,
    summary_table,
)
from pipeinstr.render.run_tables import beside_tables, counter_table, largest_own_time, wall_line, warmup_tables
from pipeinstr.render.table import (
    ColumnKind,
    Conclusion,
    GroupHeading,
    Notes,
    ReportBlock,
    Table,
)

NOTHING_KNOWN_RAN = (
    "pipeinstr: nothing was recorded, since the program ran no model of a known library (such as torch, "
    "transformers, onnxruntime, scikit-learn, Keras, JAX or openai). Name its functions with "
    "INFER_BENCHMARK_TARGETS=module:qualname."
)
CALLS_MISSING = "pipeinstr: there are no figures, since calls are missing. The notes say why."
NO_DATA = "pipeinstr: no data, since no timed call has run. Put @benchmark.timeit on the predictor and its steps."
TREE_PARTS = ("operations", "detail", "summary")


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
        for pipeline in overview.pipelines[:MAX_TABLE_SETS]:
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
            blocks += largest_own_time(overview.pipelines[0])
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


def _stage_view(pipelines: list[Pipeline], run: Run) -> Iterator[ReportBlock]:
    in_full = ([pipeline for pipeline in pipelines if pipeline.steps or pipeline.is_batch] or pipelines)[
        :MAX_TABLE_SETS
    ]
    for pipeline in in_full:
        if len(in_full) > 1:
            yield GroupHeading(pipeline.name)
        yield operation_info(pipeline.roots)
        yield detail_table(pipeline)
        yield summary_table(pipeline)
        yield from serving.throughput_line(pipeline, run)
        yield latency_table(pipeline)
        yield from serving.stage_latency_table(pipeline)
        yield from serving.slowest_table(pipeline)
        yield from serving.batch_sizes_table(pipeline)
        if pipeline.setup:
            yield short_table("Set-up", pipeline.setup)
    if others := [root for pipeline in pipelines if pipeline not in in_full for root in pipeline.roots]:
        yield short_table("Other Outermost Operations", others)
