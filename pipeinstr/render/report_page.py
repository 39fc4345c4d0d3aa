"""report.html, which shows as much of each section as fits its size limit."""

from __future__ import annotations

import shlex
import time

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.wording import counted, duration, listed
from pipeinstr.model.labels import INFERENCE
from pipeinstr.render.cells import SMALLEST_SHARE
from pipeinstr.render.entry_facts import batch_sizes, unit_of_work
from pipeinstr.render.page.document import (
    MAX_ROWS,
    Live,
    PageLimits,
    blocks_html,
    document,
    left_out,
    section_html,
    text,
)
from pipeinstr.render.page.entry_forms import call_paths
from pipeinstr.render.page.tree import tree_html
from pipeinstr.render.sections import CLOSING, CONCLUSION, ENTRY_POINT, OPENING, as_html
from pipeinstr.render.subjects import EntrySubject, RunSubject
from pipeinstr.render.views import whole_report

_ASSETS = ("slowest_iterations.css",)
_MAX_BYTES = 1_900_000
_MAX_IN_FULL = 100
_MAX_PRINTED = 1  # of the other entry points, unless the reader opens more. Each takes several sheets
# The page takes the first within which it fits.
_LIMITS = [
    PageLimits(rows=MAX_ROWS, paths=20_000),
    PageLimits(rows=60, paths=12_000),
    PageLimits(rows=60, paths=4000),
    PageLimits(rows=20, paths=1200),
    PageLimits(rows=7, paths=300),
    PageLimits(rows=1, paths=1),
]


def report_page(overview: Overview, live: Live | None = None) -> str:
    if not overview.has_rows:
        return document("No measured calls", blocks_html(whole_report(overview)), live=live)
    run = RunSubject(overview)
    entries = [EntrySubject(overview, pipeline) for pipeline in overview.pipelines]
    title = "Where the time goes"
    if entries:
        title += f" in {_name(entries[0].pipeline)}"
    for limits in _LIMITS:
        top = _subtitle(overview) + as_html(CONCLUSION, run, limits) + as_html(OPENING, run, limits)
        top += _main_entry(entries, limits)
        bottom = as_html(CLOSING, run, limits)
        spare = _MAX_BYTES - _size(document(title, top + bottom, _ASSETS, live))
        if spare <= 0:
            continue
        others = _other_entries(entries[1:], limits, spare)
        if _size(others) <= spare:
            return document(title, top + others + bottom, _ASSETS, live)
    return document(title, top + left_out(len(entries) - 1, "more entry point") + bottom, _ASSETS, live)


def _size(html: str) -> int:
    return len(html.encode())


def _name(pipeline: Pipeline) -> str:
    return "a loop of steps" if pipeline.entry is None else pipeline.name


def _subtitle(overview: Overview) -> str:
    """What ran and when, and which part of it the page is about."""
    run = overview.run
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started_ns // 10**9))
    program, *arguments = run.shards[0].process.command or [""]
    command = shlex.join([program.rpartition("/")[2], *arguments])
    origin = f"{command} · {when} · measured by pipeinstr"
    html = f'<p class="soft" id="origin">{text(origin, 300)}</p>'
    if overview.span:
        html += f"<p><b>{text(overview.span, 300)}</b></p>"
    return html


def _main_entry(entries: list[EntrySubject], limits: PageLimits) -> str:
    if not entries:
        return ""
    main, *others = entries
    signpost = ""
    if others:
        link = f'<a href="#entry-points">{counted(len(others), "other entry point")}</a>'
        signpost = f'<p class="next">First <b>{text(_name(main.pipeline))}</b>, then {link}.</p>'
    return signpost + as_html(ENTRY_POINT, main, limits)


def _other_entries(entries: list[EntrySubject], limits: PageLimits, spare: int) -> str:
    """As many as fit in `spare` bytes are there in full. The rest share one tree, which takes far less room."""
    if not entries:
        return ""
    heading = '<h2 id="entry-points" class="next">Other Entry Points</h2>'
    # Room is first set aside for all of them in the shared tree, so that none is lost for the sake of another's charts.
    spare -= len(heading) + _size(_shared_tree(entries, limits))
    folds: list[str] = []
    for entry in entries[:_MAX_IN_FULL]:
        inside = as_html(ENTRY_POINT, entry, limits)
        css = "entry" if len(folds) < _MAX_PRINTED else "entry unprinted"
        fold = f'<details class="{css}"><summary>{_fold_label(entry.pipeline)}</summary>{inside}</details>'
        spare -= _size(fold)
        if spare < 0:
            break
        folds.append(fold)
    return heading + "".join(folds) + _shared_tree(entries[len(folds) :], limits)


def _shared_tree(entries: list[EntrySubject], limits: PageLimits) -> str:
    if not entries:
        return ""
    about = (
        f"There is no room for the charts of {counted(len(entries), 'more entry point')}. Open one here to see what "
        "it calls. Times are in ms, and shares are of each one's own End-to-End."
    )
    trees = [entry.cached(call_paths) for entry in entries]
    title = "More Entry Points"
    return section_html(title, about, tree_html(title, trees, 5 * limits.rows, limits.paths))


def _fold_label(pipeline: Pipeline) -> str:
    elapsed = pipeline.elapsed
    facts = [
        counted(pipeline.iters, unit_of_work(pipeline)),
        f"{duration(pipeline.end_to_end_ns / pipeline.iters)} each",
    ]
    if elapsed.stages[INFERENCE] >= SMALLEST_SHARE:
        facts.append(f"inference {elapsed.stages[INFERENCE]:.0%}")
    if elapsed.queue >= SMALLEST_SHARE:
        facts.append(f"queue {elapsed.queue:.0%}")
    if errors := sum(root.errors for root in pipeline.roots):
        facts.append(counted(errors, "error"))
    if sizes := batch_sizes(pipeline):
        facts.append(f"mean batch size {sizes.total / sizes.count:,.1f}")
    name = pipeline.name
    if pipeline.entry is None:
        name = listed(step.name for step in pipeline.steps)
    return f"<b>{text(name)}</b> <span>{', '.join(facts)}</span>"
