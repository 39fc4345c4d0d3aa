"""report.html"""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.notes import NoteCode
from pipeinstr.analysis.overview import MAX_PIPELINES, Overview
from pipeinstr.analysis.processes import throughput, wall_ns
from pipeinstr.analysis.wording import counted, duration, listed
from pipeinstr.model.run import Run
from pipeinstr.render import serving, views
from pipeinstr.render.cells import latency_cells
from pipeinstr.render.devices import device_blocks
from pipeinstr.render.entry_tables import (
    short_table,
)
from pipeinstr.render.page import charts
from pipeinstr.render.page.document import (
    MAX_ROWS,
    MAX_SENTENCE,
    blocks_html,
    document,
    left_out,
    list_html,
    section_html,
    table_html,
    text,
)
from pipeinstr.render.page.over_time import over_time_section
from pipeinstr.render.page.slowest_iterations import timelines_section
from pipeinstr.render.page.source import source_section
from pipeinstr.render.page.tree import CallPaths, tree_html
from pipeinstr.render.run_tables import beside_tables, counter_table
from pipeinstr.render.table import ColumnKind, Notes, ReportBlock, Table, readable_number

_ASSETS = ("slowest_iterations.css",)
_MAX_BYTES = 1_900_000
_MAX_IN_FULL = 100


class PageLimits(NamedTuple):
    rows: int  # of a table, that are written out
    paths: int  # of a tree, that the script can show


# The page takes the first in which it fits.
_LIMITS = [PageLimits(*room) for room in ((MAX_ROWS, 20_000), (60, 12_000), (60, 4000), (20, 1200), (7, 300), (1, 1))]


class _Entry(CallPaths):
    """An entry point, with what is slow to work out and the same in any room."""

    def __init__(self, pipeline: Pipeline, run: Run) -> None:
        super().__init__(pipeline)
        self._run = run

    @cached_property
    def over_time(self) -> str:
        return over_time_section(self.pipeline, self._run)


def report_page(overview: Overview) -> str:
    if not overview.pipelines and not overview.program:
        return document("No measured calls", blocks_html(views.whole_report(overview)))
    entries = [_Entry(pipeline, overview.run) for pipeline in overview.pipelines]
    title = f"Where the time goes in {_name(entries[0].pipeline)}" if entries else "Where the time goes"
    for room in _LIMITS:
        opening, ending = _opening(overview, entries, room), _ending(overview, room)
        spare = _MAX_BYTES - _size(document(title, opening + ending, _ASSETS))
        if spare > 0 and _size(others := _other_entries(overview, entries[1:], room, spare)) <= spare:
            return document(title, opening + others + ending, _ASSETS)
    return document(title, opening + left_out(len(entries) - 1, "more entry point") + ending, _ASSETS)


def _size(html: str) -> int:
    return len(html.encode())


def _opening(overview: Overview, entries: list[_Entry], room: PageLimits) -> str:
    parts = [f'<p class="soft">{text(_origin(overview.run), 300)}</p>']
    parts += [f"<p><b>{text(overview.span, 300)}</b></p>"] * bool(overview.span)
    findings = [finding.text for finding in overview.findings]
    verdict = f'<p class="verdict">{text(overview.verdict, MAX_SENTENCE)}</p>'
    shown = list_html(findings[: 5 * room.rows]) if findings else ""
    shown += left_out(len(findings) - 5 * room.rows, "more finding")
    shown += left_out(len(entries) - MAX_PIPELINES, "smaller entry point", "not searched for findings")
    parts.append(section_html("Findings", "", verdict + shown))
    if any(shard.wall_ns for shard in overview.run.shards) and not overview.span:
        first = " in its first process" * (len(overview.run.shards) > 1)
        about = f"It took {duration(sum(overview.wall))}{first}. Work is the time in entry points."
        about += " Imports are part of Other, since nothing was sampled." * (not overview.sampler)
        parts.append(section_html("The Whole Run", about, charts.whole_run_bar(overview.wall)))
    if len(entries) > 1:
        others = f'<a href="#entry-points">{counted(len(entries) - 1, "other entry point")}</a>'
        parts.append(f'<p class="next">First <b>{text(_name(entries[0].pipeline))}</b>, then {others}.</p>')
    return "".join(parts) + "".join(_entry_sections(overview, entries[0], room) if entries else ())


def _other_entries(overview: Overview, entries: list[_Entry], room: PageLimits, spare: int) -> str:
    """As many as fit are there in full. The rest share one tree, which takes far less room."""
    if not entries:
        return ""

    def shared(rest: list[_Entry]) -> str:
        about = (
            f"There is no room for the charts of {counted(len(rest), 'more entry point')}. Open one here to see what "
            "it calls. Times are in ms, and shares are of each one's own End-to-End."
        )
        tree = tree_html("More Entry Points", rest, 5 * room.rows, room.paths) if rest else ""
        return tree and section_html("More Entry Points", about, tree)

    heading = '<h2 id="entry-points" class="next">Other Entry Points</h2>'
    # Room is first set aside for all of them in the shared tree, so that none is lost for the sake of another's charts.
    spare, folds = spare - len(heading) - _size(shared(entries)), []
    for entry in entries[:_MAX_IN_FULL]:
        inside = "".join(_entry_sections(overview, entry, room))
        fold = f'<details class="entry"><summary>{_summary(entry)}</summary>{inside}</details>'
        if (spare := spare - _size(fold)) < 0:
            break
        folds.append(fold)
    return heading + "".join(folds) + shared(entries[len(folds) :])


def _ending(overview: Overview, room: PageLimits) -> str:
    blocks: list[ReportBlock] = [*beside_tables(overview)]
    if setup := [root for pipeline in overview.pipelines for root in pipeline.setup]:
        blocks.append(short_table("Called Once", setup))
    blocks += [*serving.streams_table(overview.roots), *counter_table(overview.roots), *device_blocks(overview)]
    if notes := [note.text for note in overview.notes() if note.code is not NoteCode.FINDING]:
        blocks.append(Notes(notes))
    if (machine := _machine(overview.run)).rows:
        blocks.append(machine)
    return blocks_html(blocks, room.rows)


def _name(pipeline: Pipeline) -> str:
    return "a loop of steps" if pipeline.entry is None else pipeline.name


def _unit(pipeline: Pipeline) -> str:
    return "request" if pipeline.is_request else "iteration"


def _origin(run: Run) -> str:
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started_ns // 10**9))
    program, *arguments = run.shards[0].process.command or [""]
    return f"{shlex.join([program.rpartition('/')[2], *arguments])} · {when} · measured by pipeinstr"


def _summary(entry: _Entry) -> str:
    pipeline, shares = entry.pipeline, {"inference": entry.elapsed.stages["inference"], "queue": entry.elapsed.queue}
    facts = [counted(pipeline.iters, _unit(pipeline)), f"{duration(pipeline.end_to_end_ns / pipeline.iters)} each"]
    facts += [f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005]
    facts += [counted(errors, "error") for errors in [sum(root.errors for root in pipeline.roots)] if errors]
    if pipeline.entry is not None and (sizes := pipeline.entry.sizes):
        facts.append(f"mean batch size {sizes.total / sizes.count:,.1f}")
    name = pipeline.name if pipeline.entry else listed([step.name for step in pipeline.steps])
    return f"<b>{text(name)}</b> <span>{', '.join(facts)}</span>"


def _figures(entry: _Entry) -> str:
    pipeline = entry.pipeline
    total, rate, unit = pipeline.end_to_end_ns, throughput(pipeline), _unit(pipeline)
    figures = [("End-to-End", charts.ms(total / pipeline.iters), f"mean of {counted(pipeline.iters, unit)}")]
    if pipeline.instances != pipeline.iters:
        size = readable_number(pipeline.batch_size)
        figures.append(("Per instance", charts.ms(total / pipeline.instances), f"at batch size {size}"))
    if pipeline.entry is not None and pipeline.entry.iterations:
        p50, _, p99, slowest = (charts.ms(t * NS_PER_MS) if t else "" for t in latency_cells(pipeline.latencies))
        figures += [("p99" if p99 else "Slowest", p99 or slowest, f"the median is {p50}")] * bool(p50)
    if rate is not None:
        over = f"instances, over {readable_number(wall_ns(pipeline) / 1e9)}&nbsp;s"
        figures.append(("Throughput", f"{readable_number(rate)} /s", over))
    if total:
        figures.append(("Inference", f"{entry.elapsed.stages['inference']:.1%}", "of End-to-End"))
    cards = (
        f"<div><dt>{name}</dt><dd><b>{value}</b><small>{detail}</small></dd></div>" for name, value, detail in figures
    )
    return f'<dl class="figures">{"".join(cards)}</dl>'


def _entry_sections(overview: Overview, entry: _Entry, room: PageLimits) -> Iterator[str]:
    pipeline, unit, overlap = entry.pipeline, _unit(entry.pipeline), ""
    if is_side_by_side(pipeline.roots):
        summed = charts.ms((pipeline.end_to_end_ns + pipeline.summary_ns["Overlap"]) / pipeline.iters)
        overlap = f" Calls ran side by side, {summed} if added up. Shares are of elapsed time, which such calls split."
    yield _figures(entry)
    about = f"Mean time per {unit}. Other is time that no timed step covers.{overlap}"
    yield section_html(
        "Stages", about, charts.stage_bar(pipeline, entry.elapsed) + blocks_html(serving.arrival_line(pipeline))
    )
    yield source_section(pipeline, max(room.rows // 10, 1))
    about = (
        "Each box is as wide as its share, with what it calls below it. Click a box or a name to zoom. Times are in "
        f"ms, and Self leaves out the calls inside.{overlap}"
    )
    tree = entry.icicle(2 * room.rows) + tree_html("Call Tree", [entry], 2 * room.rows, room.paths)
    yield section_html("Call Tree", about, tree)
    if len(entry.rows) > 1:
        operations, places = entry.operations()
        about = "Each operation summed over its callers, by its own time. Times are in ms."
        table = table_html(operations, room.rows, room.paths // 5, places)
        if len(places) == len(entry.places) and all(place.depth <= 1 for place in entry.places):
            table = f"<details><summary>The same rows as the tree, since each has one caller</summary>{table}</details>"
        yield section_html("Operations", about, table)
    if latency := pipeline.latencies:
        what = unit if pipeline.entry and pipeline.entry.iterations else f"call of {pipeline.pacer.name}"
        by_stage = "".join(
            f'<h3>By stage</h3><p class="soft">{text(table.caption)}</p>{table_html(table)}'
            for table in serving.stage_latency_table(pipeline)
        )
        yield section_html("Latency", f"How long each {what} took.", charts.histogram(latency) + by_stage)
    yield entry.over_time
    yield timelines_section(overview, pipeline, room.rows)
    yield blocks_html(
        [*serving.batch_sizes_table(pipeline), *serving.processes_table(pipeline, overview.run)], room.rows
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
    return Table("Machine", {"Property": ColumnKind.TEXT, "Value": ColumnKind.TEXT}, rows)
