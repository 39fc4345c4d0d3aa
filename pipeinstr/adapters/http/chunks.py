"""Finds the chunks of a streamed reply in its bytes, as the client receives them. It holds one line at most."""

from __future__ import annotations

import json
from typing import Any

from pipeinstr.adapters.http.model_events import look_at_event
from pipeinstr.adapters.http.remote_calls import Look, RemoteCall

_EVENTS = "text/event-stream"
_JSON_LINES = (
    *("application/x-ndjson", "application/ndjson", "application/stream+json"),
    *("application/jsonl", "application/jsonlines", "application/x-jsonlines", "application/json-lines"),
)
_BINARY_EVENTS = "application/vnd.amazon.eventstream"
_LONGEST_LINE = 16_384  # a longer one is taken for output, unread


def chunk_finder(headers: Any, *, is_decoded: bool = False) -> Look | None:
    """What to show each piece of the body to, or None if it is no stream. `is_decoded` says that none is compressed."""
    kind = str(headers.get("content-type", "")).partition(";")[0].strip().lower()
    if kind not in (_EVENTS, _BINARY_EVENTS, *_JSON_LINES):
        return None
    if kind == _BINARY_EVENTS or not (is_decoded or headers.get("content-encoding", "identity") == "identity"):
        return _look_at_unreadable_piece
    return _Lines(are_events=kind == _EVENTS).look


def _look_at_unreadable_piece(call: RemoteCall, piece: bytes) -> None:
    if piece:
        call.mark_chunk()


class _Lines:
    """Straight from a socket, the sizes of HTTP's chunks lie between the lines. They are no event and no JSON."""

    def __init__(self, are_events: bool) -> None:
        self._are_events = are_events
        self._begun = b""

    def look(self, call: RemoteCall, piece: bytes) -> None:
        call.as_own_time(self._split, call, piece)

    def _split(self, call: RemoteCall, piece: bytes) -> None:
        *lines, rest = (self._begun + piece).split(b"\n")
        self._begun = rest[:_LONGEST_LINE]
        for line in lines:
            if self._are_events and line.startswith(b"data:"):
                _look_at_data(call, line.removeprefix(b"data:"))
            elif not self._are_events and line.startswith((b"{", b"[", b'"')):
                _look_at_data(call, line)


def _look_at_data(call: RemoteCall, data: bytes) -> None:
    if data.strip() in (b"", b"[DONE]"):
        return
    try:
        event = json.loads(data) if len(data) < _LONGEST_LINE else None
    except (ValueError, RecursionError):
        event = None
    look_at_event(call, event)
