"""Blocks as Markdown for a pull request: conclusions first, and all but the main tables folded away."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pipeinstr.common.stderr import printable
from pipeinstr.render.table import Code, Conclusion, GroupHeading, Notes, ReportBlock, Table, conclusion_first

_MAX_ROWS = 30


def to_markdown(blocks: Sequence[ReportBlock]) -> str:
    return "\n\n".join(map(_block, conclusion_first(blocks))) + "\n"


def _block(block: ReportBlock) -> str:
    if isinstance(block, GroupHeading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, Notes):
        return "\n".join(f"- {_escaped(sentence)}" for sentence in block.sentences)
    if isinstance(block, Conclusion):
        return f"**{_escaped(block.text)}**"
    if isinstance(block, Code):
        # Indented, since no text can end such a block early, as a fence inside it would.
        lines = [f"    {printable(line)}" for line in block.text.split("\n")]
        return "\n".join([_escaped(block.introduction), "", *lines])
    if isinstance(block, Table):
        return _table(block)
    return _escaped(block)


def _table(table: Table) -> str:
    rows, left_out = table.readable_rows(_MAX_ROWS)
    paragraphs = [_grid(table, rows)]
    if left_out:
        paragraphs.append(f"{left_out:,} more rows.")
    caption = f"({_escaped(table.caption)})" if table.caption else ""
    if table.is_main:
        title = f"**{table.title}** {caption}".rstrip()
        return "\n\n".join([title, *paragraphs])
    if caption:
        paragraphs.insert(0, caption)
    return "\n\n".join([f"<details><summary>{table.title}</summary>", *paragraphs, "</details>"])


def _grid(table: Table, rows: list[list[str]]) -> str:
    header = [_escaped(name) for name in table.columns]
    alignments = ["---" if kind.is_text else "--:" for kind in table.columns.values()]
    lines = [header, alignments]
    for row in rows:
        lines.append([_escaped(cell) for cell in row])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    """Underscores inside a word, and `>` inside a line, mean nothing to Markdown and are left readable."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;")
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#>]", r"\\\g<0>", text)
    # GitHub would notify @name and link #1 or GH-1, even after a backslash. A comment parts them, and is not shown.
    text = re.sub(r"@(?=\w)|(?:#|\bGH-)(?=\d)", r"\g<0><!---->", text, flags=re.IGNORECASE)
    return re.sub(r"^ +", lambda indent: "&nbsp;" * len(indent[0]), text)
