"""The tables and sentences about a run as a whole."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis import costs
from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.wording import WALL_WORDS, counted, duration, listed
from pipeinstr.model.labels import WAIT_COUNTERS
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render.cells import SMALLEST_SHARE, share
from pipeinstr.render.entry_tables import totals_of, warmup_of
from pipeinstr.render.subjects import MAX_TABLE_SETS, RunSubject
from pipeinstr.render.table import ColumnKind, Conclusion, Notes, ReportBlock, Table

_COST_COLUMNS = {
    "Operation": ColumnKind.TEXT,
    "Location": ColumnKind.LOCATION,
    "Total": ColumnKind.TIME,
    "Share": ColumnKind.SHARE,
    "Waiting": ColumnKind.SHARE,
    "Inside": ColumnKind.TEXT,
}


def warmup_tables(run: RunSubject) -> Iterator[Table]:
    """The call-tree view has them only if there is nothing else to show."""
    if run.with_stages or not run.overview.roots:
        for pipeline in run.overview.warmup_pipelines[:MAX_TABLE_SETS]:
            yield warmup_of(pipeline)


def setup_table(run: RunSubject) -> Iterator[Table]:
    """What ran before the entry points."""
    if run.with_stages and run.overview.setup:
        yield totals_of(run.overview.setup, "Set-up")


def called_once_table(run: RunSubject) -> Iterator[Table]:
    """The set-up of all the entry points."""
    roots = [root for pipeline in run.overview.pipelines for root in pipeline.setup]
    if roots:
        yield totals_of(roots, "Called Once")


def outside_table(run: RunSubject) -> Iterator[Table]:
    if run.with_stages and run.overview.program:
        rows = [_cost_cells(cost) for cost in _worth_showing(run.overview.program)]
        caption = "ms of your own code, sampled, without imports"
        yield Table("Outside the Entry Points", _COST_COLUMNS, rows, caption, rank_by="Total")


def background_table(run: RunSubject) -> Iterator[Table]:
    if run.with_stages and run.overview.background:
        rows = []
        for cost in _worth_showing(run.overview.background):
            where = cost.runner.name if cost.runner else None
            rows.append([where, *_cost_cells(cost)])
        columns = {"Where": ColumnKind.TEXT} | _COST_COLUMNS
        yield Table("Background", columns, rows, "ms, and the share of their own time", rank_by="Total")


def _cost_cells(cost: Cost) -> list[object]:
    return [cost.name, cost.location, cost.ms, cost.share, cost.waiting, cost.inside]


def _worth_showing(candidates: list[Cost]) -> list[Cost]:
    large = [cost for cost in candidates if cost.share >= SMALLEST_SHARE]
    return large or candidates


def counter_table(run: RunSubject) -> Iterator[Table]:
    rows = []
    for path in walk(run.overview.roots):
        node = path[-1]
        for name, total in _counters_of(path):
            rows.append([path_name(path), name, total, share(total, node.calls), share(total * 1e9, node.total_ns)])
    if rows:
        columns = dict.fromkeys(("Operation", "Counter"), ColumnKind.TEXT)
        columns |= dict.fromkeys(("Total", "Per Call", "Per Second"), ColumnKind.COUNT)
        yield Table("Counters", columns, rows, "per second of the operation's time")


def _counters_of(path: tuple[Node, ...]) -> Iterator[tuple[str, float]]:
    node = path[-1]
    if len(path) > 1 and node.items:  # an outermost operation's items are its Instances
        yield "items", node.items
    for name, total in node.counters.items():
        if name not in WAIT_COUNTERS:  # the report gives those in sentences
            yield name, total


def notes(run: RunSubject) -> Iterator[Notes]:
    sentences = [note.text for note in run.overview.notes(run.with_stages)]
    if sentences:
        yield Notes(sentences)


def machine_table(run: RunSubject) -> Iterator[Table]:
    processes = [shard.process for shard in run.overview.run.shards if shard.process.host]
    if not processes:
        return
    versions = max((process.versions for process in processes), key=len)
    load = processes[0].load
    facts = {
        "Host": [process.host for process in processes],
        "CPU": [f"{process.cpu}, {counted(process.cores, 'core')}" for process in processes],
        "Devices": [device for process in processes for device in process.devices],
        "Threads": [f"{name} {count}" for process in processes for name, count in process.threads.items()],
        "Load": [] if load is None else [str(load)],
        "Versions": [", ".join(f"{name} {version}" for name, version in versions.items())],
        "Git commit": [process.git_commit for process in processes if process.git_commit],
    }
    rows = [[name, listed(values)] for name, values in facts.items() if any(values)]
    yield Table("Machine", {"Property": ColumnKind.TEXT, "Value": ColumnKind.TEXT}, rows)


def wall_line(run: RunSubject) -> Iterator[str]:
    overview = run.overview
    if overview.sampler or overview.run.auto:
        parts = [f"{WALL_WORDS[name]} {duration(time)}" for name, time in overview.wall._asdict().items() if time]
        if parts:
            yield f"The whole run took {duration(sum(overview.wall))}: {', '.join(parts)}."


def conclusion(run: RunSubject) -> Iterator[ReportBlock]:
    """The verdict, which speaks of stages. The call-tree view names its largest operation instead."""
    overview = run.overview
    if run.with_stages and overview.has_rows:
        yield from wall_line(run)
        yield Conclusion(overview.verdict)
    elif overview.pipelines:
        yield from _largest_own_time(overview.pipelines[0])


def _largest_own_time(pipeline: Pipeline) -> Iterator[Conclusion]:
    timed = [cost for cost in costs.costs_of(pipeline) if cost.stage and not cost.sampled]
    if ranked := costs.by_operation(timed):
        largest = ranked[0]
        yield Conclusion(f"Largest operation by its own time: {largest.operation}, {largest.share:.1%} of the whole.")
