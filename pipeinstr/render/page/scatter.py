"""A scatter plot with its best points joined."""

from __future__ import annotations

import math
from typing import NamedTuple

from pipeinstr.render.page.document import text

_LEFT, _RIGHT, _TOP, _BOTTOM, _WIDTH, _HEIGHT = 70, 780, 20, 340, 800, 390
_LABELLED = 16


class Point(NamedTuple):
    x: float
    y: float
    label: str
    is_best: bool


def scatter(points: list[Point], x_title: str, y_title: str, x_limit: float | None) -> str:
    x_ticks, y_ticks = _ticks([point.x for point in points]), _ticks([point.y for point in points])

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * x / x_ticks[-1], 1)

    def up(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * y / y_ticks[-1], 1)

    parts = [
        *(f'<path d="M{_LEFT} {up(y)}H{_RIGHT}" stroke="var(--line)"/>' for y in y_ticks),
        *(f'<text x="{_LEFT - 8}" y="{up(y) + 4}" text-anchor="end">{y:,g}</text>' for y in y_ticks),
        *(f'<text x="{across(x)}" y="{_BOTTOM + 18}" text-anchor="middle">{x:,g}</text>' for x in x_ticks),
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 8}" text-anchor="middle">{x_title}</text>',
        f'<text transform="translate(14 {_BOTTOM / 2}) rotate(-90)" text-anchor="middle">{y_title}</text>',
    ]
    if x_limit is not None and x_limit <= x_ticks[-1]:
        parts.append(f'<path d="M{across(x_limit)} {_TOP}V{_BOTTOM}" stroke="var(--soft)" stroke-dasharray="5"/>')
        parts.append(f'<text x="{across(x_limit) + 5}" y="{_BOTTOM - 8}">limit</text>')
    joined = " ".join(f"{across(point.x)},{up(point.y)}" for point in sorted(points) if point.is_best)
    parts.append(f'<polyline points="{joined}" fill="none" stroke="var(--inference)" stroke-width="2"/>')
    for point in points:
        x, y, title = across(point.x), up(point.y), f"<title>{text(point.label)}</title>"
        if point.is_best:
            parts.append(f'<path d="M{x} {y - 8}l8 8-8 8-8-8z" fill="var(--inference)">{title}</path>')
        else:
            parts.append(f'<circle cx="{x}" cy="{y}" r="5" fill="var(--accent)">{title}</circle>')
        if point.is_best or len(points) <= _LABELLED:
            anchor, shift = ("start", 10) if x < _WIDTH * 0.7 else ("end", -10)
            parts.append(f'<text x="{x + shift}" y="{y + 17}" text-anchor="{anchor}">{text(point.label, 50)}</text>')
    label = f"{y_title} against {x_title}"
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _ticks(values: list[float]) -> list[float]:
    """Round numbers from 0 to just past the largest value."""
    largest = max(values, default=0) or 1
    unit = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 > largest)
    return [step * number for number in range(int(largest / step) + 2)]
