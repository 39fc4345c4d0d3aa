"""report.html"""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator
from typing import Any

from pipeinstr.analysis.notes import counted, listed
from pipeinstr.analysis.operations import mean_ms
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.processes import throughput, wall_ns
from pipeinstr.model.run import Run
from pipeinstr.model.tree import path_name, walk
from pipeinstr.render import serving, views
from pipeinstr.render.cells import LATENCY_COLUMNS, latency_cells, share
from pipeinstr.render.devices import device_blocks
from pipeinstr.render.page import charts
from pipeinstr.render.page.document import MAX_ROWS, blocks_html, document, list_html, section, table_html, text
from pipeinstr.render.page.timelines import timelines_section
from pipeinstr.render.table import Block, Kind, Table, readable_number

_MAX_BYTES = 1_900_000
_PIPELINES_IN_FULL = 3


def report_page(overview: Overview) -> str:
    if not overview.pipelines:
        return document("No measured calls", blocks_html(views.whole_report(overview)))
    rows = MAX_ROWS
    while len((page := _page(overview, rows)).encode()) > _MAX_BYTES and rows > 1:
        rows //= 3
    return page


def _page(overview: Overview, rows: int) -> str:
    run, (main, *rest) = overview.run, overview.pipelines
    in_full = [main, *[pipeline for pipeline in rest if pipeline.steps][: _PIPELINES_IN_FULL - 1]]
    parts = [f'<p class="soft">{text(_origin(run), 300)}</p>', _figures(main)]
    if overview.span:
        parts.insert(1, f"<p><b>{text(overview.span, 300)}</b></p>")
    if findings := [overview.verdict, *views.wall_line(overview), *(finding.text for finding in overview.findings)]:
        parts.append(section("Findings", "", list_html(findings[:rows])))
    for pipeline in in_full:
        if pipeline is not main:
            parts.append(f"<br><h1>{text(_title(pipeline))}</h1>{_figures(pipeline)}")
        parts += _pipeline_sections(overview, pipeline, rows)
    tables: list[Block] = [*views.beside_tables(overview)]
    tables += [*serving.streams_table(overview.roots), *views.counter_table(overview.roots)]
    tables += [table for pipeline in overview.pipelines for table in serving.batch_sizes_table(pipeline)]
    tables += [table for pipeline in in_full for table in serving.processes_table(pipeline, run)]
    tables += device_blocks(overview)
    if others := [root for p in overview.pipelines for root in (*p.roots * (p not in in_full), *p.setup)]:
        tables.append(views.short_table("Other Outermost Operations", others))
    parts.append(blocks_html(tables, rows))
    if notes := [note for note in overview.notes() if note not in findings]:
        parts.append(section("Notes", "What was guessed, and what was left out.", list_html(notes[:rows])))
    return document(_title(main), "".join(parts) + blocks_html([_machine(run)], rows))


def _title(pipeline: Pipeline) -> str:
    return f"Where the time goes in {'a loop of steps' if pipeline.entry is None else pipeline.name}"


def _origin(run: Run) -> str:
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started_ns // 10**9))
    program, *arguments = run.shards[0].process.command or [""]
    return f"{shlex.join([program.rpartition('/')[2], *arguments])} · {when} · measured by pipeinstr"


def _figures(pipeline: Pipeline) -> str:
    total, rate = pipeline.end_to_end_ns, throughput(pipeline)
    figures = [
        (
            "End-to-End",
            charts.ms(total / pipeline.iters),
            f"per iteration, over {counted(pipeline.iters, 'iteration')}",
        ),
        (
            "Per instance",
            charts.ms(total / pipeline.instances),
            f"at batch size {readable_number(pipeline.batch_size)}",
        ),
    ]
    if rate is not None:
        figures.append(
            (
                "Throughput",
                f"{readable_number(rate)} /s",
                f"instances, over {readable_number(wall_ns(pipeline) / 1e9)}&nbsp;s",
            )
        )
    if total:
        figures.append(("Inference", f"{pipeline.summary_ns['Inference'] / total:.1%}", "of End-to-End"))
    cards = (
        f"<div><dt>{name}</dt><dd><b>{value}</b><small>{detail}</small></dd></div>" for name, value, detail in figures
    )
    return f'<dl class="figures">{"".join(cards)}</dl>'


def _pipeline_sections(overview: Overview, pipeline: Pipeline, rows: int) -> Iterator[str]:
    overlap = " Calls ran side by side, so these sum to more than End-to-End." * ("Overlap" in pipeline.summary_ns)
    about = f"Mean time per iteration. Other is time that no timed step covers.{overlap}"
    yield section("Stages", about, charts.stage_bar(pipeline))
    about = (
        "Each box is as wide as its time, with what it calls below it. Self leaves out those calls. Times are in ms."
    )
    yield section("Call Tree", about, charts.icicle(pipeline, 3 * rows) + table_html(_tree_table(pipeline), rows))
    what = "iteration" if pipeline.entry and pipeline.entry.iterations else f"call of {pipeline.pacer.name}"
    if latency := pipeline.latencies:
        about = f"How long each {what} took."
        by_stage = "".join(table_html(table) for table in serving.stage_latency_table(pipeline))
        yield section("Latency", f"{about} Times are in ms.", charts.histogram(latency) + by_stage)
    yield timelines_section(overview, pipeline, rows)


def _tree_table(pipeline: Pipeline) -> Table:
    rows: list[list[Any]] = []
    for path in walk(pipeline.roots):
        node, below_entry = path[-1], path[1:] if pipeline.entry else path
        per_iteration = [time / pipeline.iters / NS_PER_MS for time in (node.total_ns, node.self_ns)]
        name, stage = path_name(below_entry or path), pipeline.staging.stages.get(node) or "other"
        part = share(node.total_ns, pipeline.end_to_end_ns)
        rows.append(
            [name, stage, *per_iteration, part, node.calls or None, mean_ms(node), *latency_cells(node.durations)]
        )
    columns = {
        "Operation": Kind.TEXT,
        "Stage": Kind.TEXT,
        "Per Iter": Kind.TIME,
        "Self": Kind.TIME,
        "Share": Kind.SHARE,
    }
    return Table(
        "Call Tree", columns | {"Calls": Kind.COUNT, "Per Call": Kind.TIME} | LATENCY_COLUMNS, rows, rank_by="Share"
    )


def _machine(run: Run) -> Table:
    processes = [shard.process for shard in run.shards if shard.process.host]
    facts = {
        "Host": [process.host for process in processes],
        "CPU": [f"{process.cpu}, {counted(process.cores, 'core')}" for process in processes],
        "Devices": [device for process in processes for device in process.devices],
        "Threads": [f"{name} {count}" for process in processes for name, count in process.threads.items()],
        "Load": [str(process.load) for process in processes[:1] if process.load is not None],
        "Versions": [", ".join(map(" ".join, max((p.versions for p in processes), key=len, default={}).items()))],
        "Git commit": [process.git_commit for process in processes if process.git_commit],
    }
    rows = [[name, listed(values)] for name, values in facts.items() if any(values)]
    return Table("Machine", {"Property": Kind.TEXT, "Value": Kind.TEXT}, rows)
