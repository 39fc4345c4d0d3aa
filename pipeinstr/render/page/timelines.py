"""An entry point's kept iterations, drawn as timelines."""

from __future__ import annotations

from collections.abc import Mapping

from pipeinstr.analysis.iterations import median_of
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.pipelines import Pipeline
from pipeinstr.analysis.timelines import bars_of
from pipeinstr.model.sample import MAX_EVENTS, Iteration
from pipeinstr.model.tree import Node, path_name
from pipeinstr.render.page.charts import axis, box, chart, ms
from pipeinstr.render.page.document import section, text

Stages = Mapping[Node, str | None]
_MAX_CHART_ROWS = 14


def timelines_section(overview: Overview, pipeline: Pipeline, rows: int) -> str:
    """Empty if no iteration was kept. `rows` is lowered until the whole page fits, so the size must shrink with it."""
    what = "iteration" if pipeline.entry and pipeline.entry.iterations else f"call of {pipeline.pacer.name}"
    sample, what = pipeline.pacer.sample, f"call of {pipeline.pacer.name}" if pipeline.is_loop else what
    if sample is not None and (drawable := [iteration for iteration in sample if iteration.events]):
        middle = median_of(sample.uniform or drawable).duration_ns
        median = min(drawable, key=lambda iteration: (iteration.cold, abs(iteration.duration_ns - middle)))
        slowest = [iteration for iteration in sample.slowest if iteration.duration_ns > median.duration_ns]
        shown = {f"A median {what}": median} | dict(
            zip(
                (f"The slowest{' after the first' * bool(sample.cold)}", "Second slowest", "Third slowest"),
                slowest,
                strict=False,
            )
        )
        if sample.cold and sample.cold[0].key != median.key:
            shown["The cold first call"] = sample.cold[0]
        drawing = _timelines(pipeline.pacer, shown, overview.stages, 2 * rows)
        return section(
            "Slowest Iterations", "Time runs to the right, on one scale. Point at a box for its figures.", drawing
        )
    return ""


def _timelines(root: Node, iterations: Mapping[str, Iteration], stages: Stages, max_boxes: int) -> str:
    """On one time scale."""
    drawn = {title: bars_of(root, [iteration]) for title, iteration in iterations.items()}
    longest = max((bar.end_ns - bar.iteration.start_ns for bars in drawn.values() for bar in bars), default=0) or 1
    parts = []
    for title, bars in drawn.items():
        boxes, row_ends = [], [-1] * _MAX_CHART_ROWS
        for bar in sorted(bars, key=lambda bar: (bar.start_ns, len(bar.path)))[:max_boxes]:
            row = next((at for at in range(len(bar.path) - 1, _MAX_CHART_ROWS) if row_ends[at] <= bar.start_ns), None)
            if row is not None:
                row_ends[row], node, took = bar.end_ns, bar.path[-1], bar.end_ns - bar.start_ns
                left = (bar.start_ns - bar.iteration.start_ns) / longest
                boxes.append(
                    box(row, left, took / longest, stages.get(node), node.name, f"{path_name(bar.path)}: {ms(took)}")
                )
        rows = max((at + 1 for at, end in enumerate(row_ends) if end >= 0), default=0)
        cut = f" (only its first {len(boxes)} calls are drawn)" if len(bars) >= min(MAX_EVENTS, max_boxes) else ""
        parts.append(f"<h3>{text(title)}: {ms(iterations[title].duration_ns)}{cut}</h3>{chart(boxes, rows, 'low')}")
    return "".join(parts) + axis("0", ms(longest / 2), ms(longest))
