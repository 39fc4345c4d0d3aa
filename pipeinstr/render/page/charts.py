"""The report's charts, as positioned HTML, so that they fit any width and their labels stay text."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from pipeinstr.analysis.entries.account import Wall
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.wording import WALL_WORDS, duration
from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.labels import QUEUE_TIME
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node
from pipeinstr.render.cells import latency_cells
from pipeinstr.render.page.document import text
from pipeinstr.render.table import readable_number

_BINS = 48
_LABELLED_WIDTH = 0.05
_THIN_WIDTH = 0.005


class LegendItem(NamedTuple):
    colour: str  # a class in style.css
    name: str
    figures: str = ""


def ms(time_ns: float) -> str:
    return f"{readable_number(time_ns / NS_PER_MS)} ms"


def colour_of(node: Node, stage: str | None) -> str:
    """The class that gives a call its colour in every chart."""
    return QUEUE_TIME if node.role is Role.QUEUE else stage or "other"


def whole_run_bar(wall: Wall) -> str:
    parts = []
    for name, time in wall._asdict().items():
        if time:
            share = time / sum(wall)
            parts.append((LegendItem(name, WALL_WORDS[name].capitalize(), f"{duration(time)}, {share:.1%}"), share))
    return _bar(parts) + legend(item for item, _ in parts)


def stage_bar(pipeline: Pipeline) -> str:
    """The queue is drawn as the first of Other."""

    def figures(share: float) -> str:
        return f"{ms(share * pipeline.end_to_end_ns / pipeline.iters)}, {share:.1%}"

    queue = pipeline.elapsed.queue
    parts = []
    items = []
    for stage, share in pipeline.elapsed.stages.items():
        item = LegendItem(stage, stage.capitalize(), figures(share))
        items.append(item)
        if stage == "other":
            parts.append((LegendItem(QUEUE_TIME, "Queue", figures(queue)), queue))
            share -= queue
        parts.append((item, share))
    if pipeline.queue_ns:
        items.append(LegendItem(QUEUE_TIME, "of which Queue", figures(queue)))
    return _bar(parts) + legend(items)


def _bar(parts: list[tuple[LegendItem, float]]) -> str:
    """The parts side by side, each as wide as its share."""
    boxes = []
    left = 0.0
    for item, share in parts:
        if share > 0:
            boxes.append(box(0, left, share, item.colour, item.name, f"{item.name}: {item.figures}"))
        left += share
    return chart(boxes, 1, "tall")


def legend(items: Iterable[LegendItem]) -> str:
    listed = "".join(f'<li><i class="{item.colour}"></i>{item.name} <b>{item.figures}</b></li>' for item in items)
    return f'<ul class="legend">{listed}</ul>'


class _TimeScale(NamedTuple):
    """A histogram's axis, in nanoseconds. A position on it is from 0 to 1."""

    low: int
    high: int

    @property
    def is_logarithmic(self) -> bool:
        return self.high > 20 * self.low

    def position_of(self, time: float) -> float:
        if self.high <= self.low:
            return 0.5
        time = min(max(time, self.low), self.high)
        scaled = math.log if self.is_logarithmic else float
        return (scaled(time) - scaled(self.low)) / (scaled(self.high) - scaled(self.low))

    def time_at(self, position: float) -> float:
        if self.is_logarithmic:
            return self.low * math.pow(self.high / self.low, position)
        return self.low + (self.high - self.low) * position


def histogram(values: Histogram) -> str:
    scale = _TimeScale(max(values.low, 1), max(values.high, 1))
    bars = _histogram_bars(_binned(values, scale), scale)
    middle = ms(scale.time_at(0.5))
    if scale.is_logarithmic:
        middle += " (logarithmic)"
    labels = axis(ms(scale.low), middle, ms(scale.high))
    return f'<div class="histogram">{bars}{_percentile_markers(values, scale)}</div>{labels}'


def _binned(values: Histogram, scale: _TimeScale) -> list[int]:
    """The count in each bar."""
    bins = _BINS
    if scale.high != scale.low:
        # No more bins than there are buckets under them, or the chart would show gaps that are not in the data.
        buckets = int((scale.high - scale.low) / scale.high * 64)
        bins = max(min(_BINS, 4 * math.isqrt(values.count), buckets), 1)
    counts = [0] * bins
    for bucket, count in values.buckets.items():
        middle = (bucket_floor(bucket) + bucket_floor(bucket + 1)) / 2
        at = min(int(scale.position_of(middle) * bins), bins - 1)
        counts[at] += count
    return counts


def _histogram_bars(counts: list[int], scale: _TimeScale) -> str:
    bars = ""
    for at, count in enumerate(counts):
        if not count:
            bars += '<i style="height:0.0%" ></i>'
            continue
        height = max(100 * count / max(counts), 2)  # so that a lone call can be seen
        start = ms(scale.time_at(at / len(counts)))
        end = ms(scale.time_at((at + 1) / len(counts)))
        bars += f'<i style="height:{height:.1f}%" title="{count:,} from {start} to {end}"></i>'
    return bars


def _percentile_markers(values: Histogram, scale: _TimeScale) -> str:
    p50, p90, p99, _ = latency_cells(values)
    markers = ""
    for row, (name, value) in enumerate((("p50", p50), ("p90", p90), ("p99", p99))):
        if value is None:
            continue
        time = value * NS_PER_MS
        position = scale.position_of(time)
        css = "marker flipped" if position > 0.7 else "marker"
        markers += f'<span class="{css}" style="left:{position:.2%};--at:{row}">{name} {ms(time)}</span>'
    return markers


def box(row: int, left: float, width: float, stage: str | None, label: str, title: str, path: int | None = None) -> str:
    """`path` is the number of the tree's row that a click zooms to."""
    css = f"box {text(stage or 'other')}"
    if width < _THIN_WIDTH:
        css += " thin"
    zoom = "" if path is None else f' data-row="{path}"'
    inside = text(label, 80) if width >= _LABELLED_WIDTH else ""
    return (
        f'<div class="{css}" style="--at:{row};left:min({left:.3%},100% - 2px);width:{width:.3%}" '
        f'title="{text(title)}" tabindex="0"{zoom}>{inside}</div>'
    )


def chart(boxes: list[str], rows: int, size: str = "") -> str:
    return f'<div class="chart {size}" style="--rows:{rows}">{"".join(boxes)}</div>'


def axis(*labels: str) -> str:
    spans = "".join(f"<span>{label}</span>" for label in labels)
    return f'<div class="axis">{spans}</div>'
