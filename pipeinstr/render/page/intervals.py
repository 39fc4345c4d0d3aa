"""A chart of ratios with their intervals, on a logarithmic scale, against 1 and the threshold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeinstr.analysis.compare.ratios import Ratio
from pipeinstr.render.comparison import USELESS_RATIO
from pipeinstr.render.page.document import text

_WIDEST = 10  # the ratio at which the scale ends, so that one vague interval does not flatten the rest
_TICKS_ABOVE = (1.01, 1.02, 1.05, 1.1, 1.2, 1.3, 1.5, 2, 3, 5, 10)
_TICKS_BELOW = (0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.2, 0.1)


class Interval(NamedTuple):
    name: str
    ratio: Ratio
    remark: str = ""
    css: str = ""  # "worse" or "fine"


class _RatioScale(NamedTuple):
    """Its ends are the logarithms of ratios."""

    low: float
    high: float

    def across(self, ratio: float) -> float:
        """In percent of the width. A ratio past an end is drawn at that end."""
        position = (math.log(ratio) - self.low) / (self.high - self.low)
        return round(100 * min(max(position, 0), 1), 2)

    def ticks(self) -> list[float]:
        """1, and on each side of it the round ratios that are far enough apart for a phone."""
        gap = (self.high - self.low) / 7
        found = [1.0]
        for tick in (*_TICKS_ABOVE, *_TICKS_BELOW):
            is_inside = self.low <= math.log(tick) <= self.high
            is_apart = all(abs(math.log(tick / other)) >= gap for other in found)
            if is_inside and is_apart:
                found.append(tick)
        return found


def intervals_html(intervals: Sequence[Interval], threshold: float) -> str:
    scale = _scale_for(intervals, 1 + threshold)
    one = scale.across(1)
    limit = scale.across(1 + threshold)
    guides = _guide("one", one) + _guide("limit", limit)
    guide_names = _text(one, -4, "end", "same") + _text(limit, 4, "start", f"+{threshold * 100:g}%")
    rows = _scale_row(guide_names)
    for interval in intervals:
        marks = guides + _marks(interval.ratio, scale)
        rows += _row(f'class="{interval.css}"', text(interval.name), marks, _figure(interval))
    ticks = [_text(scale.across(tick), 0, "middle", f"{tick:g}", "tick") for tick in scale.ticks()]
    rows += _scale_row("".join(ticks))
    return f'<ul class="intervals">{rows}</ul>'


def _scale_for(intervals: Sequence[Interval], limit: float) -> _RatioScale:
    """It holds 1, the limit and the intervals, with a margin on each side."""
    ends = [1, 1.01]
    for interval in intervals:
        ends += [min(max(end, 1 / _WIDEST), _WIDEST) for end in interval.ratio if end]
    low = math.log(min(ends))
    high = math.log(max(limit, *ends))
    return _RatioScale(low - (high - low) / 8, high + (high - low) / 12)


def _marks(ratio: Ratio, scale: _RatioScale) -> str:
    """A dot for the estimate, and a bar for its interval."""
    marks = ""
    if ratio.estimate:
        marks += f'<circle cx="{scale.across(ratio.estimate)}%" cy="50%" r="4.5"/>'
    if ratio.low and ratio.high:
        left = scale.across(ratio.low)
        right = scale.across(ratio.high)
        marks += f'<line class="range" x1="{left}%" x2="{right}%" y1="50%" y2="50%"/>'
        if left == 0:
            marks += _arrow(0, 7)
        if right == 100:
            marks += _arrow(100, -7)
    return marks


def _figure(interval: Interval) -> str:
    estimate, low, high = interval.ratio
    figure = f"{estimate:,.2f}" if estimate else "no ratio"
    if low and high:
        figure += f" ({low:,.2f} to {high:,.2f})" if high < USELESS_RATIO else " (too vague)"
    if interval.remark:
        figure += f"<small>{text(interval.remark)}</small>"
    return figure


def _guide(css: str, x: float) -> str:
    return f'<line class="{css}" x1="{x}%" x2="{x}%" y2="100%"/>'


def _scale_row(marks: str) -> str:
    """It means nothing to a screen reader."""
    return _row('class="" aria-hidden=true', "", marks, "")


def _row(attributes: str, name: str, marks: str, figure: str) -> str:
    drawing = f'<div><svg aria-hidden="true">{marks}</svg></div>'
    return f"<li {attributes}><span>{name}</span>{drawing}<span>{figure}</span></li>"


def _text(x: float, shift: int, anchor: str, content: str, css: str = "") -> str:
    return f'<text class="{css}" x="{x}%" dx="{shift}" y="70%" text-anchor="{anchor}">{content}</text>'


def _arrow(x: int, length: int) -> str:
    """The interval goes on past the scale."""
    return f'<svg x="{x}%" y="50%"><path class="cut" d="M{-length} 0l{length} -5v10z"/></svg>'
