"""Keeps recorders sound across a fork: no lock is left held, and the child does not repeat its parent's calls."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from pipeinstr.common import unpatched
from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.record.recorder import recorders

_LOCK_WAIT_S = 2
_held_locks: dict[int, list[Any]] = {}  # by the forking thread
_child_hooks: list[Callable[[], None]] = []


def run_in_forked_child(hook: Callable[[], None]) -> None:
    """`hook` runs once the recorders have started afresh."""
    _child_hooks.append(hook)


def _before_fork() -> None:
    # With a time limit, in case two threads fork at once.
    locks = [recorder.lock for recorder in list(recorders.values())]
    _held_locks[unpatched.thread.get_ident()] = [lock for lock in locks if lock.acquire(timeout=_LOCK_WAIT_S)]


def _after_fork_in_parent() -> None:
    for lock in _held_locks.pop(unpatched.thread.get_ident(), ()):
        lock.release()


def _after_fork_in_child() -> None:
    _held_locks.clear()
    for step in (*(recorder.start_afresh_in_child for recorder in list(recorders.values())), *_child_hooks):
        try:
            step()
        except Exception as error:
            warn_of_fault("record in a forked process", error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
