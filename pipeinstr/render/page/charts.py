"""The report's charts, as positioned HTML, so that they fit any width and their labels stay text."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pipeinstr.analysis.pipelines import NS_PER_MS, Pipeline
from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.tree import Node, path_name
from pipeinstr.render.cells import latency_cells
from pipeinstr.render.page.document import text
from pipeinstr.render.table import readable_number

_BINS = 48
MAX_CHART_ROWS = 14
_LABELLED_WIDTH = 0.05


def ms(time_ns: float) -> str:
    return f"{readable_number(time_ns / NS_PER_MS)} ms"


def stage_bar(pipeline: Pipeline) -> str:
    times = {stage: pipeline.summary_ns[stage] for stage in ("Preprocessing", "Inference", "Postprocessing", "Other")}
    total, left = sum(times.values()) or 1, 0.0
    boxes, legend = [], []
    for stage, time in times.items():
        figures = f"{ms(time / pipeline.iters)}, {time / (pipeline.end_to_end_ns or 1):.1%}"
        if time:
            boxes.append(box(0, left, time / total, stage.lower(), stage, f"{stage}: {figures}"))
        legend.append(f'<li><i class="{stage.lower()}"></i>{stage} <b>{figures}</b></li>')
        left += time / total
    if pipeline.queue_ns:
        legend.append(f"<li>of which Queue <b>{ms(pipeline.queue_ns / pipeline.iters)}</b></li>")
    if overlap := pipeline.summary_ns.get("Overlap"):
        legend.append(f"<li>less Overlap <b>{ms(overlap / pipeline.iters)}</b></li>")
    return f'{chart(boxes, 1, "tall")}<ul class="legend">{"".join(legend)}</ul>'


def icicle(pipeline: Pipeline, max_boxes: int) -> str:
    """Level by level, so that what is cut off is the deepest."""
    boxes: list[str] = []
    level, rows = list(_spread(pipeline.roots, (), 0, 1, pipeline.end_to_end_ns)), 0
    while level and rows < MAX_CHART_ROWS and len(boxes) < max_boxes:
        for path, left, width in level[: max_boxes - len(boxes)]:
            node, part = path[-1], path[-1].total_ns / (pipeline.end_to_end_ns or 1)
            title = f"{path_name(path)}: {ms(node.total_ns / pipeline.iters)} per iteration, {part:.1%}"
            boxes.append(box(rows, left, width, pipeline.staging.stages.get(node), node.name, title))
        level = [
            below
            for path, left, width in level
            for below in _spread(path[-1].children, path, left, width, path[-1].total_ns)
        ]
        rows += 1
    return chart(boxes, rows)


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
        f'title="{count:,} from {ms(time_at(at / bins))} to {ms(time_at((at + 1) / bins))}"></i>'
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


def _spread(
    nodes: list[Node], above: tuple[Node, ...], left: float, width: float, total_ns: int
) -> Iterator[tuple[tuple[Node, ...], float, float]]:
    """Children that ran side by side are squeezed to fit their parent."""
    scale = width / (max(total_ns, sum(node.total_ns for node in nodes)) or 1)
    for node in nodes:
        if node.total_ns * scale >= 0.0005:
            yield (*above, node), left, node.total_ns * scale
        left += node.total_ns * scale


def box(row: int, left: float, width: float, stage: str | None, label: str, title: str) -> str:
    is_wide = width >= _LABELLED_WIDTH
    return (
        f'<div class="box {text(stage or "other")}{" thin" * (width < 0.005)}" '
        f'style="--at:{row};left:min({left:.3%},100% - 2px);width:{width:.3%}" '
        f'title="{text(title)}"{" tabindex=0" * is_wide}>{text(label, 80) * is_wide}</div>'
    )


def chart(boxes: list[str], rows: int, size: str = "") -> str:
    return f'<div class="chart {size}" style="--rows:{rows}">{"".join(boxes)}</div>'


def axis(*labels: str) -> str:
    return f'<div class="axis">{"".join(f"<span>{label}</span>" for label in labels)}</div>'
