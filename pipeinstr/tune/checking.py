"""Replays a call unchanged, to learn how many inputs there is time for and whether a replay can be trusted."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import Any

from pipeinstr.common.unpatched import thread
from pipeinstr.model.trials import IDENTICAL
from pipeinstr.tune import in_place
from pipeinstr.tune.keeper import KeptCall
from pipeinstr.tune.outputs import Comparison
from pipeinstr.tune.plan import Plan
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.timing import take_turn
from pipeinstr.tune.variant import Variant

_PASS_SHARE, _LONGEST_PASS_SHARE = 1 / 60, 1 / 20  # of the budget. A trial takes about ten passes
_ENOUGH_FOR_BATCHES = 16
_LIST_SHARE = 1 / 120
_SHORTEST_LIST = 32
_REPEATS = 3
_TOO_FAST = 10
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGES_FILES = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "os.mkdir")
_REACHES_OUT = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "os.system", "sqlite3.connect")


class _Fence:
    """Stops a replay before it writes a file or calls a server: the program has done that once already."""

    def __init__(self) -> None:
        self.was_reached = False
        self._allowed = (tempfile.gettempdir(), os.devnull, "/dev/shm/")
        self.is_up = True  # an audit hook cannot be removed
        # In the program's own process, its other threads may still be at work.
        self._only_thread = thread.get_ident() if in_place.is_running() else None
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.is_up or self._only_thread not in (None, thread.get_ident()):
            return
        is_write = event in _CHANGES_FILES or (event == "open" and arguments[2] & _WRITING)
        if is_write and (isinstance(arguments[0], int) or os.fsdecode(arguments[0]).startswith(self._allowed)):
            return
        if is_write or event in _REACHES_OUT:
            self.was_reached = True
            raise PermissionError("a replay may not write files or use the network")


def check(kept: KeptCall, plan: Plan) -> None:
    """Fills in the rest of the plan."""
    fence = None
    try:
        replay = Replay(kept, plan)
        unchanged = Variant.unchanged(replay)
        fence = _Fence()
        _fit_lists(unchanged)
        _fit_samples(unchanged)
        _look_for_repeats(unchanged)
    except Skip as skip:
        plan.refusal = str(skip)
    except Exception:
        if fence is None or not fence.was_reached:
            raise
    finally:
        if fence is not None:
            fence.is_up = False
    if fence is not None and fence.was_reached:
        plan.refusal = "the call writes files or uses the network, so it is not replayed"


def _fit_lists(unchanged: Variant) -> None:
    """A call with a long list of inputs is cut to what takes about a second."""
    replay = unchanged.replay
    if replay.longest_list > _SHORTEST_LIST:
        short = [max(replay.samples, key=replay.library.rows).shortened(_SHORTEST_LIST // 4)]
        take_turn(unchanged, short)
        each_s = take_turn(unchanged, short).seconds / replay.library.rows(short[0])
        replay.plan.list_length = max(int(_LIST_SHARE * replay.plan.budget_s / each_s), _SHORTEST_LIST)
        replay.shorten_lists()


def _fit_samples(unchanged: Variant) -> None:
    replay, plan = unchanged.replay, unchanged.replay.plan
    take_turn(unchanged, replay.samples[:1])
    count, spent_s = 0, 0.0
    for sample in replay.samples:
        spent_s += take_turn(unchanged, [sample]).seconds
        count += 1
        share = _PASS_SHARE if count >= _ENOUGH_FOR_BATCHES else _LONGEST_PASS_SHARE
        if spent_s >= share * plan.budget_s:
            break
    plan.samples, plan.pass_s = count, spent_s
    if not replay.is_cut and _TOO_FAST * spent_s / count < plan.fastest_s and plan.fastest_s > 0.005:
        raise Skip("a replay is far faster than the program's calls were, as if the model remembered its results")


def _look_for_repeats(unchanged: Variant) -> None:
    plan = unchanged.replay.plan
    samples = unchanged.replay.samples[: max(min(_REPEATS, (plan.samples or 0) // 4), 1)]

    def repeats_itself(is_seeded: bool) -> bool:
        comparison = Comparison()
        first = take_turn(unchanged, samples, keep=len(samples), is_seeded=is_seeded)
        second = take_turn(unchanged, samples, keep=len(samples), is_seeded=is_seeded)
        comparison.add_all(first.outputs, second.outputs)
        # Threads that sum in any order, as a forest's do, move the last digits.
        return comparison.verdict == IDENTICAL or comparison.is_close or comparison.is_unreadable

    plan.repeats_itself = repeats_itself(is_seeded=False)
    plan.keeps_state = not plan.repeats_itself and not repeats_itself(is_seeded=True)
