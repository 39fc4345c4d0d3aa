"""An entry point's kept iterations, drawn as timelines: a labelled band for each call path, and a bar for each call."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.findings.slowdown import RowSlowdown
from pipeinstr.analysis.findings.slowed_rows import SlowedRow
from pipeinstr.analysis.iterations import median_of
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.processes import process_name
from pipeinstr.analysis.rows_over_time import RowsOverTime
from pipeinstr.analysis.timelines import Bar, bars_of, lanes_of, largest_paths
from pipeinstr.analysis.wording import counted
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import Node, path_name
from pipeinstr.render.entry_facts import has_timed_iterations
from pipeinstr.render.page.charts import axis, colour_of, ms
from pipeinstr.render.page.document import section_html, text
from pipeinstr.render.table import file_and_line, shortened

Stages = Mapping[Node, str | None]
_ABOUT = (
    "Each bar is a call. Time runs to the right, and each drawing has its own scale. Calls that ran side by side "
    "lie below one another. Point at a bar, or reach it with Tab and the arrow keys, for its figures."
)
_BARS_PER_ROW = 2
_MAX_BANDS = 10  # besides the callers of the last one
_MAX_INDENT = 6
_LABELLED_WIDTH, _VISIBLE = 0.2, 0.02


def timelines_section(overview: Overview, pipeline: Pipeline, rows: int) -> str:
    """Empty if no iteration was kept. `rows` is lowered until the whole page fits, so the size must shrink with it."""
    pacer = pipeline.pacer
    if pacer.sample is None or not list(pacer.sample):
        return ""
    if has_timed_iterations(pipeline) and not pipeline.is_loop:
        heading = "Slowest Iterations"
        about = _ABOUT
        what = "iteration"
    else:
        heading = "Slowest Calls"
        about = f"These are calls of {shortened(pacer.name, 80)}, without the rest of their iterations. {_ABOUT}"
        what = f"call of {pacer.name}"
    over_time = RowsOverTime(pipeline, overview.run)
    slowed = [one.slowed for one in overview.findings if isinstance(one, RowSlowdown)]
    timelines = ""
    for title, iteration in _chosen(pacer.sample, what):
        drawing = "".join(_sampled_steps(pipeline, iteration, over_time, slowed))
        drawing += _drawing(pacer, iteration, overview.stages, _BARS_PER_ROW * rows)
        timelines += (
            f'<details class="timeline" open><summary><b>{text(title)}: {ms(iteration.duration_ns)}</b> '
            f"<span>{text(_origin(iteration, overview.run))}</span></summary>{drawing}</details>"
        )
    return section_html(heading, about, timelines)


def _chosen(sample: Sample, what: str) -> Iterator[tuple[str, Iteration]]:
    """A median one, the three slowest, and the slowest of the processes' first, each with its title."""
    median = _nearest_to_median(sample)
    cold = max(sample.cold, key=lambda iteration: iteration.duration_ns, default=None)
    if cold is None or cold.key != median.key:
        yield f"A median {what}", median
    slowest = "The slowest" if cold is None else "The slowest after the first"
    slower = [iteration for iteration in sample.slowest if iteration.duration_ns > median.duration_ns]
    yield from zip((slowest, "Second slowest", "Third slowest"), slower, strict=False)
    if cold is not None:
        title = "The cold first call" if len(sample.cold) == 1 else "The slowest of the processes' cold first calls"
        yield title, cold


def _nearest_to_median(sample: Sample) -> Iteration:
    """If possible a warm one, whose calls were kept."""
    kept = list(sample)
    warm = [iteration for iteration in sample.uniform if not iteration.cold]
    median_ns = median_of(warm or kept).duration_ns
    return min(kept, key=lambda one: (one.cold, not one.events, abs(one.duration_ns - median_ns)))


def _origin(iteration: Iteration, run: Run) -> str:
    seconds, rest = divmod(iteration.start_ns, 10**9)
    when = f"at {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(seconds))}.{rest // 10**6:03} UTC"
    if len(run.shards) == 1:
        return when
    several_hosts = len({shard.process.host for shard in run.shards}) > 1
    names = (process_name(shard, several_hosts) for shard in run.shards if shard.id == iteration.shard)
    return f"in {next(names, 'a process that has ended')}, {when}"


def _sampled_steps(
    pipeline: Pipeline, iteration: Iteration, over_time: RowsOverTime, slowed: list[SlowedRow]
) -> Iterator[str]:
    """They get no bars, since the samples do not say when in a call they ran."""
    named = set()
    for likely in over_time.likely_rows(iteration):
        named.add(likely.row)
        own = f"the {ms(likely.own_ns)} that {text(likely.call.name)} took itself"
        yield f'<p class="soft">Samples from around that time put most of {own} in {_step(likely.row, pipeline)}.</p>'
    for one in slowed:
        if one.row in pipeline.sampled and one.row not in named and one.may_have_slowed(iteration):
            mean = f"about {ms(one.after_ns)} in the average call of {text(one.caller.name)}"
            yield f'<p class="soft">By then {_step(one.row, pipeline)} had become slower, and took {mean}.</p>'


def _step(row: Node, pipeline: Pipeline) -> str:
    return f"<b>{text(pipeline.sampled[row].title)}</b> ({text(file_and_line(row.location))})"


def _drawing(root: Node, iteration: Iteration, stages: Stages, max_bars: int) -> str:
    known = bars_of(root, [iteration])
    if not known:
        return '<p class="soft">Its calls are left out, to keep the memory of this run bounded.</p>'
    paths = largest_paths(known, _MAX_BANDS)
    by_length = sorted(known, key=lambda bar: (-bar.duration_ns, len(bar.path)))
    bars = by_length[:max_bars]
    whole = (max(bar.end_ns for bar in bars) - iteration.start_ns) or 1
    only_in_file = len(known) - len(bars)
    left_out = iteration.left_out + only_in_file
    bands = ""
    for band in _by_path([bar for bar in bars if bar.path in paths]):
        bands += _band_of_path(band, whole, stages, bool(left_out))
    bands += _band_of_the_rest([bar for bar in bars if bar.path not in paths], whole, stages)
    notice = _notice(left_out, bars[-1], only_in_file) + _own_time_notice(bars[0])
    return f'{notice}<div class="bands">{bands}</div>{axis("0", ms(whole / 2), ms(whole))}'


def _notice(left_out: int, shortest: Bar, in_file: int) -> str:
    if not left_out:
        return ""
    calls = counted(left_out, "call")
    notice = f"Only its longest calls are drawn. Left out: {calls} of {ms(shortest.duration_ns)} or less."
    if in_file:
        notice += f" timeline.json holds {in_file:,} of them."
    return f'<p class="soft">{notice}</p>'


def _own_time_notice(longest: Bar) -> str:
    """The bars are as the clock saw them, while an iteration's time is without ours. A first call has the most."""
    ours_ns = longest.duration_ns - longest.iteration.duration_ns
    if len(longest.path) > 1 or longest.path[0].is_stream or ours_ns <= _VISIBLE * longest.duration_ns:
        return ""
    return f'<p class="soft">The bars hold {ms(ours_ns)} of pipeinstr\'s own time, which the figures leave out.</p>'


def _by_path(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Callers come before what they call, and that in the order in which it began."""
    bands: dict[tuple[Node, ...], list[Bar]] = {}
    ranks: dict[Node, int] = {}
    for bar in sorted(bars, key=lambda bar: bar.start_ns):
        bands.setdefault(bar.path, []).append(bar)
        for node in bar.path:
            ranks.setdefault(node, len(ranks))
    return [bands[path] for path in sorted(bands, key=lambda path: [ranks[node] for node in path])]


def _band_of_path(bars: Sequence[Bar], whole_ns: int, stages: Stages, is_partial: bool) -> str:
    """Its label has the figures, for paper and for bars too thin to hold their own."""
    path = bars[0].path
    depth = len(path) - 1
    # Past the deepest indent, only the name can say who called it.
    name = path_name(path[-2:]) if depth > _MAX_INDENT else path[-1].name
    label = f"{text(name)} <span>{_band_figures(bars, is_partial)}</span>"
    return _band(label, min(depth, _MAX_INDENT), _lanes(bars, whole_ns, stages, tab_index=0))


def _band_of_the_rest(bars: Sequence[Bar], whole_ns: int, stages: Stages) -> str:
    """One band for the smaller paths. A call inside another of them would only cover it."""
    if not bars:
        return ""
    paths = {bar.path for bar in bars}
    outermost = [bar for bar in bars if bar.path[:-1] not in paths]
    label = f"({counted(len(paths), 'more path')}) <span>{_band_figures(outermost, is_partial=True)}</span>"
    return _band(label, 1, _lanes(outermost, whole_ns, stages, tab_index=-1))


def _band(label: str, depth: int, lanes: str) -> str:
    return f'<div class="band"><p style="--depth:{depth}">{label}</p>{lanes}</div>'


def _lanes(bars: Sequence[Bar], whole_ns: int, stages: Stages, tab_index: int) -> str:
    """`tab_index` holds only without scripts, which make one stop of the whole drawing."""
    lanes = lanes_of(bars)
    placed = [(bar, at) for at, lane in enumerate(lanes) for bar in lane]
    placed.sort(key=lambda pair: pair[0].start_ns)  # the order in which the keyboard reaches them
    drawn = "".join(_bar(bar, lane, whole_ns, stages, tab_index) for bar, lane in placed)
    return f'<div class="lanes" style="--lanes:{len(lanes)}">{drawn}</div>'


def _band_figures(bars: Sequence[Bar], is_partial: bool) -> str:
    shortest = ms(min(bar.duration_ns for bar in bars))
    longest = ms(max(bar.duration_ns for bar in bars))
    if len(bars) == 1:
        return longest
    each = longest if shortest == longest else f"{shortest} to {longest}"
    calls = "calls drawn" if is_partial else "calls"
    return f"{len(bars):,} {calls}, {each} each"


def _bar(bar: Bar, lane: int, whole_ns: int, stages: Stages, tab_index: int) -> str:
    colour = colour_of(bar.path[-1], stages.get(bar.path[-1]))
    offset = bar.start_ns - bar.iteration.start_ns
    width = bar.duration_ns / whole_ns
    took = ms(bar.duration_ns)
    inside = took if width >= _LABELLED_WIDTH else ""
    return (
        f'<i class="{text(colour)}" style="--at:{lane};--left:{offset / whole_ns:.2%};width:{width:.2%}" role=img '
        f'tabindex={tab_index} title="{text(bar.path[-1].name, 80)}: {took}, from {ms(offset)}">{inside}</i>'
    )
