"""The report's charts, as positioned HTML, so that they fit any width and their labels stay text."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.entries.whole_run import Wall
from pipeinstr.analysis.wording import duration
from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.labels import QUEUE
from pipeinstr.model.tree import Node
from pipeinstr.render.cells import latency_cells
from pipeinstr.render.page.document import text
from pipeinstr.render.table import readable_number

_BINS = 48
_LABELLED_WIDTH = 0.05


def ms(time_ns: float) -> str:
    return f"{readable_number(time_ns / NS_PER_MS)} ms"


def colour_of(node: Node, stage: str | None) -> str:
    """The class that gives a call its colour in every chart."""
    return QUEUE if node.form == QUEUE else stage or "other"


def whole_run_bar(wall: Wall) -> str:
    total = sum(wall) or 1
    parts = [(name, time / total, f"{duration(time)}, {time / total:.1%}") for name, time in wall._asdict().items()]
    return _bar([part for part in parts if part[1]], [])


def stage_bar(pipeline: Pipeline) -> str:
    elapsed = pipeline.elapsed

    def figures(share: float) -> str:
        return f"{ms(share * pipeline.end_to_end_ns / pipeline.iters)}, {share:.1%}"

    parts = [(stage, share, figures(share)) for stage, share in elapsed.stages.items()]
    return _bar(parts, [(QUEUE, "of which Queue", figures(elapsed.queue))] * bool(pipeline.queue_ns), elapsed.queue)


def _bar(parts: list[tuple[str, float, str]], more: list[tuple[str, str, str]], queue: float = 0) -> str:
    """Each part has a name, a share and its figures. The queue is drawn as the first of Other."""
    boxes, left = [], 0.0
    for name, share, figures in parts:
        if name == "other" and queue:
            boxes.append(box(0, left, queue, QUEUE, "Queue", f"Queue: {more[0][2]}"))
            left, share = left + queue, share - queue
        if share > 0:
            boxes.append(box(0, left, share, name, name.capitalize(), f"{name.capitalize()}: {figures}"))
        left += share
    return chart(boxes, 1, "tall") + legend([*((name, name.capitalize(), told) for name, _, told in parts), *more])


def legend(entries: Iterable[tuple[str, str, str]]) -> str:
    """Each has the class of its colour, a name and its figures."""
    items = (f'<li><i class="{colour}"></i>{name} <b>{figures}</b></li>' for colour, name, figures in entries)
    return f'<ul class="legend">{"".join(items)}</ul>'


def histogram(values: Histogram) -> str:
    low, high = max(values.low, 1), max(values.high, 1)
    is_logarithmic = high > 20 * low
    scale = math.log if is_logarithmic else float

    def place(time: float) -> float:
        return (scale(min(max(time, low), high)) - scale(low)) / (scale(high) - scale(low)) if high > low else 0.5

    def time_at(position: float) -> float:
        return float(low * (high / low) ** position if is_logarithmic else low + (high - low) * position)

    # No more bins than there are buckets under them, or the chart would show gaps that are not in the data.
    bins = _BINS if high == low else max(min(_BINS, 4 * math.isqrt(values.count), int((high - low) / high * 64)), 1)
    counts = [0] * bins
    for bucket, count in values.buckets.items():
        counts[min(int(place((bucket_floor(bucket) + bucket_floor(bucket + 1)) / 2) * bins), bins - 1)] += count
    bars = "".join(
        f'<i style="height:{max(100 * count / (max(counts) or 1), 2 * bool(count)):.1f}%" '
        + f'title="{count:,} from {ms(time_at(at / bins))} to {ms(time_at((at + 1) / bins))}"' * bool(count)
        + "></i>"
        for at, count in enumerate(counts)
    )
    markers = "".join(
        f'<span class="marker{" flipped" * (position > 0.7)}" style="left:{position:.2%};--at:{row}">'
        f"{name} {ms(value * NS_PER_MS)}</span>"
        for row, (name, value) in enumerate(zip(("p50", "p90", "p99"), latency_cells(values), strict=False))
        if value is not None
        for position in [place(value * NS_PER_MS)]
    )
    middle = ms(time_at(0.5)) + (" (logarithmic)" if is_logarithmic else "")
    return f'<div class="histogram">{bars}{markers}</div>{axis(ms(low), middle, ms(high))}'


def box(row: int, left: float, width: float, stage: str | None, label: str, title: str, path: int | None = None) -> str:
    """`path` is the number of the tree's row that a click zooms to."""
    is_wide, number = width >= _LABELLED_WIDTH, "" if path is None else f' data-row="{path}"'
    return (
        f'<div class="box {text(stage or "other")}{" thin" * (width < 0.005)}" '
        f'style="--at:{row};left:min({left:.3%},100% - 2px);width:{width:.3%}" '
        f'title="{text(title)}" tabindex="0"{number}>{text(label, 80) * is_wide}</div>'
    )


def chart(boxes: list[str], rows: int, size: str = "") -> str:
    return f'<div class="chart {size}" style="--rows:{rows}">{"".join(boxes)}</div>'


def axis(*labels: str) -> str:
    return f'<div class="axis">{"".join(f"<span>{label}</span>" for label in labels)}</div>'
