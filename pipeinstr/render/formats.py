"""The same blocks in every output format."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from pipeinstr.analysis.compare.gate import Gate
from pipeinstr.analysis.overview import Overview
from pipeinstr.model.command_line import without_values
from pipeinstr.render.comparison import gate_blocks, gate_data
from pipeinstr.render.console import to_text
from pipeinstr.render.csv_text import to_csv
from pipeinstr.render.markdown import to_markdown
from pipeinstr.render.page.comparison import comparison_page
from pipeinstr.render.page.document import blocks_html, document
from pipeinstr.render.report_page import report_page
from pipeinstr.render.table import Code, Conclusion, GroupHeading, Notes, ReportBlock, Table, conclusion_first
from pipeinstr.render.views import whole_report

FORMATS = ("text", "markdown", "csv", "json", "html")


def render(blocks: Sequence[ReportBlock], format: str, title: str, extra: dict[str, Any] | None = None) -> str:
    """`extra` is more for the JSON object."""
    if format == "markdown":
        return to_markdown(blocks)
    if format == "csv":
        return to_csv(("Section", "Table", "Row", "Name", "Column", "Value"), _csv_rows(blocks))
    if format == "json":
        return json.dumps((extra or {}) | _as_data(blocks), indent=1) + "\n"
    if format == "html":
        return document(title, blocks_html(conclusion_first(blocks)))
    return f"{to_text(blocks)}\n"


def render_report(overview: Overview, format: str) -> str:
    if format == "html":
        return report_page(overview)
    extra = {"operations": overview.operations(), "trials": overview.trials()} if format == "json" else None
    return render(whole_report(overview), format, "", extra)


def _shown_command(command: str) -> str:
    """As it was typed, unless there is something to hide."""
    words = shlex.split(command)
    shown = without_values(words)
    return command if shown == words else shlex.join(shown)


def render_gate(gate: Gate, sides: tuple[str, str], format: str) -> str:
    """`sides` are the two folders or commands."""
    if gate.rules.max_pairs:
        sides = _shown_command(sides[0]), _shown_command(sides[1])
    if format == "html":
        return comparison_page(gate, sides)
    return render(gate_blocks(gate, sides), format, "", gate_data(gate))


def _with_headings(blocks: Sequence[ReportBlock]) -> Iterator[tuple[str, Table | Notes | str]]:
    """Each block with the heading that it lies under. CSV and JSON hold a conclusion as a sentence like any other."""
    heading = ""
    for block in blocks:
        if isinstance(block, GroupHeading):
            heading = block.text
        elif isinstance(block, Conclusion):
            yield heading, block.text
        elif isinstance(block, Code):
            yield heading, f"{block.introduction}\n{block.text}"
        else:
            yield heading, block


def _csv_rows(blocks: Sequence[ReportBlock]) -> Iterator[list[Any]]:
    """A row for each cell, so that tables of different shapes make one file that any tool can read."""
    for heading, block in _with_headings(blocks):
        if isinstance(block, Table):
            yield from _csv_rows_of_table(heading, block)
        else:
            sentences = block.sentences if isinstance(block, Notes) else [block]
            for number, sentence in enumerate(sentences, 1):
                yield [heading, "Notes", number, "", "Text", sentence]


def _csv_rows_of_table(heading: str, table: Table) -> Iterator[list[Any]]:
    for number, row in enumerate(table.rows, 1):
        texts = (cell.strip() for cell in row if isinstance(cell, str) and cell)
        name = next(texts, "")
        for column, cell in zip(table.columns, row, strict=True):
            if cell not in (None, ""):
                yield [heading, table.title, number, name, column, cell]


def _as_data(blocks: Sequence[ReportBlock]) -> dict[str, Any]:
    tables = []
    notes: list[str] = []
    lines = []
    for heading, block in _with_headings(blocks):
        if isinstance(block, Table):
            rows = [dict(zip(block.columns, row, strict=True)) for row in block.rows]
            tables.append({"section": heading, "title": block.title, "caption": block.caption, "rows": rows})
        elif isinstance(block, Notes):
            notes += block.sentences
        else:
            lines.append(block)
    return {"tables": tables, "notes": notes, "lines": lines}
