"""A memory snapshot as one page that needs no network."""

from __future__ import annotations

from html import escape
from typing import Any

from pipeinstr.model.snapshot import replay

_POINTS, _WIDTH, _HEIGHT, _LARGEST = 800, 800, 240, 25
_STYLE = (
    ":root{color-scheme:light dark}body{font:15px/1.5 system-ui,sans-serif;max-width:56rem;margin:2rem auto;"
    "padding:0 1rem}svg{width:100%;border-bottom:1px solid gray}polygon{fill:#0072b2}td,th{padding:.2rem .8rem;"
    "text-align:left}td:first-child{text-align:right}"
)


def memory_page(snapshot: dict[str, Any], title: str) -> str:
    sizes, at_peak = replay(snapshot)
    peak, step = max(sizes), -(-len(sizes) // _POINTS)
    highs = [max(sizes[at : at + step]) for at in range(0, len(sizes), step)]
    points = " ".join(
        f"{_WIDTH * edge / len(highs):.1f},{_HEIGHT * (1 - size / (peak or 1)):.1f}"
        for at, size in enumerate(highs)
        for edge in (at, at + 1)
    )
    rows = "".join(f"<tr><td>{size / 1e6:,.3f}<td>{escape(source)}" for size, source in at_peak[:_LARGEST])
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>Peak: {peak / 1e6:,.2f} MB</h1>"
        f"<p>Memory allocated since recording began, over the {len(sizes) - 1:,} allocations and releases in "
        f'{escape(title)}.<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory in use">'
        f'<polygon points="0,{_HEIGHT} {points} {_WIDTH},{_HEIGHT}"/></svg>'
        f"<h2>Largest allocations at the peak</h2><table><tr><th>MB<th>Allocated in{rows}</table></html>\n"
    )
