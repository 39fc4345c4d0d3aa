"""A sweep as a table with its conclusion, and as sweep.csv."""

from __future__ import annotations

from typing import Any

from pipeinstr.analysis.compare.settings import OK, Setting, Sweep
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.render.csv_text import to_csv
from pipeinstr.render.table import ColumnKind, Conclusion, Notes, ReportBlock, Table, readable_number

CSV_COLUMNS = (
    *("status", "launches", "preprocessing_ms", "inference_ms", "postprocessing_ms", "other_ms", "end_to_end_ms"),
    *("p50_ms", "p99_ms", "throughput", "peak_memory_mb"),
)
_ENOUGH_FOR_P99 = 100


def sweep_blocks(sweep: Sweep) -> list[ReportBlock]:
    first, notes = [] if sweep.is_finished else [how_far(sweep)], sweep_notes(sweep)
    return [*first, sweep_table(sweep), *([Notes(notes)] if notes else []), Conclusion(conclusion(sweep))]


def how_far(sweep: Sweep) -> str:
    """Of a sweep that is not finished."""
    done = sum(setting.failure is not None or setting.launches > sweep.rounds_done for setting in sweep.settings)
    progress = f"{done:,} of {counted(len(sweep.settings), 'setting')}"
    progress += f" in round {sweep.rounds_done + 1} of {sweep.rounds}" * (sweep.rounds > 1)
    if sweep.has_ended:
        return f"The sweep was interrupted after {progress}."
    return f"The sweep has run {progress}. Either it is still running, so reload this page, or it was killed."


def sweep_table(sweep: Sweep) -> Table:
    marks = dict.fromkeys(sweep.trade_offs, "trade-off")
    marks |= {setting: "over limit" for setting in sweep.settings if sweep.is_over_limit(setting)}
    marks |= {setting: "saturated" for setting in sweep.settings if setting.is_saturated}
    if winner := sweep.winner:
        marks[winner] = "best, saturated" if winner.is_saturated else "best"
    rows = [
        [
            s.label,
            marks.get(s, OK) if s.status == OK else s.status.partition(":")[0],
            *_totals(s)[:1],
            *(percentile_ms(s.latencies, percent) for percent in (50, 99)),
            *s.times_ms[:4],
            *_totals(s)[1:],
        ]
        for s in sweep.settings
    ]
    columns = {"Setting": ColumnKind.TEXT, "Status": ColumnKind.TEXT, "Instances/s": ColumnKind.COUNT}
    columns |= dict.fromkeys(("p50", "p99", "Pre", "Inference", "Post", "Other"), ColumnKind.TIME) | {
        "Peak MB": ColumnKind.COUNT
    }
    caption = "ms per iteration"
    if any(row[1] == "trade-off" for row in rows):
        caption += "; trade-off means that no other has both more throughput and a lower p99"
    return Table("Sweep", columns, rows, caption)


def sweep_notes(sweep: Sweep) -> list[str]:
    settings = sweep.settings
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
    return notes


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


def _totals(setting: Setting) -> list[float | None]:
    return [setting.throughput if setting.launches else None, setting.peak_bytes and setting.peak_bytes / 1e6]


def _as_cell(value: str) -> Any:
    """A negative number is no formula, and needs no quote."""
    is_negative_integer = value.startswith("-") and value[1:].isdecimal() and str(int(value)) == value
    return int(value) if is_negative_integer else value


def conclusion(sweep: Sweep) -> str:
    if not sweep.is_finished:
        return "There is no winner, since the launches that are missing could change it."
    within = "" if sweep.max_latency_ms is None else f" with p99 within {sweep.max_latency_ms:g} ms"
    if winner := sweep.winner:
        latency = (
            "saturated, so its p99 is not known" if winner.is_saturated else f"p99 {readable_number(winner.p99_ms)} ms"
        )
        figures = f"{readable_number(winner.throughput)} instances/s, {latency}"
        return f"Fastest{within}: {winner.label} ({figures})."
    for closest in sweep.trade_offs[:1]:
        return f"No setting runs{within}. The closest is {closest.label}, at {readable_number(closest.p99_ms)} ms."
    if any(setting.status == OK for setting in sweep.settings):
        return f"No setting is known to run{within}, since the server was full under each. Send fewer requests at once."
    return "No setting has run to its end."
