"""The forms that the sections about a whole run take on the page."""

from __future__ import annotations

from pipeinstr.analysis.notes import NoteCode
from pipeinstr.analysis.overview import MAX_PIPELINES
from pipeinstr.analysis.wording import duration
from pipeinstr.render.page import charts
from pipeinstr.render.page.document import MAX_SENTENCE, PageLimits, left_out, list_html, notes_html, section_html, text
from pipeinstr.render.subjects import RunSubject


def findings(run: RunSubject, limits: PageLimits) -> str:
    overview = run.overview
    most = 5 * limits.rows
    html = f'<p class="verdict">{text(overview.verdict, MAX_SENTENCE)}</p>'
    if overview.findings:
        html += list_html(finding.text for finding in overview.findings[:most])
    html += left_out(len(overview.findings) - most, "more finding")
    html += left_out(len(overview.pipelines) - MAX_PIPELINES, "smaller entry point", "not searched for findings")
    return section_html("Findings", "", html)


def whole_run(run: RunSubject, limits: PageLimits) -> str:
    overview = run.overview
    shards = overview.run.shards
    if overview.span or not any(shard.wall_ns for shard in shards):
        return ""
    where = " in its first process" if len(shards) > 1 else ""
    about = f"It took {duration(sum(overview.wall))}{where}. Work is the time in entry points."
    if not overview.sampler:
        about += " Imports are part of the rest, since nothing was sampled."
    return section_html("The Whole Run", about, charts.whole_run_bar(overview.wall))


def notes(run: RunSubject, limits: PageLimits) -> str:
    """Without the findings, which open the page."""
    sentences = [note.text for note in run.overview.notes() if note.code is not NoteCode.FINDING]
    return notes_html(sentences, limits.rows)
