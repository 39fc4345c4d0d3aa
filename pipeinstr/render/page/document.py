"""The frame of a page, and blocks as HTML."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeinstr.analysis.wording import counted
from pipeinstr.common.stderr import printable
from pipeinstr.render.page.link import Link
from pipeinstr.render.table import Code, Conclusion, GroupHeading, Notes, ReportBlock, Table, shortened

MAX_ROWS = 200
MAX_SENTENCE = 1500  # characters
_HELD_PER_ROW = 5  # rows that the script can show, for each that is written out
_FIT_A_PHONE = 3  # columns
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


class PageLimits(NamedTuple):
    """How much a section may show. They are lowered until the whole page fits."""

    rows: int  # of a table, that are written out
    paths: int  # of a tree, that the script can show


class Live(NamedTuple):
    """For a page that keeps itself up to date."""

    freshness: str  # sentences on how recent it is
    refresh_s: float


class OperationCell(NamedTuple):
    """What the first cell of an operation's row shows besides its name: an indent, a colour, a location and a bar."""

    depth: int
    stage: str
    location: str
    share: float


def text(value: str, limit: int = 200) -> str:
    """Safe as an element's text or an attribute's value."""
    return html.escape(printable(shortened(value, limit)))


def document(title: str, body: str, assets: Iterable[str] = (), live: Live | None = None) -> str:
    """`assets` names the page's own .css and .js files in this folder. They follow those that every page has."""
    names = ["style.css", "script.js", "place.js", *assets]
    policy = _POLICY
    without_scripts = ""
    if live is not None:
        names.append("live.js")
        policy += "; connect-src 'self'"
        without_scripts = f'<noscript><meta http-equiv="refresh" content="{live.refresh_s}"></noscript>'
        body = (
            f'<p id="freshness" data-seconds="{live.refresh_s}"><b role="status"></b>{text(live.freshness)}</p>{body}'
        )
    style = _joined_files(names, ".css")
    script = _joined_files(names, ".js")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}"><link rel="icon" href="data:,">'
        f"<title>{text(title)}</title><style>{style}</style>{without_scripts}</head>\n"
        # own_files.py knows a page by its last bytes, so the script, which is long, comes before them.
        f'<body><script type="module">{script}</script>\n<main><h1>{text(title)}</h1>\n{body}</main>'
        '<p id="pointed" aria-hidden="true"></p></body></html>\n'
    )


def _joined_files(names: Iterable[str], suffix: str) -> str:
    folder = Path(__file__).parent
    return "".join((folder / name).read_text("utf-8") for name in names if name.endswith(suffix))


def section_html(title: str, explanation: str, content: str) -> str:
    caption = f'<p class="soft">{text(explanation, 600)}</p>' if explanation else ""
    return f"<section><h2>{text(title)}</h2>{caption}{content}</section>\n"


def blocks_html(blocks: Iterable[ReportBlock], max_rows: int = MAX_ROWS) -> str:
    return "".join(_block(block, max_rows) for block in blocks)


def notes_html(sentences: Sequence[str], max_rows: int = MAX_ROWS) -> str:
    """Empty if there are none."""
    if not sentences:
        return ""
    rest = left_out(len(sentences) - max_rows, "more note")
    return section_html("Notes", "", list_html(sentences[:max_rows]) + rest)


def list_html(sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{text(sentence, MAX_SENTENCE)}</li>" for sentence in sentences)
    return f"<ul>{items}</ul>"


def left_out(number: int, noun: str, fate: str = "not shown") -> str:
    """Says what is missing, or is empty if nothing is."""
    if number <= 0:
        return ""
    verb = "is" if number == 1 else "are"
    return f'<p class="soft">{counted(number, noun)} {verb} {fate}.</p>'


def table_html(
    table: Table,
    max_rows: int = MAX_ROWS,
    max_held: int = 0,
    operations: Sequence[OperationCell] = (),
    is_tree: bool = False,
    summed_shares: Sequence[float] = (),
) -> str:
    """`max_rows` are written out. Up to `max_held` are there for the script, which takes far less room for each.

    `operations` has one for each row, if the rows are operations. So has `summed_shares`, if the last column is their
    running total, which the script then keeps true in any order.
    """
    depths = [operation.depth for operation in operations] if is_tree else []
    held = table.foremost(max(max_held, max_rows), depths)
    written = set(table.foremost(max_rows, depths))
    shown = replace(table, rows=[table.rows[at] for at in held]).without_blank_columns()
    readable_rows, _ = shown.readable_rows(len(held))

    head = ""
    cell_tags = []
    for name, kind in shown.columns.items():
        css = ' class="text"' if kind.is_text else ""
        head += f'<th scope="col"{css}><button>{text(name)}</button></th>'
        cell_tags.append(f'<td{css} data-label="{text(name)}">')

    rows = []
    for_script = []
    for at, values, cells in zip(held, shown.rows, readable_rows, strict=True):
        operation = operations[at] if operations else None
        if at in written:
            contents = [_cell_html(value, cell) for value, cell in zip(values, cells, strict=True)]
            rows.append(_row_html(at, contents, cell_tags, operation))
        else:
            for_script.append(_row_data(at, cells, operation))

    classes = "rows"
    if is_tree:
        classes += " tree"
    if len(shown.columns) > _FIT_A_PHONE:
        classes += " wide"
    shares = ""
    if summed_shares:
        shares = f' data-shares="{[round(share, 8) for share in summed_shares]}"'
    no_room = left_out(len(table.rows) - len(held), "more row", "left out, for lack of room")
    return (
        f'<div class="{classes}"{shares}>'
        f'<div class="scroll" role="region" tabindex="0" aria-label="{text(table.title)}">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
        f"{_data_for_script(for_script)}{no_room}</div>"
    )


def _cell_html(value: object, readable: str) -> str:
    if not isinstance(value, Link):
        return text(readable)
    current = " aria-current=true" if value.is_chosen else ""
    return f'<a href="{html.escape(value.href)}"{current}>{text(readable)}</a>'


def _row_html(number: int, contents: list[str], cell_tags: list[str], operation: OperationCell | None) -> str:
    style = ""
    if operation is not None:
        style = f' style="--depth:{operation.depth};--share:{operation.share:.4%}"'
        mark = f'<i class="{operation.stage}" title="{operation.stage}"></i>'
        contents[0] = f"{mark}<span>{contents[0]}</span> <small>{text(operation.location)}</small>"
    cells = "".join(f"{tag}{content}</td>" for tag, content in zip(cell_tags, contents, strict=True))
    return f'<tr data-row="{number}"{style}>{cells}</tr>'


def _row_data(number: int, cells: list[str], operation: OperationCell | None) -> list[object]:
    """A row as script.js reads it."""
    data: list[object] = [number, "\t".join(map(_plain, cells))]
    if operation is not None:
        data += [operation.depth, operation.stage, _plain(operation.location), round(operation.share, 6)]
    return data


def _data_for_script(rows: list[list[object]]) -> str:
    if not rows:
        return ""
    data = json.dumps(rows, ensure_ascii=False, separators=(",", ":"))
    data = data.replace("<", "\\u003c")  # so that no name can close the element
    notice = left_out(len(rows), "more row", "shown only with scripts on")
    return f'<script type="application/json">{data}</script><noscript>{notice}</noscript>'


def _plain(value: str) -> str:
    """Text for the script, to which a tab is the end of a cell."""
    return printable(shortened(value, 200)).replace("\t", " ")


def _block(block: ReportBlock, max_rows: int) -> str:
    if isinstance(block, Table):
        return section_html(block.title, block.caption, table_html(block, max_rows, _HELD_PER_ROW * max_rows))
    if isinstance(block, Notes):
        return notes_html(block.sentences, max_rows)
    if isinstance(block, GroupHeading):
        return f"<h2>{text(block.text)}</h2>"
    if isinstance(block, Code):
        lines = "\n".join(text(line, MAX_SENTENCE) for line in block.text.split("\n"))
        return f'<p>{text(block.introduction, MAX_SENTENCE)}</p><pre class="change" tabindex="0">{lines}</pre>'
    sentence = block.text if isinstance(block, Conclusion) else block
    return f"<p>{text(sentence, MAX_SENTENCE)}</p>"
