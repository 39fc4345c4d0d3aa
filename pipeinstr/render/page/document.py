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
from pipeinstr.render.table import Conclusion, GroupHeading, Notes, ReportBlock, Table, shortened

MAX_ROWS, MAX_SENTENCE = 200, 1500
_HELD_PER_ROW = 5
_FIT_A_PHONE = 3  # columns
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


class PageLimits(NamedTuple):
    """How much a section may show. They are lowered until the whole page fits."""

    rows: int  # of a table, that are written out
    paths: int  # of a tree, that the script can show


class OperationCell(NamedTuple):
    """Where an operation's row belongs: in its tree, among the stages, and in the source."""

    depth: int
    stage: str
    location: str
    share: float


def text(value: str, limit: int = 200) -> str:
    """Safe as an element's text or an attribute's value."""
    return html.escape(printable(shortened(value, limit)))


def document(title: str, body: str, assets: Iterable[str] = ()) -> str:
    """`assets` names the page's own .css and .js files in this folder. They follow those that every page has."""
    folder, names = Path(__file__).parent, ("style.css", "script.js", *assets)
    style, script = (
        "".join((folder / name).read_text("utf-8") for name in names if name.endswith(end)) for end in (".css", ".js")
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">'
        f"<title>{text(title)}</title><style>{style}</style></head>\n"
        # own_files.py knows a page by its last bytes, so the script, which is long, comes before them.
        f'<body><script type="module">{script}</script>\n<main><h1>{text(title)}</h1>\n{body}</main>'
        '<p id="pointed" aria-hidden="true"></p></body></html>\n'
    )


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
    return f"<ul>{''.join(f'<li>{text(sentence, MAX_SENTENCE)}</li>' for sentence in sentences)}</ul>"


def left_out(number: int, noun: str, fate: str = "not shown") -> str:
    """Says what is missing, or is empty if nothing is."""
    verb = "is" if number == 1 else "are"
    return f'<p class="soft">{counted(number, noun)} {verb} {fate}.</p>' if number > 0 else ""


def table_html(
    table: Table,
    max_rows: int = MAX_ROWS,
    max_held: int = 0,
    places: Sequence[OperationCell] = (),
    is_tree: bool = False,
) -> str:
    """`max_rows` are written out. Up to `max_held` are there for the script, which takes far less room for each.

    `places` has one for each row, if the rows are operations.
    """
    depths = [place.depth for place in places] if is_tree else []
    held = table.foremost(max(max_held, max_rows), depths)
    written = set(table.foremost(max_rows, depths))
    shown = replace(table, rows=[table.rows[at] for at in held]).without_blank_columns()
    names = [text(name) for name in shown.columns]
    classes = [' class="text"' if kind.is_text else "" for kind in shown.columns.values()]
    head = "".join(
        f'<th scope="col"{css}><button>{name}</button></th>' for name, css in zip(names, classes, strict=True)
    )
    openings = [f'<td{css} data-label="{name}">' for name, css in zip(names, classes, strict=True)]
    rows, more = [], []
    for at, values, cells in zip(held, shown.rows, shown.readable_rows(len(held))[0], strict=True):
        place = places[at] if places else None
        if at in written:
            rows.append(_row_html(at, list(map(_cell_html, values, cells)), openings, place))
        else:
            where = [place.depth, place.stage, _plain(place.location), round(place.share, 6)] if place else []
            more.append([at, "\t".join(map(_plain, cells)), *where])
    data = json.dumps(more, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    kinds = "rows" + " tree" * is_tree + " wide" * (len(names) > _FIT_A_PHONE)
    return (
        f'<div class="{kinds}"><div class="scroll" role="region" tabindex="0" aria-label="{text(table.title)}">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
        + f'<script type="application/json">{data}</script>' * bool(more)
        + f"<noscript>{left_out(len(more), 'more row', 'shown only with scripts on')}</noscript>" * bool(more)
        + left_out(len(table.rows) - len(held), "more row", "left out, for lack of room")
        + "</div>"
    )


def _cell_html(value: object, readable: str) -> str:
    if not isinstance(value, Link):
        return text(readable)
    return f'<a href="{html.escape(value.href)}"{" aria-current=true" * value.is_chosen}>{text(readable)}</a>'


def _row_html(number: int, contents: list[str], openings: list[str], place: OperationCell | None) -> str:
    style = ""
    if place is not None:
        style = f' style="--depth:{place.depth};--share:{place.share:.4%}"'
        mark = f'<i class="{place.stage}" title="{place.stage}"></i>'
        contents[0] = f"{mark}<span>{contents[0]}</span> <small>{text(place.location)}</small>"
    inside = "".join(f"{opening}{content}</td>" for opening, content in zip(openings, contents, strict=True))
    return f'<tr data-row="{number}"{style}>{inside}</tr>'


def _plain(value: str) -> str:
    return printable(shortened(value, 200)).replace("\t", " ")


def _block(block: ReportBlock, max_rows: int) -> str:
    if isinstance(block, Table):
        return section_html(block.title, block.caption, table_html(block, max_rows, _HELD_PER_ROW * max_rows))
    if isinstance(block, Notes):
        return notes_html(block.sentences, max_rows)
    if isinstance(block, GroupHeading):
        return f"<h2>{text(block.text)}</h2>"
    sentence = block.text if isinstance(block, Conclusion) else block
    return f"<p>{text(sentence, MAX_SENTENCE)}</p>"
