"""The frame of a page, and blocks as HTML."""

from __future__ import annotations

import html
from collections.abc import Iterable
from importlib.resources import files

from pipeinstr.render.page.link import Link
from pipeinstr.render.table import Block, Heading, Notes, Table, shortened
from pipeinstr.stderr import printable

MAX_ROWS = 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


def text(value: str, limit: int = 200) -> str:
    """Safe as an element's text or an attribute's value."""
    return html.escape(printable(shortened(value, limit)))


def document(title: str, body: str, assets: Iterable[str] = ()) -> str:
    """`assets` names the page's own .css and .js files in this folder. They follow those that every page has."""
    folder, names = files("pipeinstr.render.page"), ("style.css", "script.js", *assets)
    style, script = (
        "".join((folder / name).read_text("utf-8") for name in names if name.endswith(end)) for end in (".css", ".js")
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">'
        f"<title>{text(title)}</title><style>{style}</style></head>\n"
        f'<body><main><h1>{text(title)}</h1>\n{body}</main><p id="pointed" aria-hidden="true"></p>'
        f"<script>{script}</script></body></html>\n"
    )


def section(title: str, explanation: str, content: str) -> str:
    caption = f'<p class="soft">{text(explanation, 600)}</p>' if explanation else ""
    return f"<section><h2>{text(title)}</h2>{caption}{content}</section>\n"


def blocks_html(blocks: Iterable[Block], max_rows: int = MAX_ROWS) -> str:
    return "".join(_block(block, max_rows) for block in blocks)


def list_html(sentences: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{text(sentence, 600)}</li>' for sentence in sentences)}</ul>"


def table_html(table: Table, max_rows: int = MAX_ROWS) -> str:
    shown = table.cut_to(max_rows).without_blank_columns()
    classes = [' class="text"' if kind.is_text else "" for kind in shown.columns.values()]
    head = "".join(
        f'<th scope="col"{css}><button>{text(name)}</button></th>'
        for name, css in zip(shown.columns, classes, strict=True)
    )
    rows = []
    for values, readable in zip(shown.rows, shown.readable_rows(max_rows)[0], strict=True):
        keys = [f' data-value="{value:.9g}"' if isinstance(value, int | float) else "" for value in values]
        contents = map(_cell_html, values, readable)
        cells = (f"<td{css}{key}>{cell}</td>" for css, key, cell in zip(classes, keys, contents, strict=True))
        rows.append(f"<tr>{''.join(cells)}</tr>")
    left_out = len(table.rows) - len(shown.rows)
    return (
        f'<div class="scroll" role="region" tabindex="0" aria-label="{text(table.title)}">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
    ) + (f'<p class="soft">{left_out:,} more rows are not shown.</p>' if left_out else "")


def _cell_html(value: object, readable: str) -> str:
    return f'<a href="{html.escape(value.href)}">{text(readable)}</a>' if isinstance(value, Link) else text(readable)


def _block(block: Block, max_rows: int) -> str:
    if isinstance(block, Table):
        return section(block.title, block.caption, table_html(block, max_rows))
    if isinstance(block, Notes):
        return section("Notes", "", list_html(block.sentences[:max_rows]))
    return f"<h2>{text(block.text)}</h2>" if isinstance(block, Heading) else f"<p>{text(block, 600)}</p>"
