"""The axes of a plot. Across is in percent and down in pixels, so that text keeps its size on any screen."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from pipeinstr.render.page.document import text

PLOT_STYLES = ("plot.css",)
HEIGHT = 300


class Plot(NamedTuple):
    x_ticks: list[float]
    y_ticks: list[float]

    def across(self, x: float) -> float:
        return round(100 * x / self.x_ticks[-1], 2)

    def down(self, y: float) -> float:
        return round(HEIGHT * (1 - y / self.y_ticks[-1]), 1)

    def shape(self, tag: str, css: str, points: Iterable[tuple[float, float]]) -> str:
        """A polygon or a polyline. Those take no percentages, so they are stretched instead."""
        corners = " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)
        shape = f'<{tag} class="{css}" points="{corners}"/>'
        return f'<svg viewBox="0 0 100 {HEIGHT}" preserveAspectRatio="none">{shape}</svg>'

    def html(self, marks: str, x_title: str, y_title: str) -> str:
        """The whole figure, with `marks` drawn over its grid."""
        return (
            f'<figure class="plot"><p class="soft">{text(y_title)}</p><div><svg width="100%" height="{HEIGHT}" '
            f'role="group" aria-label="{text(y_title)} against {text(x_title)}">{self._grid()}{marks}</svg></div>'
            f'<p class="soft across">{text(x_title)}</p></figure>'
        )

    def _grid(self) -> str:
        grid = ""
        for tick in self.y_ticks:
            y = self.down(tick)
            grid += f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>'
            grid += f'<text class="tick" x="-8" y="{y + 4}" text-anchor="end">{_tick(tick)}</text>'
        for tick in self.x_ticks:
            x = self.across(tick)
            grid += f'<line class="grid" x1="{x}%" x2="{x}%" y2="{HEIGHT + 4}"/>'
            grid += f'<text class="tick" x="{x}%" y="{HEIGHT + 18}" text-anchor="middle">{_tick(tick)}</text>'
        return grid


def ticks(largest: float, smallest_step: float = 0) -> list[float]:
    """At most seven round numbers, from 0 to `largest` or just past it."""
    largest = largest or 1
    unit = 10.0 ** math.floor(math.log10(largest / 5))
    round_steps = [unit * factor for factor in (1, 2, 5, 10)]
    step = min(step for step in round_steps if step * 6 >= largest)
    step = max(step, smallest_step)
    return [step * number for number in range(math.ceil(largest / step) + 1)]


def _tick(value: float) -> str:
    """Short enough for a phone."""
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    if value >= 1e4:
        return f"{value / 1e3:g}k"
    return f"{value:,g}"
