"""A scatter plot with its best points joined, and labels that never overlap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeinstr.analysis.wording import listed
from pipeinstr.render.page.document import text
from pipeinstr.render.page.plot import HEIGHT, Plot, ticks

# The least and the most pixels across for which each set of labels is shown. plot.css switches between them.
_WIDTHS = {"narrow": (250, 560), "wide": (560, 1100)}
# In pixels: a character's width, a line's height, and the room around a dot.
_CHARACTER = 7.4
_LINE = 16
_RADIUS = 8
_LONGEST_LABEL = 40
_MOST_LABELS = 60


class Point(NamedTuple):
    x: float
    y: float
    number: int  # its label where there is no room for its name
    name: str
    is_joined: bool
    is_chosen: bool


class _Rectangle(NamedTuple):
    """Its sides are in pixels from `anchor`, which is a share of the plot's width."""

    anchor: float
    left: float
    right: float
    y: float

    def is_clear_of(self, other: _Rectangle, widths: Sequence[int]) -> bool:
        gaps = [(other.anchor - self.anchor) * width for width in widths]
        return (
            abs(self.y - other.y) >= _LINE
            or min(gaps) + other.left >= self.right
            or max(gaps) + other.right <= self.left
        )


class _Label(NamedTuple):
    words: str
    box: _Rectangle
    dot_y: float


def scatter(points: list[Point], x_title: str, y_title: str, x_limit: float | None) -> str:
    """The plot, and below it a sentence on anything that it leaves out."""
    notes = []
    furthest = max(point.x for point in points)
    highest = max(point.y for point in points)
    if x_limit is not None and x_limit > 2 * furthest:
        notes.append(f"The limit of {x_limit:g} ms is far to the right, and not drawn.")
        x_limit = None
    plot = Plot(ticks(1.05 * max(furthest, x_limit or 0)), ticks(1.1 * highest))

    marks = "" if x_limit is None else _limit(plot, x_limit)
    joined = [(point.x, point.y) for point in sorted(points) if point.is_joined]
    marks += plot.shape("polyline", "joined", joined)
    best_first = sorted(points, key=lambda point: (not point.is_chosen, not point.is_joined))
    unlabelled: set[int] = set()
    for css, widths in _WIDTHS.items():
        labels = _labels(plot, best_first, widths)
        unlabelled |= {point.number for point in points if point not in labels}
        drawn = "".join(_label_svg(point, label) for point, label in labels.items())
        marks += f'<g class="{css}">{drawn}</g>'
    for point in reversed(best_first):  # so that the best lies on top
        marks += _dot_svg(plot, point)

    if unlabelled:
        notes.append(f"Where the plot is crowded, these rows have no label: {listed(map(str, sorted(unlabelled)))}.")
    return plot.html(marks, x_title, y_title) + "".join(f'<p class="soft">{note}</p>' for note in notes)


def _limit(plot: Plot, x_limit: float) -> str:
    """A line at the limit, with what lies beyond it shaded."""
    at = plot.across(x_limit)
    anchor = "end" if at > 50 else "start"
    return (
        f'<rect class="beyond" x="{at}%" width="{100 - at:.2f}%" height="{HEIGHT}"/>'
        f'<line class="limit" x1="{at}%" x2="{at}%" y2="{HEIGHT}"/>'
        f'<text x="{at}%" y="-5" text-anchor="{anchor}">limit: {x_limit:g} ms</text>'
    )


def _dot_svg(plot: Plot, point: Point) -> str:
    if point.is_chosen:
        css = "dot chosen"
    elif point.is_joined:
        css = "dot filled"
    else:
        css = "dot"
    radius = 7 if point.is_chosen else 4.5
    return (
        f'<circle class="{css}" cx="{plot.across(point.x)}%" cy="{plot.down(point.y)}" r="{radius}">'
        f"<title>{text(point.name)}</title></circle>"
    )


def _labels(plot: Plot, points: list[Point], widths: Sequence[int]) -> dict[Point, _Label]:
    """Names if all of them fit, and else numbers."""
    labels = _placed_labels(plot, points, widths, with_names=True)
    if len(labels) == len(points):
        return labels
    return _placed_labels(plot, points, widths, with_names=False)


def _placed_labels(plot: Plot, points: list[Point], widths: Sequence[int], with_names: bool) -> dict[Point, _Label]:
    """Each point in turn takes the nearest free place, if there is one."""
    dots = {point: _Rectangle(plot.across(point.x) / 100, -_RADIUS, _RADIUS, plot.down(point.y)) for point in points}
    taken = list(dots.values())
    lines_away = 2 if with_names else 5
    labels = {}
    for point in points[:_MOST_LABELS]:
        words = _words(point, with_names)
        for box in _places(dots[point], _width_of(words), widths[0], lines_away):
            if all(box.is_clear_of(other, widths) for other in taken):
                labels[point] = _Label(words, box, dots[point].y)
                taken.append(box)
                break
    return labels


def _words(point: Point, with_name: bool) -> str:
    words = point.name if with_name and len(point.name) <= _LONGEST_LABEL else str(point.number)
    return f"{words} (best)" if point.is_chosen else words


def _width_of(words: str) -> float:
    """A character outside ASCII may be twice as wide."""
    wide = [character for character in words if not character.isascii()]
    return _CHARACTER * (len(words) + len(wide))


def _places(dot: _Rectangle, width: float, plot_width: int, lines_away: int) -> Iterator[_Rectangle]:
    """The places for a label that lie inside the plot, nearest first: right of its dot, left of it, or centred."""
    for lines in sorted(range(-lines_away, lines_away + 1), key=abs):
        for left in (_RADIUS + 2, -_RADIUS - 2 - width, -width / 2):
            start = dot.anchor * plot_width + left
            y = dot.y + lines * (_LINE + 1)
            if 0 <= start <= plot_width + _RADIUS - width and _LINE / 2 <= y <= HEIGHT - _LINE / 2:
                yield _Rectangle(dot.anchor, left, left + width, y)


def _label_svg(point: Point, label: _Label) -> str:
    """One that is not level with its dot has a line that leads there."""
    box = label.box
    if box.left > 0:
        x, anchor, leader_y = box.left, "start", box.y
    elif box.right < 0:
        x, anchor, leader_y = box.right, "end", box.y
    else:
        nearer_edge = box.y + _LINE / 2 if box.y < label.dot_y else box.y - _LINE / 2
        x, anchor, leader_y = 0, "middle", nearer_edge
    leader = ""
    if box.y != label.dot_y:
        leader = f'<line class="leader" y1="{label.dot_y}" x2="{x * 0.8:.1f}" y2="{leader_y:.1f}"/>'
    css = "label chosen" if point.is_chosen else "label"
    return (
        f'<svg x="{100 * box.anchor:.2f}%">{leader}<text class="{css}" x="{x:.1f}" '
        f'y="{box.y + 4:.1f}" text-anchor="{anchor}">{text(label.words)}</text></svg>'
    )
