"""An entry point's latency and stages, window by window."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.over_time import Period, over_time, timed_nodes, utc
from pipeinstr.analysis.wording import counted
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.windows import SECOND_NS, row_key
from pipeinstr.render.page.charts import LegendItem, axis, legend, ms
from pipeinstr.render.page.document import left_out, section_html

_FEWEST_WINDOWS = 3  # even the shortest run may fall into two
_MAX_WINDOWS = 120
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


class _Column(NamedTuple):
    """One window in a chart. Both dictionaries hold ms, by the class that gives each part its colour."""

    period: Period
    heights: dict[str, float]  # from the bottom up
    figures: dict[str, float]  # that it tells when pointed at


def over_time_section(pipeline: Pipeline, run: Run) -> str:
    """Empty unless it ran in enough windows to show a change."""
    # With only its own rows, since a page may do this for many entry points.
    windows = run.windows({row_key(node.id) for node in timed_nodes(pipeline)})
    only_its_rows = replace(run, shards=[Shard(windows=windows)])
    with_calls = [period for period in over_time(pipeline, only_its_rows) if period.calls]
    periods = with_calls[-_MAX_WINDOWS:]
    if len(periods) < _FEWEST_WINDOWS:
        return ""
    times = _time_axis(periods)
    content = _latency_chart(periods, times) + _stage_chart(periods, times)
    content += left_out(len(with_calls) - len(periods), "earlier window")
    return section_html("Over Time", _about(pipeline, periods), content)


def _about(pipeline: Pipeline, periods: list[Period]) -> str:
    shortest = _length(min(period.seconds for period in periods))
    longest = _length(max(period.seconds for period in periods))
    lengths = shortest if shortest == longest else f"{shortest} to {longest}; older ones are longer"
    about = f"Each column is a window of {lengths}. Windows without a call are left out."
    if pipeline.pacer is not pipeline.entry:
        about += f" Latency is that of {pipeline.pacer.name}."
    if pipeline.is_loop:
        about += " Windows hold timed calls only, so the time between those is left out."
    elif pipeline.sampled:
        about += " Windows hold timed calls only, so sampled rows count as their caller's own time."
    if is_side_by_side(pipeline.roots):
        about += " Calls that ran side by side are added up."
    return about


def _time_axis(periods: list[Period]) -> str:
    central = periods[len(periods) // 2]
    middle = central.start
    if len(periods) % 2:  # the middle of the axis is then the middle of a column
        middle += central.seconds / 2
    start_ns = round(periods[0].start * SECOND_NS)
    middle_ns = round(middle * SECOND_NS)
    end_ns = round((periods[-1].start + periods[-1].seconds) * SECOND_NS)
    return axis(f"{utc(start_ns)} UTC", utc(middle_ns, start_ns), utc(end_ns, start_ns))


def _latency_chart(periods: list[Period], times: str) -> str:
    columns = []
    for period in periods:
        p50 = period.p50_ms or 0
        p99 = period.p99_ms or 0
        columns.append(_Column(period, heights={"p50": p50, "p99": p99 - p50}, figures={"p50": p50, "p99": p99}))
    return _chart("Latency", columns, times, [LegendItem("p50", "p50"), LegendItem("p99", "p99")])


def _stage_chart(periods: list[Period], times: str) -> str:
    columns = []
    for period in periods:
        means = {stage: time / period.calls for stage, time in period.stage_ms.items() if time > 0}
        columns.append(_Column(period, heights=means, figures=means))
    stages = dict.fromkeys(stage for column in columns for stage in column.heights)
    return _chart("Stages, mean per call", columns, times, [LegendItem(stage, stage.capitalize()) for stage in stages])


def _chart(title: str, columns: list[_Column], times: str, items: list[LegendItem]) -> str:
    top = max(sum(column.heights.values()) for column in columns) or 1
    drawn = "".join(_column_html(column, top) for column in columns)
    scale = f"<span>{ms(top * NS_PER_MS)}</span><span>{ms(top * NS_PER_MS / 2)}</span><span>0</span>"
    return (
        f'<figure><h3>{title}</h3><div class="periods"><div class="scale">{scale}</div>'
        f'<div class="columns">{drawn}</div>{times}</div>{legend(items)}</figure>'
    )


def _column_html(column: _Column, top_ms: float) -> str:
    period = column.period
    when = f"{utc(round(period.start * SECOND_NS))} for {_length(period.seconds)}, {counted(period.calls, 'call')}"
    figures = ", ".join(f"{name} {ms(time * NS_PER_MS)}" for name, time in column.figures.items())
    parts = "".join(
        f'<i class="{name}" style="height:{time / top_ms:.1%}"></i>' for name, time in column.heights.items()
    )
    return f'<div title="{when}: {figures}">{parts}</div>'


def _length(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return "1 s"
