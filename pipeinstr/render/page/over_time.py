"""An entry point's latency and stages, window by window."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.over_time import Period, over_time, timed_nodes, utc
from pipeinstr.analysis.wording import counted
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.windows import SECOND_NS, row_key
from pipeinstr.render.page.charts import LegendItem, legend, ms
from pipeinstr.render.page.document import left_out, section_html

_FEWEST_WINDOWS = 3  # even the shortest run may fall into two
_MAX_WINDOWS = 120
_TOWERS = 5  # times the height of the others, for a column to be cut off
_HEADROOM = 1.25  # over the others, where one is
_LABELS_AT = ((0, ""), (0.2, "minor"), (0.4, ""), (0.6, "minor"))  # along the axis; a phone leaves the minor ones out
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
    with_gaps = _with_gaps(periods)
    times = _time_axis(with_gaps)
    content = _latency_chart(with_gaps, times) + _stage_chart(with_gaps, times)
    content += left_out(len(with_calls) - len(periods), "earlier window")
    return section_html("Over Time", _about(pipeline, periods), content)


def _about(pipeline: Pipeline, periods: list[Period]) -> str:
    shortest = _length(min(period.seconds for period in periods))
    longest = _length(max(period.seconds for period in periods))
    lengths = shortest if shortest == longest else f"{shortest} to {longest}; older ones are longer"
    about = f"From {_clock(periods[0].start)} UTC on, each column is a window of {lengths}."
    if pipeline.pacer is not pipeline.entry:
        about += f" Latency is that of {pipeline.pacer.name}."
    if pipeline.is_loop:
        about += " Windows hold timed calls only, so the time between those is left out."
    elif pipeline.sampled:
        about += " Windows hold timed calls only, so sampled rows count as their caller's own time."
    if is_side_by_side(pipeline.roots):
        about += " Calls that ran side by side are added up."
    return about


def _with_gaps(periods: list[Period]) -> list[Period]:
    """Each stretch without a call becomes one period, however long it is."""
    filled = periods[:1]
    for earlier, later in pairwise(periods):
        end = earlier.start + earlier.seconds
        if later.start > end:
            filled.append(Period(end, later.start - end, 0, None, None, {}))
        filled.append(later)
    return filled


def _time_axis(periods: list[Period]) -> str:
    """Columns differ in length, so a label is true only at the edge of one."""
    first = periods[0].start
    by_column: dict[int, str] = {}
    for position, css in sorted(_LABELS_AT, key=lambda label: label[1]):
        by_column.setdefault(round(position * len(periods)), css)

    def label(seconds: float) -> str:
        return _clock(seconds, first).replace(" ", "\n")  # a date beside its time would reach the next label

    labels = ""
    for at, css in sorted(by_column.items()):
        labels += f'<span class="{css}" style="margin-left:{at / len(periods):.3%}">{label(periods[at].start)}</span>'
    return f'<div class="times">{labels}<span>{label(periods[-1].start + periods[-1].seconds)}</span></div>'


def _clock(seconds: float, beside: float | None = None) -> str:
    return utc(round(seconds * SECOND_NS), None if beside is None else round(beside * SECOND_NS))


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
    heights = [sum(column.heights.values()) for column in columns if column.period.calls]
    top = _top_of_scale(heights)
    drawn = "".join(_column_html(column, top) for column in columns)
    scale = f"<span>{ms(top * NS_PER_MS)}</span><span>{ms(top * NS_PER_MS / 2)}</span><span>0</span>"
    if len(heights) < len(columns):
        items = [*items, LegendItem("gap", "No calls, not to scale")]
    notice = ""
    if max(heights) > top:
        tallest = ms(max(heights) * NS_PER_MS)
        notice = f'<p class="soft">A column under &#x25B2; is cut off. The tallest reaches {tallest}.</p>'
    return (
        f'<figure><h3>{title}</h3><div class="periods"><div class="scale">{scale}</div>'
        f'<div class="columns">{drawn}</div>{times}</div>{legend(items)}{notice}</figure>'
    )


def _top_of_scale(heights: list[float]) -> float:
    """A few columns that tower over the others, as a cold request's does, would leave those flat."""
    tallest_first = sorted(heights, reverse=True)
    few = min(max(len(heights) // 10, 2), (len(heights) - 1) // 2)
    for cut in range(few, 0, -1):
        if tallest_first[cut - 1] > _TOWERS * tallest_first[cut] > 0:
            return _HEADROOM * tallest_first[cut]
    return tallest_first[0] or 1


def _column_html(column: _Column, top_ms: float) -> str:
    period = column.period
    when = f"{_clock(period.start)} for {_length(period.seconds)}"
    if not period.calls:
        return f'<div class="gap" title="No calls from {when}"></div>'
    figures = ", ".join(f"{name} {ms(time * NS_PER_MS)}" for name, time in column.figures.items())
    parts = ""
    room = top_ms
    for name, time in column.heights.items():
        height = min(time, room)
        room -= height
        parts += f'<i class="{name}" style="height:{height / top_ms:.1%}"></i>'
    css = ' class="cut"' if sum(column.heights.values()) > top_ms else ""
    return f'<div{css} title="{when}, {counted(period.calls, "call")}: {figures}">{parts}</div>'


def _length(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return "1 s"
