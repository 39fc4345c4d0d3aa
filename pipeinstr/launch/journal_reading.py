"""Makes a run of one process's journal, rows and samples."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.launch.journal import VERSION, JournalHeading
from pipeinstr.launch.rows_file import read_rows
from pipeinstr.model import codec, runfile, windows
from pipeinstr.model.facts import decode_fact
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.windows import Window
from pipeinstr.record.rows import RUNNING_WORD, PathName, read_in_flight
from pipeinstr.record.snapshot import Unfinished, build_trees
from pipeinstr.record.window_log import RowKeys, difference, row_keys
from pipeinstr.source.sums import Sum, read_sums
from pipeinstr.source.whole_run import Captured, add_whole_run


def read_journal(path: Path, totals_only: bool, has_ended: bool) -> JournalHeading:
    """The journal's heading, with the trees filled in. `totals_only` skips windows and kept iterations, its bulk."""
    data = runfile.read_bytes(path)
    try:
        entries, heading = _parse(data)
        memory = read_rows(path.with_suffix(".rows"), heading.rows_id)
        sums = _read_samples(path.with_suffix(".samples"), heading.rows_id)
        _fill_in(heading.run.shards[0], entries, memory, sums, totals_only, is_alive=not has_ended)
    except runfile.BadFile:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise runfile.BadFile(path, f"not a readable journal ({type(error).__name__})") from None
    if has_ended:
        _note_running_calls(heading.run.shards[0], memory)
    return heading


def run_in_journal(journal: bytes, memory: bytes, samples: bytes) -> Run:
    """For one that its process has handed over, with its rows' pages and its sampler's sums."""
    entries, heading = _parse(journal)
    _fill_in(heading.run.shards[0], entries, memory, read_sums(samples), totals_only=False, is_alive=False)
    return heading.run


def _parse(data: bytes) -> tuple[list[dict[str, Any]], JournalHeading]:
    *lines, _torn = data.split(b"\n")
    entries = [json.loads(line) for line in lines]
    if entries[0]["journal"] != VERSION:
        raise ValueError("another version")
    latest = entries[0]["heading"]
    for entry in entries:
        latest = entry.get("heading", latest)
    return entries, JournalHeading(*map(codec.decode, (Run, dict[str, int], str, bool), latest))


def _fill_in(
    shard: Shard,
    entries: list[dict[str, Any]],
    memory: bytes,
    sums: dict[int, list[Sum]],
    totals_only: bool,
    is_alive: bool,
) -> None:
    latest = {key: value for entry in entries for key, value in entry.items()}
    paths_by_number = {row[0]: PathName(*row) for entry in entries for row in entry["paths"]}
    paths = list(paths_by_number.values())
    samples = {} if totals_only else _kept_iterations(entries)
    calls, iterations = latest.get("unfinished", ((), ()))
    shard.taken_ns = codec.decode(int, latest["taken_ns"])
    shard.trees = build_trees(paths, memory, samples, Unfinished(calls, _decoded(iterations)))
    if is_alive:
        shard.in_flight = read_in_flight(paths, memory)
    if shard.trees and not totals_only:
        shard.windows = _read_windows(entries, memory, row_keys(paths))
    facts = [decode_fact(row) for entry in entries for row in entry["facts"]]
    add_whole_run(shard, Captured(facts, paths, memory, sums, latest.get("open_times", ())))


def _kept_iterations(entries: list[dict[str, Any]]) -> dict[int, Sample]:
    """By the number of their path. One that was written twice counts once."""
    distinct: dict[tuple[int, object], Iteration] = {}
    for entry in entries:
        for number, iteration in _decoded(entry["iterations"]):
            distinct[number, iteration.key] = iteration
    samples: dict[int, Sample] = {}
    for (number, _), iteration in distinct.items():
        samples.setdefault(number, Sample()).add(iteration)
    return samples


def _read_samples(path: Path, recording_id: str) -> dict[int, list[Sum]]:
    """A process that was killed early has written none."""
    with ignoring(OSError, ValueError):
        return read_sums(runfile.read_bytes(path), recording_id)
    return {}


def _note_running_calls(shard: Shard, memory: bytes) -> None:
    running = memoryview(memory)[: 8 * (RUNNING_WORD + 1)].cast("q")[-1] if memory else 0
    unknown = running - shard.running_counted - shard.running_left_out
    if unknown > 0:
        shard.is_lost = True
        shard.notes.append(
            f"Process {shard.process.pid} was last heard of with timed calls still running, and {unknown} of them "
            f"{'is' if unknown == 1 else 'are'} left out. Let it end normally to get them all."
        )


def _read_windows(entries: list[dict[str, Any]], memory: bytes, keys: RowKeys) -> list[Window]:
    """The open window is what the rows hold beyond the closed ones."""
    first, *additions = (codec.decode(list[Window], entry["windows"]) for entry in entries)
    added = [window for closed in additions for window in closed]
    start, length = codec.decode(list[int], entries[-1]["open_window"])
    before = codec.decode(Window, entries[0]["before_open_window"])
    latest = windows.without(difference(start, length, b"", memory, keys), [before, *added])
    return windows.thinned([window for window in (*first, *added, latest) if window.rows and window.length_ns])


def _decoded(rows: list[Any]) -> list[tuple[int, Iteration]]:
    return [(number, codec.decode(Iteration, iteration)) for number, iteration in rows]
