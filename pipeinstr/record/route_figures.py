"""Writes what a route keeps besides its row: running requests, replies, latencies, and its use of what requests share.

These are further pages of its path, which rows.py lays out and reads. As in python_rows.py, each change that must be
whole is a run of lines without a call.
"""

from __future__ import annotations

from typing import Any

from pipeinstr.model.histogram import bucket_of
from pipeinstr.record.core import update_mirror
from pipeinstr.record.paths import Path
from pipeinstr.record.rows import LATENCY_PAGE, PAGE_WORDS, REPLY_PAGE, ROUTE_PAGE, ROUTE_WORDS

_IN_FLIGHT, _TOTAL, _LOW, _HIGH, _LOOP_HELD, _POOL_HELD, _POOL_SIZE = range(len(ROUTE_WORDS))
_ROUTE = ROUTE_PAGE, 0


def add_in_flight(route: Path, change: int) -> None:
    words = route.pages.get(_ROUTE) or _first_page(route)
    words[_IN_FLIGHT] += change
    update_mirror(words)


def add_request(route: Path, latency_ns: int, status: int, was_in_flight: bool) -> None:
    """One that has ended, with a status of 0 if it sent no reply. It is one function, since each call costs."""
    pages = route.pages
    words = pages.get(_ROUTE) or _first_page(route)
    if latency_ns < words[_LOW] or not words[_TOTAL]:
        words[_LOW] = latency_ns
    if latency_ns > words[_HIGH]:
        words[_HIGH] = latency_ns
    words[_TOTAL] += latency_ns
    words[_IN_FLIGHT] -= was_in_flight
    update_mirror(words)
    bucket = bucket_of(latency_ns)
    counts = pages.get(key := (LATENCY_PAGE, bucket // PAGE_WORDS)) or _new_page(route, *key)
    counts[bucket % PAGE_WORDS] += 1
    update_mirror(counts)
    if isinstance(status, int) and 100 <= status < 1000:  # an application may send anything
        counts = pages.get(key := (REPLY_PAGE, status // PAGE_WORDS)) or _new_page(route, *key)
        counts[status % PAGE_WORDS] += 1
        update_mirror(counts)


def add_loop_time(route: Path, held_ns: int) -> None:
    words = route.pages.get(_ROUTE) or _first_page(route)
    words[_LOOP_HELD] += held_ns
    update_mirror(words)


def add_pool_time(route: Path, held_ns: int, pool_size: int) -> None:
    words = route.pages.get(_ROUTE) or _first_page(route)
    words[_POOL_HELD] += held_ns
    words[_POOL_SIZE] = pool_size
    update_mirror(words)


def _new_page(route: Path, kind: int, number: int) -> memoryview:
    recorder: Any = route.tree.recording.owner
    page: memoryview = recorder.as_own_time(route.page, kind, number)
    return page


def _first_page(route: Path) -> memoryview:
    """Names are written when a call ends. A route whose first requests hang must be known before that."""
    page, recording = _new_page(route, *_ROUTE), route.tree.recording
    recorder: Any = recording.owner
    if recorder.publisher is not None and not recording.is_retired:
        recorder.as_own_time(recorder.publisher.publish)
    return page
