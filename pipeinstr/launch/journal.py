"""A process's ledger as a file of JSON lines: one with everything, then one for each batch of changes.

A killed process leaves at worst a torn last line. The file is rewritten when the changes outgrow the whole.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pipeinstr import atomic
from pipeinstr.model import codec, runfile
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.run import Run
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import Node, settle_self_times
from pipeinstr.record.ledger import Ledger
from pipeinstr.record.tally import Tally

_VERSION = 1
_MIN_REWRITE_BYTES = 1_000_000
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Heading(NamedTuple):
    """All that a journal holds but the trees."""

    run: Run  # with one shard
    resets_seen: dict[str, int]  # when each ancestor process had last reset


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._room = 0
        self._ledger: Ledger | None = None
        self._heading_state: object = None
        self._reorderings = 0
        self._paths_written: dict[str, int] = {}

    def write(self, ledger: Ledger, heading_state: object, heading: Callable[[], Heading]) -> None:
        """Add what is new in `ledger`. The heading is written again if `heading_state` has changed."""
        trees = ledger.recorded_trees()
        reorderings = sum(tree.reorderings for tree in trees.values())
        if self._room < 0 or ledger is not self._ledger or reorderings != self._reorderings:
            self._rewrite(ledger, heading())
            self._ledger, self._reorderings, self._heading_state = ledger, reorderings, heading_state
            return
        entry: dict[str, Any] = {}
        if heading_state != self._heading_state:
            entry["run"], self._heading_state = codec.encode(heading().run), heading_state
        for phase, tree in trees.items():
            written, self._paths_written[phase] = self._paths_written.get(phase, 0), len(tree.tallies)
            if written < len(tree.tallies):
                entry.setdefault("paths", []).extend(_new_paths(phase, tree.tallies[written:]))
            for tally in tree.tallies:
                if tally.changes is not None or tally.item_gaps or len(tally.durations) > tally.durations_taken:
                    entry.setdefault("changes", []).append(_change(phase, tally))
            while tree.new_iterations:
                node_id, iteration = tree.new_iterations.pop()
                entry.setdefault("iterations", []).append([phase, node_id, codec.encode(iteration)])
        if entry:
            entry["taken_ns"] = time.time_ns()
            line = f"{_to_json(entry)}\n".encode()
            room, self._room = self._room - len(line), -1  # a failed write forces a rewrite
            # Opened each time: a program that closes all descriptors would get our lines in its own file.
            file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                if os.write(file, line) == len(line):
                    self._room = room
            finally:
                os.close(file)

    def _rewrite(self, ledger: Ledger, heading: Heading) -> None:
        self._room = -1
        ledger.absorb()
        trees = ledger.recorded_trees()
        whole = {
            "journal": _VERSION,
            "resets_seen": heading.resets_seen,
            "run": codec.encode(heading.run),
            "paths": [row for phase, tree in trees.items() for row in _new_paths(phase, tree.tallies)],
            "changes": [
                [phase, tally.figures.id, [], codec.encode_fields(tally.figures), tally.op.has_parameters, None]
                for phase, tree in trees.items()
                for tally in tree.tallies
            ],
            "taken_ns": time.time_ns(),
        }
        line = f"{_to_json(whole)}\n"
        atomic.write_text(self.path, line)
        self._room = max(_MIN_REWRITE_BYTES, 2 * len(line))
        self._paths_written = {phase: len(tree.tallies) for phase, tree in trees.items()}


def _new_paths(phase: str, tallies: list[Tally]) -> list[list[Any]]:
    """Rows that, inserted one after another, put each path in its place among its siblings."""
    new = set(tallies)
    parents = dict.fromkeys(tally.parent for tally in tallies if tally.parent is not None)
    return [
        [phase, parent.figures.id, position, tally.figures.id, *tally.figures.operation]
        for parent in parents
        for position, tally in enumerate(parent.order)
        if tally in new
    ]


def _change(phase: str, tally: Tally) -> list[Any]:
    durations, figures = tally.take_changes()
    period = tally.unix_period() if tally.depth == 1 else None
    return [
        phase,
        tally.figures.id,
        durations,
        figures and codec.encode_fields(figures),
        tally.op.has_parameters,
        period,
    ]


def read_journal(path: Path) -> Heading:
    """The journal's heading, with the trees filled in."""
    *lines, _torn = runfile.read_bytes(path).split(b"\n")
    try:
        entries = [json.loads(line) for line in lines]
        if entries[0]["journal"] != _VERSION:
            raise ValueError("another version")
        run: Run = codec.decode(Run, next(entry["run"] for entry in reversed(entries) if "run" in entry))
        shard = run.shards[0]
        shard.taken_ns = codec.decode(int, entries[-1]["taken_ns"])
        shard.trees = _replay(entries)
        return Heading(run, codec.decode(dict[str, int], entries[0]["resets_seen"]))
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError) as error:
        raise runfile.BadFile(path, f"not a readable journal ({type(error).__name__})") from None


def _replay(entries: list[dict[str, Any]]) -> dict[str, Node]:
    tops: dict[str, Node] = {}
    nodes: dict[tuple[str, int], Node] = {}
    plain: dict[Node, list[int]] = {}
    for entry in entries:
        for phase, parent_id, position, node_id, name, location, label in entry.get("paths", ()):
            parent = nodes[phase, parent_id] if parent_id else tops.setdefault(phase, Node())
            node = codec.decode_fields(Node, {"name": name, "location": location, "label": label, "id": node_id})
            parent.children.insert(position, nodes.setdefault((phase, node_id), node))
        for phase, node_id, durations, figures, has_parameters, period in entry.get("changes", ()):
            node = nodes[phase, node_id]
            plain.setdefault(node, []).extend(durations)
            if figures:
                node.add_figures(codec.decode_fields(Node, figures, signed=True))
            node.has_parameters = bool(has_parameters)
            if period:
                node.started_ns, node.ended_ns = map(int, period)
        for phase, node_id, iteration in entry.get("iterations", ()):
            node = nodes[phase, node_id]
            node.sample = node.sample or Sample()
            node.sample.add(codec.decode(Iteration, iteration))
    outermost = {node for top in tops.values() for node in top.children}
    for node, durations in plain.items():
        node.add_plain_calls(Histogram.of(durations), node in outermost)
    return {phase: settle_self_times(top) for phase, top in tops.items()}
