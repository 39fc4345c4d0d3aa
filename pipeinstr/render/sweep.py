"""A sweep as a table, sweep.csv and sweep.html."""

from __future__ import annotations

from typing import Any

from pipeinstr.analysis.notes import listed
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.sweep import OK, Setting, best_trade_offs, fastest
from pipeinstr.render.csv_text import to_csv
from pipeinstr.render.page.document import blocks_html, document, section, text
from pipeinstr.render.page.scatter import Point, scatter
from pipeinstr.render.table import Block, Kind, Notes, Table, readable_number

CSV_COLUMNS = (
    *("status", "launches", "preprocessing_ms", "inference_ms", "postprocessing_ms", "other_ms", "end_to_end_ms"),
    *("p50_ms", "p99_ms", "throughput", "peak_memory_mb"),
)
_ENOUGH_FOR_P99 = 100


def sweep_blocks(settings: list[Setting], max_latency_ms: float | None) -> list[Block]:
    best = best_trade_offs(settings)
    rows = [
        [
            s.label,
            "best" if s in best else "saturated" if s.is_saturated and s.status == OK else s.status.partition(":")[0],
            *s.times_ms[:4],
            *(percentile_ms(s.latencies, percent) for percent in (50, 99)),
            *_totals(s),
        ]
        for s in settings
    ]
    columns = {"Setting": Kind.TEXT, "Status": Kind.TEXT}
    columns |= dict.fromkeys(("Pre", "Inference", "Post", "Other", "p50", "p99"), Kind.TIME)
    columns |= {"Instances/s": Kind.COUNT, "Peak MB": Kind.COUNT}
    caption = "ms per iteration; best means that no other has both more throughput and a lower p99"
    notes = [f"{setting.label}: {setting.failure}" for setting in settings if setting.failure]
    if saturated := [setting.label for setting in settings if setting.is_saturated]:
        notes.append(f"The server was full under {listed(saturated)}, so clients waited longer than p50 and p99 show.")
    measured = [setting for setting in settings if setting.launches]
    if len(measured) > 1 and all(setting.batch_size == 1 for setting in measured):
        notes.append("Every iteration counted as one instance. If these are batches, give the entry point items=.")
    if not all(setting.has_entry_point for setting in measured):
        notes.append("With no entry point, p50 and p99 are of the model's calls alone. Name one with --target.")
    if any(s.status == OK and s.latencies.count < _ENOUGH_FOR_P99 for s in settings):
        notes.append(
            f"Under {_ENOUGH_FOR_P99} iterations, the slowest stands in for p99. Use --iters or --repeat for more."
        )
    return [
        Table("Sweep", columns, rows, caption),
        *([Notes(notes)] if notes else []),
        _conclusion(settings, max_latency_ms),
    ]


def sweep_csv(settings: list[Setting]) -> str:
    rows = [
        [
            *map(_as_cell, s.values.values()),
            s.status,
            s.launches,
            *s.times_ms,
            *(percentile_ms(s.latencies, p) for p in (50, 99)),
            *_totals(s),
        ]
        for s in settings
    ]
    return to_csv([*settings[0].values, *CSV_COLUMNS], rows)


def sweep_page(settings: list[Setting], max_latency_ms: float | None) -> str:
    best = best_trade_offs(settings)
    points = [Point(s.p99_ms, s.throughput, s.label, s in best) for s in settings if s.status == OK]
    about = "Up and to the left is better. The joined diamonds are the best trade-offs."
    plot = section(
        "Throughput against Latency", about, scatter(points, "p99 latency (ms)", "instances a second", max_latency_ms)
    )
    body = f"<p><b>{text(_conclusion(settings, max_latency_ms), 600)}</b></p>{plot if points else ''}"
    return document("Which setting is best", body + blocks_html(sweep_blocks(settings, max_latency_ms)[:-1]))


def _totals(setting: Setting) -> list[float | None]:
    return [setting.throughput if setting.launches else None, setting.peak_bytes and setting.peak_bytes / 1e6]


def _as_cell(value: str) -> Any:
    """A negative number is no formula, and needs no quote."""
    is_negative_integer = value.startswith("-") and value[1:].isdecimal() and str(int(value)) == value
    return int(value) if is_negative_integer else value


def _conclusion(settings: list[Setting], max_latency_ms: float | None) -> str:
    within = "" if max_latency_ms is None else f" with p99 within {max_latency_ms:g} ms"
    winner = fastest(settings, max_latency_ms)
    if winner is not None:
        latency = (
            "saturated, so its p99 is not known" if winner.is_saturated else f"p99 {readable_number(winner.p99_ms)} ms"
        )
        figures = f"{readable_number(winner.throughput)} instances/s, {latency}"
        return f"Fastest{within}: {winner.label} ({figures})."
    for closest in best_trade_offs(settings)[:1]:
        return f"No setting runs{within}. The closest is {closest.label}, at {readable_number(closest.p99_ms)} ms."
    if any(setting.status == OK for setting in settings):
        return f"No setting is known to run{within}, since the server was full under each. Send fewer requests at once."
    return "No setting has run to its end."
