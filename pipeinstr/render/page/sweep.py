"""sweep.html: the conclusion, throughput against latency, and a row for each setting that links to its report."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import quote

from pipeinstr.analysis.compare.settings import OK, Sweep
from pipeinstr.render.page.document import document, notes_html, section_html, table_html, text
from pipeinstr.render.page.link import Link
from pipeinstr.render.page.plot import PLOT_STYLES
from pipeinstr.render.page.scatter import Point, scatter
from pipeinstr.render.sweep import conclusion, how_far, sweep_notes, sweep_table
from pipeinstr.render.table import ColumnKind, Table


def sweep_page(sweep: Sweep) -> str:
    if sweep.is_finished:
        title = "Which setting is best"
        lead = f'<p class="verdict">{text(conclusion(sweep), 600)}</p>'
    else:
        title = "Sweep interrupted" if sweep.has_ended else "Sweep not finished"
        lead = f'<p class="verdict unfinished">{text(how_far(sweep), 600)}</p><p>{text(conclusion(sweep))}</p>'
    return document(title, lead + _plot(sweep) + _settings(sweep) + notes_html(sweep_notes(sweep)), PLOT_STYLES)


def _settings(sweep: Sweep) -> str:
    table = _linked_table(sweep)
    about = f"Times are in {table.caption}. A setting links to its report, or to its output if it failed."
    if sweep.rounds > 1:
        about += " That is of its latest launch; the others are in the folders beside it."
    return section_html("Settings", about, table_html(table, len(table.rows)))


def _plot(sweep: Sweep) -> str:
    trade_offs = sweep.trade_offs
    winner = sweep.winner
    points = []
    for number, setting in enumerate(sweep.settings, 1):
        if setting.status == OK:
            is_joined = setting in trade_offs
            is_chosen = setting is winner
            points.append(Point(setting.p99_ms, setting.throughput, number, setting.label, is_joined, is_chosen))
    if not points:
        return ""
    about = "Up and to the left is better. A number is a row of the table."
    if len(trade_offs) > 1:
        about += " The line joins the settings that no other beats on both."
    if missing := len(sweep.settings) - len(points):
        about += f" Not drawn: {missing:,} of {len(sweep.settings):,} settings, which failed or have not run."
    plot = scatter(points, "p99 latency (ms)", "Instances a second", sweep.max_latency_ms)
    return section_html("Throughput against Latency", about, plot)


def _linked_table(sweep: Sweep) -> Table:
    """With each row's number, which the plot uses, and its name as a link."""
    table = sweep_table(sweep)
    winner = sweep.winner
    rows = []
    for number, (setting, row) in enumerate(zip(sweep.settings, table.rows, strict=True), 1):
        label, *figures = row
        if setting.latest_file:
            label = Link(label, quote(setting.latest_file), is_chosen=setting is winner)
        rows.append([number, label, *figures])
    return replace(table, columns={"#": ColumnKind.COUNT} | table.columns, rows=rows)
