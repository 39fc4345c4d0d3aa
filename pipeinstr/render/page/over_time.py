"""An entry point's latency and stages, window by window."""

from __future__ import annotations

from dataclasses import replace

from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.over_time import Period, over_time, timed_nodes, utc
from pipeinstr.analysis.wording import counted
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.windows import SECOND_NS, row_key
from pipeinstr.render.page.charts import axis, legend, ms
from pipeinstr.render.page.document import left_out, section_html

_FEWEST_WINDOWS, _MAX_WINDOWS = 3, 120  # even the shortest run may fall into two
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def over_time_section(pipeline: Pipeline, run: Run) -> str:
    """Empty unless it ran in enough windows to show a change."""
    # With only its own rows, since a page may do this for many entry points.
    windows = run.windows({row_key(node.id) for node in timed_nodes(pipeline)})
    every = [period for period in over_time(pipeline, replace(run, shards=[Shard(windows=windows)])) if period.calls]
    if len(periods := every[-_MAX_WINDOWS:]) < _FEWEST_WINDOWS:
        return ""
    shortest, longest = (_length(pick(period.seconds for period in periods)) for pick in (min, max))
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
    first, last = periods[0], periods[-1]
    moments = [first.start, periods[len(periods) // 2].start + _half_if_odd(periods), last.start + last.seconds]
    start, middle, end = (round(moment * SECOND_NS) for moment in moments)
    times = axis(f"{utc(start)} UTC", utc(middle, start), utc(end, start))
    content = _latency_chart(periods, times) + _stage_chart(periods, times)
    return section_html("Over Time", about, content + left_out(len(every) - len(periods), "earlier window"))


def _half_if_odd(periods: list[Period]) -> float:
    """The middle of the axis is then the middle of a column."""
    return periods[len(periods) // 2].seconds / 2 * (len(periods) % 2)


def _latency_chart(periods: list[Period], times: str) -> str:
    columns = []
    for period in periods:
        p50, p99 = period.p50_ms or 0, period.p99_ms or 0
        columns.append((period, {"p50": p50, "p99": p99 - p50}, {"p50": p50, "p99": p99}))
    return _columns("Latency", columns, times)


def _stage_chart(periods: list[Period], times: str) -> str:
    means = [{stage: time / period.calls for stage, time in period.stage_ms.items() if time > 0} for period in periods]
    return _columns("Stages, mean per call", list(zip(periods, means, means, strict=True)), times)


def _columns(title: str, columns: list[tuple[Period, dict[str, float], dict[str, float]]], times: str) -> str:
    """Each column has its window, the heights of its parts from the bottom up, and the figures that it tells."""
    top, drawn = max(sum(heights.values()) for _, heights, _ in columns) or 1, []
    for period, heights, figures in columns:
        when = f"{utc(round(period.start * SECOND_NS))} for {_length(period.seconds)}, {counted(period.calls, 'call')}"
        told = ", ".join(f"{name} {ms(time * NS_PER_MS)}" for name, time in figures.items())
        parts = "".join(f'<i class="{name}" style="height:{time / top:.1%}"></i>' for name, time in heights.items())
        drawn.append(f'<div title="{when}: {told}">{parts}</div>')
    names = dict.fromkeys(name for _, heights, _ in columns for name in heights)
    scale = f"<span>{ms(top * NS_PER_MS)}</span><span>{ms(top * NS_PER_MS / 2)}</span><span>0</span>"
    return (
        f'<figure><h3>{title}</h3><div class="periods"><div class="scale">{scale}</div>'
        f'<div class="columns">{"".join(drawn)}</div>{times}</div>'
        f"{legend((name, name if name[-1].isdigit() else name.capitalize(), '') for name in names)}</figure>"
    )


def _length(seconds: float) -> str:
    return next((f"{seconds / size:.3g} {unit}" for unit, size in _UNITS if seconds >= size), "1 s")
