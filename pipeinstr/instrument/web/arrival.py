"""How long a request waited before the application got it. That is no part of its time, so it is kept in counters."""

from __future__ import annotations

import sys
from struct import Struct
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.instrument.web.requests import Request
from pipeinstr.model.labels import FULL_NS, PROXY_STAMPS, PROXY_WAIT_MS, WAIT_MS, WAITS, WAITS_MEASURED

_LOOK_EVERY_NS, _BURST = 2_000_000, 50  # on average; so a slow route is measured even right after quick ones
_LONGEST_PROXY_WAIT_S = 3600
_IPPROTO_TCP, _TCP_INFO = 6, 11
_LAST_DATA_RECEIVED = Struct("=52xI")  # tcpi_last_data_recv in Linux's struct tcp_info, in ms


def is_due(request: Request) -> bool:
    """Whether to measure this one's wait, which takes a system call. A process's first waited for it to start."""
    service, now = request.service, request.span.start
    if now < service.look_at_wait_from:
        return False
    service.look_at_wait_from = max(service.look_at_wait_from, now - _BURST * _LOOK_EVERY_NS) + _LOOK_EVERY_NS
    if service.first_request_ns is None:
        service.first_request_ns = now
        return False
    return True


def socket_wait_ns(request: Request, connection: Any) -> int | None:
    """The time since the kernel received the request's latest bytes, whether or not the server had accepted them."""
    if connection is not None and sys.platform == "linux":
        with ignoring(Exception):  # it may be closed, or a Unix socket
            info = connection.getsockopt(_IPPROTO_TCP, _TCP_INFO, _LAST_DATA_RECEIVED.size)
            waited: int = _LAST_DATA_RECEIVED.unpack(info)[0] * 1_000_000
            return min(waited, request.span.start - (request.service.first_request_ns or 0))
    return None


def proxy_wait_ns(header: str | bytes) -> int | None:
    """From X-Request-Start, which is a Unix time in seconds, ms, µs or ns, with or without `t=` before it."""
    text = header.decode("latin-1") if isinstance(header, bytes) else header
    try:
        stamp = float(text.strip().removeprefix("t="))
    except ValueError:
        return None
    now = time.time()
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(waited := now - stamp / per_second) < _LONGEST_PROXY_WAIT_S:
            return max(round(waited * 1e9), 0)
    return None


def count_waits(request: Request, own_ns: int | None, proxy_ns: int | None) -> None:
    if own_ns is not None:
        request.count(WAITS_MEASURED)
        request.count(WAIT_MS, own_ns / 1e6)
        if own_ns >= FULL_NS:
            request.count(WAITS)
    if proxy_ns is not None:
        request.count(PROXY_STAMPS)
        request.count(PROXY_WAIT_MS, proxy_ns / 1e6)
