"""sweep.html: the conclusion, throughput against latency, and a row for each setting that links to its report."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import quote

from pipeinstr.analysis.compare.settings import OK, Sweep
from pipeinstr.render.page.document import blocks_html, document, section_html, table_html, text
from pipeinstr.render.page.link import Link
from pipeinstr.render.page.plot import PLOT_STYLES
from pipeinstr.render.page.scatter import Point, scatter
from pipeinstr.render.sweep import conclusion, how_far, sweep_notes, sweep_table
from pipeinstr.render.table import ColumnKind, Notes, Table


def sweep_page(sweep: Sweep) -> str:
    title, lead = "Which setting is best", f'<p class="verdict">{text(conclusion(sweep), 600)}</p>'
    if not sweep.is_finished:
        title = "Sweep interrupted" if sweep.has_ended else "Sweep not finished"
        lead = f'<p class="verdict unfinished">{text(how_far(sweep), 600)}</p><p>{text(conclusion(sweep))}</p>'
    table, notes = _linked_table(sweep), sweep_notes(sweep)
    about = f"Times are in {table.caption}. A setting links to its report, or to its output if it failed."
    about += " That is of its latest launch; the others are in the folders beside it." * (sweep.rounds > 1)
    rows = section_html("Settings", about, table_html(table, len(table.rows)))
    return document(title, lead + _plot(sweep) + rows + blocks_html([Notes(notes)] if notes else []), PLOT_STYLES)


def _plot(sweep: Sweep) -> str:
    trade_offs, winner = sweep.trade_offs, sweep.winner
    points = [
        Point(s.p99_ms, s.throughput, number, s.label, s in trade_offs, s is winner)
        for number, s in enumerate(sweep.settings, 1)
        if s.status == OK
    ]
    if not points:
        return ""
    about = "Up and to the left is better. A number is a row of the table."
    about += " The line joins the settings that no other beats on both." * (len(trade_offs) > 1)
    if missing := len(sweep.settings) - len(points):
        about += f" Not drawn: {missing:,} of {len(sweep.settings):,} settings, which failed or have not run."
    plot = scatter(points, "p99 latency (ms)", "Instances a second", sweep.max_latency_ms)
    return section_html("Throughput against Latency", about, plot)


def _linked_table(sweep: Sweep) -> Table:
    table, winner = sweep_table(sweep), sweep.winner
    rows = [
        [number, Link(label, quote(s.latest_file), s is winner) if s.latest_file else label, *figures]
        for number, (s, (label, *figures)) in enumerate(zip(sweep.settings, table.rows, strict=True), 1)
    ]
    return replace(table, columns={"#": ColumnKind.COUNT} | table.columns, rows=rows)
