"""The forms that an entry point's sections take on the page."""

from __future__ import annotations

from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.processes import throughput, wall_ns
from pipeinstr.analysis.wording import counted
from pipeinstr.model.labels import INFERENCE
from pipeinstr.render import serving
from pipeinstr.render.cells import latency_cells
from pipeinstr.render.entry_facts import has_timed_iterations, unit_of_work
from pipeinstr.render.page import charts
from pipeinstr.render.page.document import PageLimits, blocks_html, section_html, table_html, text
from pipeinstr.render.page.over_time import over_time_section
from pipeinstr.render.page.slowest_iterations import timelines_section
from pipeinstr.render.page.source import source_section
from pipeinstr.render.page.tree import CallPaths, tree_html
from pipeinstr.render.subjects import EntrySubject
from pipeinstr.render.table import readable_number

_SAME_AS_TREE = "The same rows as the tree, since each has one caller"


def key_figures(entry: EntrySubject, limits: PageLimits) -> str:
    pipeline = entry.pipeline
    total = pipeline.end_to_end_ns
    count = counted(pipeline.iters, unit_of_work(pipeline))
    what = f"mean of {count}" if pipeline.are_passes_counted else "in all; its passes could not be counted"
    cards = _card("End-to-End", charts.ms(total / pipeline.iters), what)
    if pipeline.instances != pipeline.iters:
        size = readable_number(pipeline.batch_size)
        cards += _card("Per instance", charts.ms(total / pipeline.instances), f"at batch size {size}")
    if has_timed_iterations(pipeline):
        cards += _tail_card(pipeline)
    rate = throughput(pipeline)
    if rate is not None:
        seconds = readable_number(wall_ns(pipeline) / 1e9)
        cards += _card("Throughput", f"{readable_number(rate)} /s", f"instances, over {seconds}&nbsp;s")
    if total:
        cards += _card("Inference", f"{pipeline.elapsed.stages[INFERENCE]:.1%}", "of End-to-End")
    return f'<dl class="figures">{cards}</dl>'


def _tail_card(pipeline: Pipeline) -> str:
    """p99, or the slowest iteration if there are too few for that."""
    p50, _, p99, slowest = latency_cells(pipeline.latencies)
    if not p50 or not slowest:
        return ""
    median = f"the median is {charts.ms(p50 * NS_PER_MS)}"
    if p99:
        return _card("p99", charts.ms(p99 * NS_PER_MS), median)
    return _card("Slowest", charts.ms(slowest * NS_PER_MS), median)


def _card(name: str, value: str, detail: str) -> str:
    return f"<div><dt>{name}</dt><dd><b>{value}</b><small>{detail}</small></dd></div>"


def stages(entry: EntrySubject, limits: PageLimits) -> str:
    pipeline = entry.pipeline
    about = f"Mean time per {unit_of_work(pipeline)}." if pipeline.are_passes_counted else "Total time."
    about += " Other is time that no timed step covers."
    about += _overlap_remark(pipeline)
    return section_html("Stages", about, charts.stage_bar(pipeline) + blocks_html(serving.arrival_line(entry)))


def _overlap_remark(pipeline: Pipeline) -> str:
    if not is_side_by_side(pipeline.roots):
        return ""
    summed = charts.ms((pipeline.end_to_end_ns + pipeline.summary_ns["Overlap"]) / pipeline.iters)
    return f" Calls ran side by side, {summed} if added up. Shares are of elapsed time, which such calls split."


def source(entry: EntrySubject, limits: PageLimits) -> str:
    return source_section(entry.pipeline, max_blocks=max(limits.rows // 10, 1))


def call_paths(entry: EntrySubject) -> CallPaths:
    return CallPaths(entry.pipeline)


def call_tree(entry: EntrySubject, limits: PageLimits) -> str:
    about = (
        "Each box is as wide as its share, with what it calls below it. Click a box or a name to zoom. Times are in "
        f"ms, and Self leaves out the calls inside.{_overlap_remark(entry.pipeline)}"
    )
    paths = entry.cached(call_paths)
    rows = 2 * limits.rows
    return section_html("Call Tree", about, paths.icicle(rows) + tree_html("Call Tree", [paths], rows, limits.paths))


def operations(entry: EntrySubject, limits: PageLimits) -> str:
    paths = entry.cached(call_paths)
    if len(paths.rows) <= 1:
        return ""
    table, cells = paths.operations()
    html = table_html(table, limits.rows, limits.paths // 5, cells)
    is_flat = all(cell.depth <= 1 for cell in paths.cells)
    if is_flat and len(table.rows) == len(paths.rows):
        html = f'<details class="repeat"><summary>{_SAME_AS_TREE}</summary>{html}</details>'
    about = "Each operation summed over its callers, by its own time. Times are in ms."
    return section_html("Operations", about, html)


def latency(entry: EntrySubject, limits: PageLimits) -> str:
    pipeline = entry.pipeline
    if not pipeline.latencies:
        return ""
    html = charts.histogram(pipeline.latencies)
    for table in serving.stage_latency_table(entry):
        html += f'<h3>By stage</h3><p class="soft">{text(table.caption)}</p>{table_html(table)}'
    what = unit_of_work(pipeline) if has_timed_iterations(pipeline) else f"call of {pipeline.pacer.name}"
    return section_html("Latency", f"How long each {what} took.", html)


def over_time(entry: EntrySubject, limits: PageLimits) -> str:
    return entry.cached(_over_time)


def _over_time(entry: EntrySubject) -> str:
    return over_time_section(entry.pipeline, entry.overview.run)


def slowest_iterations(entry: EntrySubject, limits: PageLimits) -> str:
    return timelines_section(entry.overview, entry.pipeline, limits.rows)
