"""What a reader needs besides a process's rows file: its paths' names, kept iterations, windows, settings and notes.

It is a file of JSON lines: one with everything, then one for each batch of additions. A killed process leaves at worst
a torn last line. The file is written afresh when the additions outgrow the whole.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pipeinstr import atomic
from pipeinstr.launch.rows_file import read_rows
from pipeinstr.model import codec, runfile, windows
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.windows import Window
from pipeinstr.record.paths import Recording
from pipeinstr.record.rows import PathName
from pipeinstr.record.snapshot import Unfinished, build_trees
from pipeinstr.record.windows import RowKeys, WindowLog, difference, row_keys
from pipeinstr.unpatched import time

_VERSION = 2
_MIN_REWRITE_BYTES = 1_000_000
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Heading(NamedTuple):
    """All that a journal holds but the trees."""

    run: Run  # with one shard
    resets_seen: dict[str, int]  # when each ancestor process had last reset
    rows_id: str
    may_lag: bool  # if the process is killed, calls that came after the latest line may be missing


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._room = -1
        self._size = 0
        self._written: tuple[Recording, int] | None = None
        self._heading_state: object = None
        self._windows = WindowLog()
        self._texts: dict[int, tuple[Window, str]] = {}  # by id, which the window keeps from being used again

    def lacks_window(self, recording: Recording) -> bool:
        """Until it is written, a reader takes the latest calls for part of an earlier window."""
        return recording.windows is not self._windows

    def write(
        self, recording: Recording, unfinished: Unfinished | None, heading_state: object, heading: Callable[[], Heading]
    ) -> None:
        """Add what is new. The heading is written again if `heading_state` has changed."""
        entry: dict[str, Any] = {"taken_ns": time.time_ns()}
        log = recording.windows
        closed, self._windows = log.closed_since(self._windows.turns), log
        is_fresh = self._room < 0 or self._written != (recording, recording.revision) or closed is None
        is_fresh = is_fresh or self.path.stat().st_size != self._size  # somebody has emptied it
        room, self._room = self._room, -1  # a write that fails or is interrupted forces a rewrite
        self._written = recording, recording.revision
        paths, recording.new_paths = recording.new_paths or [], []
        iterations, recording.new_iterations = recording.new_iterations or [], []
        if is_fresh:
            entry["journal"], paths = _VERSION, recording.names()
            iterations = [(path.number, kept) for path in recording.outermost() for kept in path.sample or ()]
            # Joined windows have lost detail, so their exact sum is given too.
            entry["before_open_window"] = codec.encode(difference(0, 1, b"", log.memory, recording.row_keys()))
        # A rewrite holds up a request. So each window is encoded when it is made, and not all of them then.
        if is_fresh or closed:
            self._texts = {id(window): (window, self._text_of(window)) for window in log.closed}
        texts = ",".join(map(self._text_of, log.closed if is_fresh else closed or ()))
        entry["open_window"] = [log.start_ns, log.length_ns]
        if is_fresh or heading_state != self._heading_state:
            run, *rest = heading()
            entry["heading"], self._heading_state = [codec.encode(run), *rest], heading_state
        if unfinished is not None:
            entry["unfinished"] = [unfinished.calls, _encoded(unfinished.iterations)]
        fields = _to_json(entry | {"paths": paths, "iterations": _encoded(iterations)}).removeprefix("{")
        line = f'{{"windows":[{texts}],{fields}\n'.encode()
        if is_fresh:
            atomic.write_bytes(self.path, line)
            self._room, self._size = max(_MIN_REWRITE_BYTES, 2 * len(line)), len(line)
            return
        # Opened each time: a program that closes all descriptors would get our lines in its own file.
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(file, line) == len(line):
                self._room, self._size = room - len(line), self._size + len(line)
        finally:
            os.close(file)

    def _text_of(self, window: Window) -> str:
        known = self._texts.get(id(window))
        return _to_json(codec.encode(window)) if known is None else known[1]


def read_journal(path: Path, totals_only: bool = False) -> Heading:
    """The journal's heading, with the trees filled in. `totals_only` skips windows and kept iterations, its bulk."""
    *lines, _torn = runfile.read_bytes(path).split(b"\n")
    try:
        entries = [json.loads(line) for line in lines]
        if entries[0]["journal"] != _VERSION:
            raise ValueError("another version")
        latest = {key: value for entry in entries for key, value in entry.items()}
        heading = Heading(*map(codec.decode, (Run, dict[str, int], str, bool), latest["heading"]))
        names = {row[0]: PathName(*row) for entry in entries for row in entry["paths"]}
        samples: dict[int, Sample] = {}
        kept = [] if totals_only else _decoded([row for entry in entries for row in entry["iterations"]])
        for number, iteration in {(n, it.key): (n, it) for n, it in kept}.values():
            samples.setdefault(number, Sample()).add(iteration)
        calls, iterations = latest.get("unfinished", ((), ()))
        memory = read_rows(path.with_suffix(".rows"), heading.rows_id)
        shard = heading.run.shards[0]
        shard.taken_ns = codec.decode(int, latest["taken_ns"])
        shard.trees = build_trees(list(names.values()), memory, samples, Unfinished(calls, _decoded(iterations)))
        if shard.trees and not totals_only:
            shard.windows = _read_windows(entries, memory, row_keys(names.values()))
        return heading
    except runfile.BadFile:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise runfile.BadFile(path, f"not a readable journal ({type(error).__name__})") from None


def _read_windows(entries: list[dict[str, Any]], memory: bytes, keys: RowKeys) -> list[Window]:
    """The open window is what the rows hold beyond the closed ones."""
    if "open_window" not in entries[0]:  # an earlier release wrote it
        return []
    first, *additions = (codec.decode(list[Window], entry["windows"]) for entry in entries)
    added = [window for closed in additions for window in closed]
    start, length = codec.decode(list[int], entries[-1]["open_window"])
    before = codec.decode(Window, entries[0]["before_open_window"])
    latest = windows.without(difference(start, length, b"", memory, keys), [before, *added])
    return windows.thinned([window for window in (*first, *added, latest) if window.rows and window.length_ns])


def _encoded(iterations: list[tuple[int, Iteration]]) -> list[Any]:
    return [(number, codec.encode(iteration)) for number, iteration in iterations]


def _decoded(rows: list[Any]) -> list[tuple[int, Iteration]]:
    return [(number, codec.decode(Iteration, iteration)) for number, iteration in rows]
