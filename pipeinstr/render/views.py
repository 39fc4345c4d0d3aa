"""The full report, as the stage view or the call-tree view, and the flat profile."""

from __future__ import annotations

from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.analysis.operations import by_operation, mean_ms
from pipeinstr.analysis.overview import Overview
from pipeinstr.render.call_tree_tables import call_tree_view
from pipeinstr.render.entry_tables import totals_of, warmup_of
from pipeinstr.render.sections import CLOSING, CONCLUSION, ENTRY_POINT, OPENING, as_full_blocks
from pipeinstr.render.subjects import MAX_TABLE_SETS, EntrySubject, RunSubject
from pipeinstr.render.table import ColumnKind, GroupHeading, ReportBlock, Table

NOTHING_KNOWN_RAN = (
    "pipeinstr: nothing was recorded, since the program ran no model of a known library (such as torch, "
    "transformers, onnxruntime, scikit-learn, Keras, JAX or openai). Name its functions with "
    "INFER_BENCHMARK_TARGETS=module:qualname."
)
NO_MODEL_SEEN = "If one of these calls is the model, name it with --target module:function=inference to get stages."
CALLS_MISSING = "pipeinstr: there are no figures, since calls are missing. The notes say why."
NO_DATA = "pipeinstr: no data, since no timed call has run. Put @benchmark.timeit on the predictor and its steps."
TREE_PARTS = ("operations", "detail", "summary")


def whole_report(overview: Overview) -> list[ReportBlock]:
    """The views that the run was made for."""
    tree_parts = TREE_PARTS if overview.run.call_tree_view else ()
    blocks = report_blocks(overview, overview.run.stage_view, tree_parts)
    if overview.span:
        blocks.insert(0, overview.span)
    return blocks


def report_blocks(overview: Overview, stage_view: bool, tree_parts: tuple[str, ...] = ()) -> list[ReportBlock]:
    """The stage view, the named parts of the call-tree view, or both."""
    if stage_view and overview.run.warming_up:
        return _during_warmup(overview)
    run = RunSubject(overview, with_stages=stage_view)
    blocks = as_full_blocks(OPENING, run)
    if stage_view:
        blocks += _stage_view(overview)
    if tree_parts:
        blocks += call_tree_view(overview.call_trees, tree_parts)
    if not blocks:
        blocks.append(_why_nothing(overview))
    if not stage_view and tree_parts not in (TREE_PARTS, ()):  # the caller asked for single tables
        return blocks
    if any(isinstance(block, GroupHeading) for block in blocks):
        blocks.append(GroupHeading("All together"))
    return blocks + as_full_blocks(CLOSING, run) + as_full_blocks(CONCLUSION, run)


def _during_warmup(overview: Overview) -> list[ReportBlock]:
    pipelines = overview.pipelines or overview.warmup_pipelines
    if not pipelines:
        return [NO_DATA]
    return [warmup_of(pipeline) for pipeline in pipelines[:MAX_TABLE_SETS]]


def _stage_view(overview: Overview) -> list[ReportBlock]:
    """The sections of each entry point that has something inside it. The rest share one table."""
    pipelines = overview.pipelines
    with_steps = [pipeline for pipeline in pipelines if pipeline.steps or pipeline.is_batch]
    in_full = (with_steps or pipelines)[:MAX_TABLE_SETS]
    blocks: list[ReportBlock] = []
    for pipeline in in_full:
        if len(in_full) > 1:
            blocks.append(GroupHeading(pipeline.name))
        blocks += as_full_blocks(ENTRY_POINT, EntrySubject(overview, pipeline))
    others = [root for pipeline in pipelines if pipeline not in in_full for root in pipeline.roots]
    if others:
        blocks.append(totals_of(others, "Other Outermost Operations"))
    return blocks


def _why_nothing(overview: Overview) -> str:
    run = overview.run
    if any(shard.is_lost or shard.running_left_out for shard in run.shards):
        return CALLS_MISSING
    if overview.has_rows:
        return NO_MODEL_SEEN
    return NOTHING_KNOWN_RAN if run.auto else NO_DATA


def profile_blocks(overview: Overview) -> list[ReportBlock]:
    """Each operation, summed over its callers."""
    rows = [
        [node.name, node.calls, mean_ms(node), node.total_ns / NS_PER_MS, node.self_ns / NS_PER_MS]
        for node in by_operation(overview.roots)
    ]
    if not rows:
        return [NO_DATA]
    columns = {"Operation": ColumnKind.TEXT, "Calls": ColumnKind.COUNT}
    columns |= dict.fromkeys(("Mean", "Total", "Self"), ColumnKind.TIME)
    return [Table("Profile", columns, rows, "ms")]
