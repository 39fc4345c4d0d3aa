"""A memory snapshot as one page that needs no network."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from itertools import accumulate
from typing import Any, NamedTuple

from pipeinstr.analysis.wording import counted
from pipeinstr.model.memory_snapshot import History, histories
from pipeinstr.render.page.document import MAX_ROWS, document, section_html, table_html, text
from pipeinstr.render.page.plot import HEIGHT, PLOT_STYLES, Plot, ticks
from pipeinstr.render.table import ColumnKind, Table, readable_number

_COLUMNS = 400
_UNKNOWN = "(unknown)"


class _Unit(NamedTuple):
    name: str
    size: int

    def of(self, size: int) -> float:
        return size / self.size if self.size > 1 else size

    @property
    def kind(self) -> ColumnKind:
        """A column of times has its decimal points aligned."""
        return ColumnKind.TIME if self.size > 1 else ColumnKind.COUNT


_UNITS = (_Unit("GB", 10**9), _Unit("MB", 10**6), _Unit("kB", 10**3), _Unit("bytes", 1))


def memory_page(snapshot: dict[str, Any], name: str) -> str:
    """Each device has a peak of its own. The highest comes first."""
    devices = sorted(histories(snapshot).items(), key=lambda device: -device[1].peak)
    if not devices:
        return document("No allocations", f"<p>{text(name)} holds none. Nothing was allocated while recording.</p>")
    parts = []
    for number, history in devices:
        on = f" on Device {number}" * (len(devices) > 1)
        parts += [_over_time(history, on), _by_layer(history, on), _at_peak(history, on)]
    about = f"From {name}. What was allocated before the recording, such as weights and inputs, is left out."
    lead = f'<p class="verdict">{text(_largest_part(devices[0][1]), 600)}</p><p class="soft">{text(about, 600)}</p>'
    title = f"Peak: {_readable(devices[0][1].peak)}" + f" on device {devices[0][0]}" * (len(devices) > 1)
    return document(title, lead + "".join(parts), PLOT_STYLES)


def _unit_for(size: int) -> _Unit:
    return next((unit for unit in _UNITS if size >= unit.size), _UNITS[-1])


def _readable(size: int) -> str:
    unit = _unit_for(size)
    return f"{readable_number(unit.of(size))} {unit.name}"


def _layer_sums(history: History) -> list[tuple[str, int, int]]:
    """Each layer's bytes at the peak and in all, largest first. The same layer of repeated blocks is summed."""
    alike = defaultdict(set)
    for layer in {allocation.layer for allocation in history.allocations}:
        alike[re.sub(r"(?<=\.)\d+(?=[. ])", "*", layer)].add(layer)
    names = {one: f"{name} x {len(its)}" if len(its) > 1 else one for name, its in alike.items() for one in its}
    held, total = Counter[str](), Counter[str]()
    for sums, allocations in ((held, history.at_peak), (total, history.allocations)):
        for allocation in allocations:
            sums[names[allocation.layer]] += allocation.size
    return sorted(((name, held[name], total[name]) for name in total), key=lambda row: (-row[1], -row[2]))


def _largest_part(history: History) -> str:
    layer, size, _ = _layer_sums(history)[0]
    if not layer:
        return f"The peak is made of {counted(len(history.at_peak), 'allocation')}."
    last = history.events[history.peak_at - 1].layer
    reached = f" It was reached in {last}." if last not in ("", layer) else ""
    part = "All of the peak" if size == history.peak else f"The largest part of the peak, {size / history.peak:.0%},"
    return f"{part} was allocated in {layer}.{reached}"


def _over_time(history: History, on: str) -> str:
    sizes, unit = history.sizes, _unit_for(history.peak)
    plot, step = Plot(ticks(len(sizes), 1), ticks(1.1 * unit.of(history.peak))), -(-len(sizes) // _COLUMNS)
    corners, columns = [(0.0, 0.0)], []
    for start in range(1, len(sizes), step):
        end = min(start + step, len(sizes))
        highest = max(range(start, end), key=sizes.__getitem__)
        corners += [(start, corners[-1][1]), *((edge, unit.of(sizes[highest])) for edge in (start, end))]
        event = history.events[highest - 1]
        columns.append(
            f'<rect class="column" x="{plot.across(start)}%" width="{plot.across(end - start)}%" height="{HEIGHT}">'
            f"<title>{_readable(sizes[highest])}: {text(event.layer or event.source, 80)}</title></rect>"
        )
    x, y = plot.across(history.peak_at + 0.5), plot.down(unit.of(history.peak))
    anchor = "start" if x < 25 else "end" if x > 75 else "middle"
    marks = plot.shape("polygon", "area", [*corners, (len(sizes), 0)]) + "".join(columns)
    marks += (
        f'<circle class="dot chosen" cx="{x}%" cy="{y}" r="6"/>'
        f'<text class="label chosen" x="{x}%" y="{y - 12}" text-anchor="{anchor}">peak {_readable(history.peak)}</text>'
    )
    about = f"After each of {len(sizes) - 1:,} allocations and releases."
    about += f" Each step shows the highest of {step:,}." * (step > 1)
    return section_html(f"Memory in Use{on}", about, plot.html(marks, "Allocations and releases, in order", unit.name))


def _by_layer(history: History, on: str) -> str:
    sums, unit = _layer_sums(history), _unit_for(history.peak)
    if not any(layer for layer, _, _ in sums):
        return ""
    rows = [[layer or _UNKNOWN, held / history.peak, unit.of(held), unit.of(total)] for layer, held, total in sums]
    columns = {"Layer": ColumnKind.TEXT, "Share": ColumnKind.SHARE}
    columns |= dict.fromkeys(("Held", "In All"), unit.kind)
    about = (
        f"What each layer allocated itself, in {unit.name}: the part that was still held at the peak, and all of it."
    )
    return _whole_table(Table(f"Layers{on}", columns, rows, about), "layer")


def _at_peak(history: History, on: str) -> str:
    unit, alike = _unit_for(history.peak), Counter(history.at_peak)
    rows = [
        [
            one.layer or _UNKNOWN,
            one.source or _UNKNOWN,
            one.size * count / history.peak,
            unit.of(one.size * count),
            count,
        ]
        for one, count in sorted(alike.items(), key=lambda pair: -pair[0].size * pair[1])
    ]
    columns = {"Layer": ColumnKind.TEXT, "Allocated In": ColumnKind.TEXT, "Share": ColumnKind.SHARE}
    columns |= {unit.name: unit.kind, "Count": ColumnKind.COUNT}
    about = "Those of one size from one place share a row."
    if not all(allocation.layer for allocation in alike):
        about += " The layer is not known outside a module's forward, nor in compiled code."
    return _whole_table(Table(f"Allocations at the Peak{on}", columns, rows, about), "row")


def _whole_table(table: Table, noun: str) -> str:
    """The last row sums those for which there is no room, so that the shares add up to the whole peak."""
    rows, rest = list(table.rows), table.rows[MAX_ROWS - 1 :]
    if len(rest) > 1:
        sums = ["" if kind.is_text else sum(row[at] for row in rest) for at, kind in enumerate(table.columns.values())]
        rows[MAX_ROWS - 1 :] = [[f"({len(rest):,} more {noun}s)", *sums[1:]]]
    shares = accumulate(row[list(table.columns).index("Share")] for row in rows)
    rows = [[*row, so_far] for row, so_far in zip(rows, shares, strict=True)]
    whole = Table(table.title, table.columns | {"Running Total": ColumnKind.SHARE}, rows)
    return section_html(table.title, table.caption, table_html(whole))
