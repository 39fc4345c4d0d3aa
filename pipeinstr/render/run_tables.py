"""The tables and sentences about a run as a whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis import costs
from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.wording import duration
from pipeinstr.model.labels import WAIT_COUNTERS
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render.cells import share
from pipeinstr.render.entry_tables import (
    MAX_TABLE_SETS,
    short_table,
    summary_table,
)
from pipeinstr.render.table import (
    ColumnKind,
    Conclusion,
    ReportBlock,
    Table,
)

_SMALLEST_SHARE = 0.005


def warmup_tables(pipelines: list[Pipeline]) -> Iterator[ReportBlock]:
    for pipeline in pipelines[:MAX_TABLE_SETS]:
        yield replace(summary_table(pipeline), title="Warmup Data", is_main=False)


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


def largest_own_time(pipeline: Pipeline) -> Iterator[Conclusion]:
    for cost in costs.by_operation([cost for cost in costs.costs_of(pipeline) if cost.stage and not cost.sampled])[:1]:
        yield Conclusion(f"Largest operation by its own time: {cost.operation}, {cost.share:.1%} of the whole.")
