"""timeline.json: the kept iterations in Chrome's trace format."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.processes import process_name
from pipeinstr.analysis.timelines import Bar, bars_of, lanes_of
from pipeinstr.analysis.wording import counted
from pipeinstr.model.tree import path_name


def timeline_json(overview: Overview) -> str:
    bars = [bar for root in overview.roots for bar in bars_of(root, root.sample or ())]
    origin = min((bar.start_ns for bar in bars), default=0)
    by_shard: defaultdict[str, list[Bar]] = defaultdict(list)
    for bar in bars:
        by_shard[bar.iteration.shard].append(bar)
    several_hosts = len({shard.process.host for shard in overview.run.shards}) > 1
    names = {shard.id: process_name(shard, several_hosts) for shard in overview.run.shards}
    events = []
    for pid, (shard, its_bars) in enumerate(by_shard.items(), 1):
        name = names.get(shard, "worker")
        events.append({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
        events += _tracks(overview, pid, its_bars, origin)
        events += _notices(pid, its_bars, origin)
    return json.dumps({"displayTimeUnit": "ms", "baseTimeNanoseconds": origin, "traceEvents": events}) + "\n"


def _notices(pid: int, bars: list[Bar], origin: int) -> Iterator[dict[str, Any]]:
    """A mark at the start of each iteration that lacks calls."""
    partial = {bar.iteration.key: bar.iteration for bar in bars if bar.iteration.left_out}
    for iteration in partial.values():
        shortest = min(event.duration_ns for event in iteration.timeline())
        yield {
            "ph": "i",
            "s": "p",
            "name": f"Left out: {counted(iteration.left_out, 'call')}, none longer than those shown",
            "pid": pid,
            "tid": 0,
            "ts": max(iteration.start_ns - origin, 0) / 1000,
            "args": {"calls_left_out": iteration.left_out, "at_most_ms": shortest / 1e6},
        }


def _tracks(overview: Overview, pid: int, bars: list[Bar], origin: int) -> Iterator[dict[str, Any]]:
    """Viewers drop calls that partly overlap on a track, so a thread's concurrent tasks get further tracks."""
    threads = dict.fromkeys(bar.thread for bar in sorted(bars, key=lambda bar: bar.start_ns))
    tid = 0
    for number, thread in enumerate(threads, 1):
        lanes = lanes_of(bar for bar in bars if bar.thread == thread)
        for extra, lane in enumerate(lanes):
            tid += 1
            name = f"thread {number}"
            if extra:
                name += f", overlapping {extra}"
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
            for bar in lane:
                yield {
                    "ph": "X",
                    "name": bar.path[-1].name,
                    "cat": overview.stages.get(bar.path[-1]) or "other",
                    "pid": pid,
                    "tid": tid,
                    "ts": (bar.start_ns - origin) / 1000,
                    "dur": bar.duration_ns / 1000,
                    "args": {"path": path_name(bar.path[-8:])},
                }
