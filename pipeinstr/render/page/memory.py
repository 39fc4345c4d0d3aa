"""A memory snapshot as one page that needs no network."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from pipeinstr.analysis.wording import counted
from pipeinstr.model.memory_snapshot import History, histories
from pipeinstr.render.page.document import MAX_ROWS, document, section_html, table_html, text
from pipeinstr.render.page.plot import HEIGHT, PLOT_STYLES, Plot, ticks
from pipeinstr.render.table import ColumnKind, Table, readable_number

_MAX_STEPS = 400  # in the chart
_UNKNOWN = "(unknown)"
_BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=[. ])")  # the 3 in "layers.3.attention"


class _ByteUnit(NamedTuple):
    name: str
    size: int

    def of(self, size: int) -> float:
        return size / self.size if self.size > 1 else size

    @property
    def kind(self) -> ColumnKind:
        """A column of times has its decimal points aligned."""
        return ColumnKind.TIME if self.size > 1 else ColumnKind.COUNT


_UNITS = (_ByteUnit("GB", 10**9), _ByteUnit("MB", 10**6), _ByteUnit("kB", 10**3), _ByteUnit("bytes", 1))


class _LayerSum(NamedTuple):
    name: str
    held: int  # bytes, at the peak
    total: int


def memory_page(snapshot: dict[str, Any], name: str) -> str:
    """Each device has a peak of its own. The highest comes first."""
    devices = sorted(histories(snapshot).items(), key=lambda device: -device[1].peak)
    if not devices:
        return document("No allocations", f"<p>{text(name)} holds none. Nothing was allocated while recording.</p>")
    top_device, top_history = devices[0]
    title = f"Peak: {_readable(top_history.peak)}"
    if len(devices) > 1:
        title += f" on device {top_device}"
    about = f"From {name}. What was allocated before the recording, such as weights and inputs, is left out."
    body = f'<p class="verdict">{text(_largest_part(top_history), 600)}</p><p class="soft">{text(about, 600)}</p>'
    for number, history in devices:
        on = f" on Device {number}" if len(devices) > 1 else ""
        body += _over_time(history, on) + _by_layer(history, on) + _at_peak(history, on)
    return document(title, body, PLOT_STYLES)


def _unit_for(size: int) -> _ByteUnit:
    for unit in _UNITS:
        if size >= unit.size:
            return unit
    return _UNITS[-1]


def _readable(size: int) -> str:
    unit = _unit_for(size)
    return f"{readable_number(unit.of(size))} {unit.name}"


def _layer_sums(history: History) -> list[_LayerSum]:
    """Each layer's bytes at the peak and in all, largest first. The same layer of repeated blocks is summed."""
    names = _shared_names({allocation.layer for allocation in history.allocations})
    held = Counter[str]()
    for allocation in history.at_peak:
        held[names[allocation.layer]] += allocation.size
    total = Counter[str]()
    for allocation in history.allocations:
        total[names[allocation.layer]] += allocation.size
    sums = [_LayerSum(name, held[name], total[name]) for name in total]
    return sorted(sums, key=lambda layer: (-layer.held, -layer.total))


def _shared_names(layers: set[str]) -> dict[str, str]:
    """Layers that differ only in their block's number get one name, as in "layers.*.attention x 12"."""
    alike = defaultdict(list)
    for layer in layers:
        alike[_BLOCK_NUMBER.sub("*", layer)].append(layer)
    names = {}
    for pattern, members in alike.items():
        for layer in members:
            names[layer] = f"{pattern} x {len(members)}" if len(members) > 1 else layer
    return names


def _largest_part(history: History) -> str:
    largest = _layer_sums(history)[0]
    if not largest.name:
        return f"The peak is made of {counted(len(history.at_peak), 'allocation')}."
    part = "All of the peak"
    if largest.held != history.peak:
        part = f"The largest part of the peak, {largest.held / history.peak:.0%},"
    sentences = f"{part} was allocated in {largest.name}."
    last = history.events[history.peak_at - 1].layer
    if last and last != largest.name:
        sentences += f" It was reached in {last}."
    return sentences


def _over_time(history: History, on: str) -> str:
    sizes = history.sizes
    unit = _unit_for(history.peak)
    plot = Plot(ticks(len(sizes), 1), ticks(1.1 * unit.of(history.peak)))
    step = math.ceil(len(sizes) / _MAX_STEPS)
    corners = [(0.0, 0.0)]
    columns = ""
    previous = 0.0
    for start in range(1, len(sizes), step):
        end = min(start + step, len(sizes))
        highest = max(range(start, end), key=lambda at: sizes[at])
        level = unit.of(sizes[highest])
        corners += [(start, previous), (start, level), (end, level)]
        previous = level
        event = history.events[highest - 1]
        columns += (
            f'<rect class="column" x="{plot.across(start)}%" width="{plot.across(end - start)}%" height="{HEIGHT}">'
            f"<title>{_readable(sizes[highest])}: {text(event.layer or event.source, 80)}</title></rect>"
        )
    corners.append((len(sizes), 0))
    marks = plot.shape("polygon", "area", corners) + columns + _peak_mark(history, plot, unit)
    about = f"After each of {len(sizes) - 1:,} allocations and releases."
    if step > 1:
        about += f" Each step shows the highest of {step:,}."
    return section_html(f"Memory in Use{on}", about, plot.html(marks, "Allocations and releases, in order", unit.name))


def _peak_mark(history: History, plot: Plot, unit: _ByteUnit) -> str:
    x = plot.across(history.peak_at + 0.5)
    y = plot.down(unit.of(history.peak))
    if x < 25:
        anchor = "start"
    elif x > 75:
        anchor = "end"
    else:
        anchor = "middle"
    return (
        f'<circle class="dot chosen" cx="{x}%" cy="{y}" r="6"/>'
        f'<text class="label chosen" x="{x}%" y="{y - 12}" text-anchor="{anchor}">peak {_readable(history.peak)}</text>'
    )


def _by_layer(history: History, on: str) -> str:
    sums = _layer_sums(history)
    if not any(layer.name for layer in sums):
        return ""
    unit = _unit_for(history.peak)
    rows = [[name or _UNKNOWN, held / history.peak, unit.of(held), unit.of(total)] for name, held, total in sums]
    columns = {"Layer": ColumnKind.TEXT, "Share": ColumnKind.SHARE, "Held": unit.kind, "In All": unit.kind}
    about = (
        f"What each layer allocated itself, in {unit.name}: the part that was still held at the peak, and all of it."
    )
    return _whole_table(Table(f"Layers{on}", columns, rows, about), "layer")


def _at_peak(history: History, on: str) -> str:
    unit = _unit_for(history.peak)
    counts = Counter(history.at_peak)
    rows = []
    for one in sorted(counts, key=lambda one: -one.size * counts[one]):
        size = one.size * counts[one]
        rows.append([one.layer or _UNKNOWN, one.source or _UNKNOWN, size / history.peak, unit.of(size), counts[one]])
    columns = {"Layer": ColumnKind.TEXT, "Allocated In": ColumnKind.TEXT, "Share": ColumnKind.SHARE}
    columns |= {unit.name: unit.kind, "Count": ColumnKind.COUNT}
    about = "Those of one size from one place share a row."
    if not all(allocation.layer for allocation in counts):
        about += " The layer is not known outside a module's forward, nor in compiled code."
    return _whole_table(Table(f"Allocations at the Peak{on}", columns, rows, about), "row")


def _whole_table(table: Table, noun: str) -> str:
    """The last row sums those for which there is no room, so that the shares add up to the whole peak."""
    if len(table.rows) > MAX_ROWS:
        kept = table.rows[: MAX_ROWS - 1]
        rest = table.rows[MAX_ROWS - 1 :]
        table = replace(table, rows=[*kept, table.row_of_sums(rest, noun)])
    share_at = list(table.columns.values()).index(ColumnKind.SHARE)
    shares = [row[share_at] for row in table.rows]
    table = table.with_column("Running Total", ColumnKind.SHARE, accumulate(shares))
    return section_html(table.title, table.caption, table_html(table, summed_shares=shares))
