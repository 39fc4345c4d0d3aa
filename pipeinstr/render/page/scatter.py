"""A scatter plot with its best points joined, and labels that never overlap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeinstr.analysis.wording import listed
from pipeinstr.render.page.document import text
from pipeinstr.render.page.plot import HEIGHT, Plot, ticks

# The least and the most pixels across for which each set of labels is shown. plot.css switches between them.
_WIDTHS = {"narrow": (250, 560), "wide": (560, 1100)}
_CHARACTER, _LINE, _RADIUS = 7.4, 16, 8  # pixels
_LONGEST_LABEL, _MOST_LABELS = 40, 60


class Point(NamedTuple):
    x: float
    y: float
    number: int  # its label where there is no room for its name
    name: str
    is_joined: bool
    is_chosen: bool


class _Box(NamedTuple):
    """Its sides are in pixels from `anchor`, which is a share of the plot's width."""

    anchor: float
    left: float
    right: float
    y: float

    def is_clear_of(self, other: _Box, widths: Sequence[int]) -> bool:
        gaps = [(other.anchor - self.anchor) * width for width in widths]
        return (
            abs(self.y - other.y) >= _LINE
            or min(gaps) + other.left >= self.right
            or max(gaps) + other.right <= self.left
        )


def scatter(points: list[Point], x_title: str, y_title: str, x_limit: float | None) -> str:
    furthest = max(point.x for point in points)
    is_limit_near = x_limit is not None and x_limit <= 2 * furthest
    plot = Plot(
        ticks(1.05 * max(furthest, (x_limit or 0) * is_limit_near)), ticks(1.1 * max(point.y for point in points))
    )
    marks, notes = [], []
    if x_limit is not None and is_limit_near:
        at = plot.across(x_limit)
        marks.append(
            f'<rect class="beyond" x="{at}%" width="{100 - at:.2f}%" height="{HEIGHT}"/>'
            f'<line class="limit" x1="{at}%" x2="{at}%" y2="{HEIGHT}"/>'
            f'<text x="{at}%" y="-5" text-anchor="{"end" if at > 50 else "start"}">limit: {x_limit:g} ms</text>'
        )
    elif x_limit is not None:
        notes.append(f"The limit of {x_limit:g} ms is far to the right, and not drawn.")
    marks.append(plot.shape("polyline", "joined", ((p.x, p.y) for p in sorted(points) if p.is_joined)))
    points = sorted(points, key=lambda point: (not point.is_chosen, not point.is_joined))
    unlabelled: set[int] = set()
    for css, widths in _WIDTHS.items():
        labels = _labels(plot, points, widths)
        unlabelled |= {point.number for point in points if point not in labels}
        marks.append(f'<g class="{css}">{"".join(_label(point, *label) for point, label in labels.items())}</g>')
    for point in reversed(points):
        css, radius = ("dot chosen", 7) if point.is_chosen else ("dot filled" if point.is_joined else "dot", 4.5)
        marks.append(
            f'<circle class="{css}" cx="{plot.across(point.x)}%" cy="{plot.down(point.y)}" r="{radius}">'
            f"<title>{text(point.name)}</title></circle>"
        )
    if unlabelled:
        notes.append(f"Where the plot is crowded, these rows have no label: {listed(map(str, sorted(unlabelled)))}.")
    return plot.html("".join(marks), x_title, y_title) + "".join(f'<p class="soft">{note}</p>' for note in notes)


def _labels(plot: Plot, points: list[Point], widths: Sequence[int]) -> dict[Point, tuple[str, _Box, float]]:
    """Each one's text, its box, and its dot's y. Names if all of them fit, and else numbers."""
    dots = {point: _Box(plot.across(point.x) / 100, -_RADIUS, _RADIUS, plot.down(point.y)) for point in points}
    for with_names in (True, False):
        labels, taken = {}, list(dots.values())
        for point in points[:_MOST_LABELS]:
            is_named = with_names and len(point.name) <= _LONGEST_LABEL
            label = (point.name if is_named else str(point.number)) + " (best)" * point.is_chosen
            # A character outside ASCII may be twice as wide.
            width = _CHARACTER * (len(label) + sum(not character.isascii() for character in label))
            places = _places(dots[point], width, widths[0], 2 if with_names else 5)
            if box := next((b for b in places if all(b.is_clear_of(other, widths) for other in taken)), None):
                labels[point] = label, box, dots[point].y
                taken.append(box)
        if len(labels) == len(points):
            break
    return labels


def _places(dot: _Box, width: float, plot_width: int, lines_away: int) -> Iterator[_Box]:
    """Those inside the plot, nearest first."""
    for lines in sorted(range(-lines_away, lines_away + 1), key=abs):
        for left in (_RADIUS + 2, -_RADIUS - 2 - width, -width / 2):
            start, y = dot.anchor * plot_width + left, dot.y + lines * (_LINE + 1)
            if 0 <= start <= plot_width + _RADIUS - width and _LINE / 2 <= y <= HEIGHT - _LINE / 2:
                yield _Box(dot.anchor, left, left + width, y)


def _label(point: Point, label: str, box: _Box, dot_y: float) -> str:
    x, anchor = (box.left, "start") if box.left > 0 else (box.right, "end") if box.right < 0 else (0, "middle")
    end_y = box.y if x else box.y + (_LINE if box.y < dot_y else -_LINE) / 2
    leader = f'<line class="leader" y1="{dot_y}" x2="{x * 0.8:.1f}" y2="{end_y:.1f}"/>' * (box.y != dot_y)
    return (
        f'<svg x="{100 * box.anchor:.2f}%">{leader}<text class="label{" chosen" * point.is_chosen}" x="{x:.1f}" '
        f'y="{box.y + 4:.1f}" text-anchor="{anchor}">{text(label)}</text></svg>'
    )
