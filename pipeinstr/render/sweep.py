"""A sweep as a table with its conclusion, and as sweep.csv."""

from __future__ import annotations

from enum import Enum
from typing import Any

from pipeinstr.analysis.compare.settings import OK, Setting, Sweep
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.render.csv_text import to_csv
from pipeinstr.render.table import ColumnKind, Conclusion, Notes, ReportBlock, Table, readable_number

CSV_COLUMNS = (
    "status",
    "launches",
    "preprocessing_ms",
    "inference_ms",
    "postprocessing_ms",
    "other_ms",
    "end_to_end_ms",
    "p50_ms",
    "p99_ms",
    "throughput",
    "peak_memory_mb",
)
_ENOUGH_FOR_P99 = 100


def sweep_blocks(sweep: Sweep) -> list[ReportBlock]:
    blocks: list[ReportBlock] = []
    if not sweep.is_finished:
        blocks.append(how_far(sweep))
    blocks.append(sweep_table(sweep))
    if notes := sweep_notes(sweep):
        blocks.append(Notes(notes))
    blocks.append(Conclusion(conclusion(sweep)))
    return blocks


def how_far(sweep: Sweep) -> str:
    """Of a sweep that is not finished."""
    done = [
        setting for setting in sweep.settings if setting.failure is not None or setting.launches > sweep.rounds_done
    ]
    progress = f"{len(done):,} of {counted(len(sweep.settings), 'setting')}"
    if sweep.rounds > 1:
        progress += f" in round {sweep.rounds_done + 1} of {sweep.rounds}"
    if sweep.has_ended:
        return f"The sweep was interrupted after {progress}."
    return f"The sweep has run {progress}. Either it is still running, so reload this page, or it was killed."


class _Standing(Enum):
    """How a setting that has run compares with the others."""

    BEST = "best"
    BEST_BUT_SATURATED = "best, saturated"
    SATURATED = "saturated"
    OVER_LIMIT = "over limit"
    TRADE_OFF = "trade-off"
    ORDINARY = OK


def _standings(sweep: Sweep) -> dict[Setting, _Standing]:
    winner = sweep.winner
    trade_offs = sweep.trade_offs
    standings = {}
    for setting in sweep.settings:
        if setting.status != OK:
            continue
        if setting is winner:
            standings[setting] = _Standing.BEST_BUT_SATURATED if setting.is_saturated else _Standing.BEST
        elif setting.is_saturated:
            standings[setting] = _Standing.SATURATED
        elif sweep.is_over_limit(setting):
            standings[setting] = _Standing.OVER_LIMIT
        elif setting in trade_offs:
            standings[setting] = _Standing.TRADE_OFF
        else:
            standings[setting] = _Standing.ORDINARY
    return standings


def sweep_table(sweep: Sweep) -> Table:
    standings = _standings(sweep)
    rows = []
    for setting in sweep.settings:
        status = setting.status.partition(":")[0]  # a failure's details are in the notes
        if setting in standings:
            status = standings[setting].value
        *stage_times, _ = setting.times_ms
        rows.append(
            [setting.label, status, _throughput(setting), *_p50_and_p99(setting), *stage_times, _peak_mb(setting)]
        )
    columns = {"Setting": ColumnKind.TEXT, "Status": ColumnKind.TEXT, "Instances/s": ColumnKind.COUNT}
    columns |= dict.fromkeys(("p50", "p99", "Pre", "Inference", "Post", "Other"), ColumnKind.TIME)
    columns["Peak MB"] = ColumnKind.COUNT
    caption = "ms per iteration"
    if _Standing.TRADE_OFF in standings.values():
        caption += "; trade-off means that no other has both more throughput and a lower p99"
    return Table("Sweep", columns, rows, caption)


def sweep_notes(sweep: Sweep) -> list[str]:
    settings = sweep.settings
    notes = [f"{setting.label}: {setting.failure}" for setting in settings if setting.failure]
    if saturated := [setting.label for setting in settings if setting.is_saturated]:
        notes.append(f"The server was full under {listed(saturated)}, so p50 and p99 depend on how much was sent.")
    measured = [setting for setting in settings if setting.launches]
    if len(measured) > 1 and all(setting.batch_size == 1 for setting in measured):
        notes.append("Every iteration counted as one instance. If these are batches, give the entry point items=.")
    if not all(setting.has_entry_point for setting in measured):
        notes.append("With no entry point, p50 and p99 are of the model's calls alone. Name one with --target.")
    if any(setting.status == OK and setting.latencies.count < _ENOUGH_FOR_P99 for setting in settings):
        notes.append(
            f"Under {_ENOUGH_FOR_P99} iterations, the slowest stands in for p99. Use --iters or --repeat for more."
        )
    return notes


def sweep_csv(settings: list[Setting]) -> str:
    rows = []
    for setting in settings:
        row = [_as_cell(value) for value in setting.values.values()]
        row += [setting.status, setting.launches, *setting.times_ms]
        row += [*_p50_and_p99(setting), _throughput(setting), _peak_mb(setting)]
        rows.append(row)
    return to_csv([*settings[0].values, *CSV_COLUMNS], rows)


def _p50_and_p99(setting: Setting) -> tuple[float | None, float | None]:
    return percentile_ms(setting.latencies, 50), percentile_ms(setting.latencies, 99)


def _throughput(setting: Setting) -> float | None:
    return setting.throughput if setting.launches else None


def _peak_mb(setting: Setting) -> float | None:
    return setting.peak_bytes / 1e6 if setting.peak_bytes else setting.peak_bytes


def _as_cell(value: str) -> Any:
    """A negative number is no formula, and needs no quote."""
    is_negative_integer = value.startswith("-") and value[1:].isdecimal() and str(int(value)) == value
    return int(value) if is_negative_integer else value


def conclusion(sweep: Sweep) -> str:
    if not sweep.is_finished:
        return "There is no winner, since the launches that are missing could change it."
    within = "" if sweep.max_latency_ms is None else f" with p99 within {sweep.max_latency_ms:g} ms"
    if winner := sweep.winner:
        latency = f"p99 {readable_number(winner.p99_ms)} ms"
        if winner.is_saturated:
            latency = "saturated, so its p99 is not known"
        figures = f"{readable_number(winner.throughput)} instances/s, {latency}"
        return f"Fastest{within}: {winner.label} ({figures})."
    if trade_offs := sweep.trade_offs:
        closest = trade_offs[0]
        return f"No setting runs{within}. The closest is {closest.label}, at {readable_number(closest.p99_ms)} ms."
    if any(setting.status == OK for setting in sweep.settings):
        return f"No setting is known to run{within}, since the server was full under each. Send fewer requests at once."
    return "No setting has run to its end."
