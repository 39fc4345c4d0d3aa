"""What a reader needs besides a process's rows file: paths' names, facts, kept iterations, windows and settings.

It is a file of JSON lines: one with everything, then one for each batch of additions. A killed process leaves at worst
a torn last line. The file is written afresh when the additions outgrow the whole.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pipeinstr.common import atomic
from pipeinstr.common.unpatched import time
from pipeinstr.model import codec
from pipeinstr.model.facts import encode_fact
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration
from pipeinstr.model.windows import Window
from pipeinstr.record.paths import Recording
from pipeinstr.record.snapshot import Unfinished
from pipeinstr.record.window_log import WindowLog, difference

VERSION = 3
_MIN_REWRITE_BYTES = 1_000_000
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class JournalHeading(NamedTuple):
    """All that a journal holds but the trees."""

    run: Run  # with one shard
    resets_seen: dict[str, int]  # when each ancestor process had last reset
    rows_id: str
    may_lag: bool  # if the process is killed, calls that came after the latest line may be missing


class UnderWay(NamedTuple):
    """What is under way. None leaves what an earlier line said."""

    unfinished: Unfinished | None = None
    open_times: list[tuple[int, int]] | None = None  # of the gaps, once the process is ending


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._room = -1  # the bytes that may be added before a rewrite
        self._size = self._facts_written = 0
        self._written: tuple[Recording, int] | None = None
        self._heading_state: object = None
        self._windows = WindowLog()
        self._texts: dict[int, tuple[Window, str]] = {}  # by id, which the window keeps from being used again

    def lacks_window(self, recording: Recording) -> bool:
        """Until it is written, a reader takes the latest calls for part of an earlier window."""
        return recording.windows is not self._windows

    def write(
        self, recording: Recording, under_way: UnderWay, heading_state: object, heading: Callable[[], JournalHeading]
    ) -> None:
        """Add what is new. The heading is written again if `heading_state` has changed."""
        log = recording.windows
        closed, self._windows = log.closed_since(self._windows.turns), log
        is_fresh = closed is None or self._must_start_afresh(recording)
        room, self._room = self._room, -1  # a write that fails or is interrupted forces a rewrite
        self._written = recording, recording.revision
        paths, recording.new_paths = recording.new_paths or [], []
        iterations, recording.new_iterations = recording.new_iterations or [], []
        if is_fresh:
            entry = _all_of(recording)
            self._facts_written = len(entry["facts"])
        else:
            facts = recording.facts[self._facts_written :]
            self._facts_written += len(facts)
            entry = {"paths": paths, "iterations": _encoded(iterations), "facts": list(map(encode_fact, facts))}
        # A rewrite holds up a request. So each window is encoded when it is made, and not all of them then.
        if is_fresh or closed:
            self._texts = {id(window): (window, self._text_of(window)) for window in log.closed}
        texts = map(self._text_of, log.closed if is_fresh else closed or ())
        is_heading_new = is_fresh or heading_state != self._heading_state
        self._heading_state = heading_state
        line = _line(entry, log, texts, under_way, heading() if is_heading_new else None)
        if is_fresh:
            atomic.write_bytes(self.path, line)
            self._room, self._size = max(_MIN_REWRITE_BYTES, 2 * len(line)), len(line)
        else:
            self._append(line, room)

    def _must_start_afresh(self, recording: Recording) -> bool:
        if self._room < 0 or self._written != (recording, recording.revision):
            return True
        return self.path.stat().st_size != self._size  # somebody has emptied it

    def _append(self, line: bytes, room: int) -> None:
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


def whole_journal(recording: Recording, under_way: UnderWay, heading: JournalHeading) -> bytes:
    """As a file that was written afresh would be."""
    texts = (_to_json(codec.encode(window)) for window in recording.windows.closed)
    return _line(_all_of(recording), recording.windows, texts, under_way, heading)


def _all_of(recording: Recording) -> dict[str, Any]:
    iterations = [(path.number, kept) for path in recording.outermost() for kept in path.sample or ()]
    # Joined windows have lost detail, so their exact sum is given too.
    before_open_window = difference(0, 1, b"", recording.windows.memory, recording.row_keys())
    return {
        "journal": VERSION,
        "facts": list(map(encode_fact, recording.facts[:])),
        "paths": recording.names(),
        "iterations": _encoded(iterations),
        "before_open_window": codec.encode(before_open_window),
    }


def _line(
    entry: dict[str, Any],
    log: WindowLog,
    window_texts: Iterable[str],
    under_way: UnderWay,
    heading: JournalHeading | None,
) -> bytes:
    entry |= {"taken_ns": time.time_ns(), "open_window": [log.start_ns, log.length_ns]}
    if heading is not None:
        entry["heading"] = [codec.encode(heading.run), *heading[1:]]
    if under_way.unfinished is not None:
        entry["unfinished"] = [under_way.unfinished.calls, _encoded(under_way.unfinished.iterations)]
    if under_way.open_times is not None:
        entry["open_times"] = under_way.open_times
    return f'{{"windows":[{",".join(window_texts)}],{_to_json(entry).removeprefix("{")}\n'.encode()


def _encoded(iterations: list[tuple[int, Iteration]]) -> list[Any]:
    return [(number, codec.encode(iteration)) for number, iteration in iterations]
