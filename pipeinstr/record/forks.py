"""Keeps recorders sound across a fork: no lock is left held, and the child does not repeat its parent's calls."""

from __future__ import annotations

import os
from collections.abc import Callable
from threading import local

from pipeinstr.record import span
from pipeinstr.record.recorder import recorders
from pipeinstr.stderr import warn_of_fault

_LOCK_WAIT_S = 2
_forking = local()
_child_hooks: list[Callable[[], None]] = []


def run_in_forked_child(hook: Callable[[], None]) -> None:
    """`hook` runs once the recorders have started afresh."""
    _child_hooks.append(hook)


def _before() -> None:
    # With a time limit, in case two threads fork at once.
    _forking.held = [rec.lock for rec in list(recorders.values()) if rec.lock.acquire(timeout=_LOCK_WAIT_S)]


def _in_parent() -> None:
    while getattr(_forking, "held", None):
        _forking.held.pop().release()


def _in_child() -> None:
    _forking.held = []
    try:
        span.renew_lock()
        for recorder in list(recorders.values()):
            recorder.start_afresh_in_child()
        for hook in _child_hooks:
            hook()
    except Exception as error:
        warn_of_fault("record in a forked process", error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
