"""A chart of ratios with their intervals, on a logarithmic scale, against 1 and the threshold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeinstr.analysis.compare.ratios import Ratio
from pipeinstr.render.page.document import text

_WIDEST = 10  # the ratio at which the scale ends, so that one vague interval does not flatten the rest


class Interval(NamedTuple):
    name: str
    ratio: Ratio
    remark: str = ""
    css: str = ""  # "worse" or "fine"


def intervals_html(intervals: Sequence[Interval], threshold: float) -> str:
    limit = 1 + threshold
    ends = [min(max(end, 1 / _WIDEST), _WIDEST) for interval in intervals for end in interval.ratio if end]
    low, high = math.log(min(1, *ends, 1)), math.log(max(limit, *ends, 1.01))
    low, high = low - (high - low) / 8, high + (high - low) / 12

    def across(ratio: float) -> float:
        return round(100 * min(max((math.log(ratio) - low) / (high - low), 0), 1), 2)

    one, edge = across(1), across(limit)
    lines = "".join(
        f'<line class="{css}" x1="{x}%" x2="{x}%" y2="100%"/>' for css, x in (("one", one), ("limit", edge))
    )
    names = _text(one, -4, "end", "same") + _text(edge, 4, "start", f"+{threshold * 100:g}%")
    rows = [_row("", names, "", "")]
    for name, (estimate, least, most), remark, css in intervals:
        marks, figure = lines, "no ratio"
        if estimate:
            marks, figure = marks + f'<circle cx="{across(estimate)}%" cy="50%" r="4.5"/>', f"{estimate:,.2f}"
        if least and most:
            marks += f'<line class="range" x1="{across(least)}%" x2="{across(most)}%" y1="50%" y2="50%"/>'
            marks += _arrow(0, 7) * (across(least) == 0) + _arrow(100, -7) * (across(most) == 100)
            figure += f" ({least:,.2f} to {most:,.2f})" if most < 1000 else " (too vague)"
        rows.append(_row(text(name), marks, figure + f"<small>{text(remark)}</small>" * bool(remark), css))
    scale = "".join(_text(across(tick), 0, "middle", f"{tick:g}", "tick") for tick in _ticks(low, high))
    return f'<ul class="intervals">{"".join(rows)}{_row("", scale, "", "")}</ul>'


def _ticks(low: float, high: float) -> list[float]:
    """1, and on each side of it the round ratios that are far enough apart for a phone."""
    found, gap = [1.0], (high - low) / 7
    for side in ((1.01, 1.02, 1.05, 1.1, 1.2, 1.3, 1.5, 2, 3, 5, 10), (0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.2, 0.1)):
        for tick in side:
            if low <= math.log(tick) <= high and all(abs(math.log(tick / other)) >= gap for other in found):
                found.append(tick)
    return found


def _row(name: str, marks: str, figure: str, css: str) -> str:
    return (
        f'<li class="{css}"{"" if figure else " aria-hidden=true"}><span>{name}</span>'
        f'<div><svg aria-hidden="true">{marks}</svg></div><span>{figure}</span></li>'
    )


def _text(x: float, shift: int, anchor: str, content: str, css: str = "") -> str:
    return f'<text class="{css}" x="{x}%" dx="{shift}" y="70%" text-anchor="{anchor}">{content}</text>'


def _arrow(x: int, length: int) -> str:
    """The interval goes on past the scale."""
    return f'<svg x="{x}%" y="50%"><path class="cut" d="M{-length} 0l{length} -5v10z"/></svg>'
