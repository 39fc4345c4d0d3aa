"""A memory snapshot as one page that needs no network."""

from __future__ import annotations

from typing import Any

from pipeinstr.model.snapshot import replay
from pipeinstr.render.page.document import blocks_html, document, section
from pipeinstr.render.table import Kind, Table

_POINTS, _WIDTH, _HEIGHT, _LARGEST = 800, 800, 240, 25


def memory_page(snapshot: dict[str, Any], title: str) -> str:
    sizes, at_peak = replay(snapshot)
    peak, step = max(sizes), -(-len(sizes) // _POINTS)
    highs = [max(sizes[at : at + step]) for at in range(0, len(sizes), step)]
    points = " ".join(
        f"{_WIDTH * edge / len(highs):.1f},{_HEIGHT * (1 - size / (peak or 1)):.1f}"
        for at, size in enumerate(highs)
        for edge in (at, at + 1)
    )
    chart = (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory in use">'
        f'<polygon fill="var(--accent)" points="0,{_HEIGHT} {points} {_WIDTH},{_HEIGHT}"/></svg>'
    )
    about = f"Allocated since recording began, over the {len(sizes) - 1:,} allocations and releases in {title}."
    rows = [[source, size / 1e6] for size, source in at_peak[:_LARGEST]]
    largest = Table("Largest Allocations at the Peak", {"Allocated In": Kind.TEXT, "MB": Kind.TIME}, rows)
    return document(f"Peak: {peak / 1e6:,.2f} MB", section("Memory in Use", about, chart) + blocks_html([largest]))
