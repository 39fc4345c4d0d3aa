"""An entry point's kept iterations, drawn as timelines: a labelled band for each call path, and a bar for each call."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.iterations import median_of
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.processes import process_name
from pipeinstr.analysis.timelines import Bar, bars_of, lanes_of
from pipeinstr.analysis.wording import counted
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import Node, path_name
from pipeinstr.render.page.charts import axis, colour_of, ms
from pipeinstr.render.page.document import section_html, text
from pipeinstr.render.table import shortened

Stages = Mapping[Node, str | None]
_ABOUT = (
    "Each bar is a call. Time runs to the right, and each drawing has its own scale. Calls that ran side by side "
    "lie below one another. Point at a bar, or reach it with Tab, for its figures. A heading folds its bars away."
)
_BARS_PER_ROW = 2
_MAX_INDENT = 6
_LABELLED_WIDTH = 0.2


def timelines_section(overview: Overview, pipeline: Pipeline, rows: int) -> str:
    """Empty if no iteration was kept. `rows` is lowered until the whole page fits, so the size must shrink with it."""
    is_iteration = pipeline.entry and pipeline.entry.iterations and not pipeline.is_loop
    sample, what = pipeline.pacer.sample, "iteration" if is_iteration else f"call of {pipeline.pacer.name}"
    if sample is None or not (kept := list(sample)):
        return ""
    parts = (
        f'<details class="timeline" open><summary><b>{text(title)}: {ms(iteration.duration_ns)}</b> '
        f"<span>{text(_origin(iteration, overview.run))}</span></summary>"
        f"{_drawing(pipeline.pacer, iteration, overview.stages, _BARS_PER_ROW * rows)}</details>"
        for title, iteration in _chosen(sample, kept, what)
    )
    if is_iteration:
        return section_html("Slowest Iterations", _ABOUT, "".join(parts))
    about = f"These are calls of {shortened(pipeline.pacer.name, 80)}, without the rest of their iterations. {_ABOUT}"
    return section_html("Slowest Calls", about, "".join(parts))


def _chosen(sample: Sample, kept: Sequence[Iteration], what: str) -> Iterator[tuple[str, Iteration]]:
    """A median one, the three slowest, and the slowest of the processes' first."""
    middle = median_of([it for it in sample.uniform if not it.cold] or kept).duration_ns
    median = min(kept, key=lambda it: (it.cold, not it.events, abs(it.duration_ns - middle)))
    cold = max(sample.cold, key=lambda it: it.duration_ns, default=None)
    if cold is None or cold.key != median.key:
        yield f"A median {what}", median
    titles = (f"The slowest{' after the first' * bool(cold)}", "Second slowest", "Third slowest")
    yield from zip(titles, (it for it in sample.slowest if it.duration_ns > median.duration_ns), strict=False)
    if cold is not None:
        yield "The cold first call" if len(sample.cold) == 1 else "The slowest of the processes' cold first calls", cold


def _origin(iteration: Iteration, run: Run) -> str:
    seconds, rest = divmod(iteration.start_ns, 10**9)
    when = f"at {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(seconds))}.{rest // 10**6:03} UTC"
    if len(run.shards) == 1:
        return when
    several_hosts = len({shard.process.host for shard in run.shards}) > 1
    names = (process_name(shard, several_hosts) for shard in run.shards if shard.id == iteration.shard)
    return f"in {next(names, 'a process that has ended')}, {when}"


def _drawing(root: Node, iteration: Iteration, stages: Stages, max_bars: int) -> str:
    known = bars_of(root, [iteration])
    if not known:
        return '<p class="soft">Its calls are left out, to keep the memory of this run bounded.</p>'
    bars = sorted(known, key=lambda bar: (-bar.duration_ns, len(bar.path)))[:max_bars]
    whole = max(bar.end_ns for bar in bars) - iteration.start_ns or 1
    left_out = iteration.left_out + len(known) - len(bars)
    bands = "".join(_band(band, whole, stages, bool(left_out)) for band in _by_path(bars))
    return _notice(left_out, bars[-1], len(known) - len(bars)) + bands + axis("0", ms(whole / 2), ms(whole))


def _notice(left_out: int, shortest: Bar, in_file: int) -> str:
    if not left_out:
        return ""
    return (
        f'<p class="soft">Only its longest calls are drawn. Left out: {counted(left_out, "call")} of '
        f"{ms(shortest.duration_ns)} or less.{f' timeline.json holds {in_file:,} of them.' * bool(in_file)}</p>"
    )


def _by_path(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Callers come before what they call, and that in the order in which it began."""
    bands: dict[tuple[Node, ...], list[Bar]] = {}
    ranks: dict[Node, int] = {}
    for bar in sorted(bars, key=lambda bar: bar.start_ns):
        bands.setdefault(bar.path, []).append(bar)
        for node in bar.path:
            ranks.setdefault(node, len(ranks))
    return [bands[path] for path in sorted(bands, key=lambda path: [ranks[node] for node in path])]


def _band(bars: Sequence[Bar], whole_ns: int, stages: Stages, is_partial: bool) -> str:
    """Its label has the figures, for paper and for bars too thin to hold their own."""
    path, times = bars[0].path, sorted(bar.duration_ns for bar in bars)
    low, high = ms(times[0]), ms(times[-1])
    each = high if low == high else f"{low} to {high}"
    figures = each if len(bars) == 1 else f"{len(bars):,} calls{' drawn' * is_partial}, {each} each"
    lanes = lanes_of(bars)
    placed = sorted(((bar, at) for at, lane in enumerate(lanes) for bar in lane), key=lambda pair: pair[0].start_ns)
    drawn = "".join(_bar(bar, lane, whole_ns, colour_of(path[-1], stages.get(path[-1]))) for bar, lane in placed)
    # Past the deepest indent, only the name can say who called it.
    name = path_name(path[-2:]) if len(path) - 1 > _MAX_INDENT else path[-1].name
    return (
        f'<div class="band"><p style="--depth:{min(len(path) - 1, _MAX_INDENT)}">{text(name)} <span>{figures}</span>'
        f'</p><div class="lanes" style="--lanes:{len(lanes)}">{drawn}</div></div>'
    )


def _bar(bar: Bar, lane: int, whole_ns: int, stage: str) -> str:
    offset, width, took = bar.start_ns - bar.iteration.start_ns, bar.duration_ns / whole_ns, ms(bar.duration_ns)
    return (
        f'<i class="{text(stage)}" style="--at:{lane};--left:{offset / whole_ns:.2%};width:{width:.2%}" role=img '
        f'tabindex=0 title="{text(bar.path[-1].name, 80)}: {took}, from {ms(offset)}">'
        f"{took * (width >= _LABELLED_WIDTH)}</i>"
    )
