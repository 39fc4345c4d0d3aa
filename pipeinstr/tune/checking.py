"""Replays a call unchanged, to learn how many inputs there is time for and whether a replay can be trusted."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from pipeinstr.common.unpatched import thread
from pipeinstr.model.trials import IDENTICAL
from pipeinstr.program.origins import origins_here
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
# These open a path in native code, which Python does not audit.
_NATIVE_WRITERS = (("torch.serialization", "_open_zipfile_writer_file"), ("cv2", "imwrite"))
_NATIVE_WRITE = "pipeinstr.write"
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
        is_write = any(not path.startswith(self._allowed) for path in _paths_changed(event, arguments))
        if is_write or event in _REACHES_OUT or (event == "subprocess.Popen" and _is_the_users_command()):
            self.was_reached = True
            raise PermissionError("a replay may not write files, run commands or use the network")


def _paths_changed(event: str, arguments: tuple[Any, ...]) -> list[str]:
    if not (event in (*_CHANGES_FILES, _NATIVE_WRITE) or (event == "open" and arguments[2] & _WRITING)):
        return []
    given = arguments[:2] if event == "os.rename" else arguments[:1]
    paths = [os.fsdecode(path) for path in given if not isinstance(path, int)]
    if event in ("os.remove", "os.rmdir") and arguments[1] >= 0:  # within an open folder, as in shutil.rmtree
        return [os.path.join(os.path.realpath(f"/dev/fd/{arguments[1]}"), path) for path in paths]
    return [path for path in paths if event != "os.mkdir" or not os.path.isdir(path)]


def _is_the_users_command() -> bool:
    """A library's own is let through: it may run ffmpeg to read an input, or a compiler."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") in (__name__, "subprocess", "os"):
        frame = frame.f_back
    return frame is not None and origins_here().is_yours(frame.f_code.co_filename)


def _audited(writer: Callable[..., Any]) -> Callable[..., Any]:
    def write(*args: Any, **kwargs: Any) -> Any:
        sys.audit(_NATIVE_WRITE, args[0] if args else kwargs["filename"])
        return writer(*args, **kwargs)

    return write


@contextmanager
def fenced() -> Iterator[_Fence]:
    """For every replay, since a model may write only at each hundredth call."""
    fence = _Fence()
    with ExitStack() as stack:
        stack.callback(setattr, fence, "is_up", False)
        for module, name in _NATIVE_WRITERS:
            if (writer := getattr(sys.modules.get(module), name, None)) is not None:
                setattr(sys.modules[module], name, _audited(writer))
                stack.callback(setattr, sys.modules[module], name, writer)
        yield fence


def check(kept: KeptCall, plan: Plan) -> None:
    """Fills in the rest of the plan."""
    fence = None
    try:
        replay = Replay(kept, plan)
        unchanged = Variant.unchanged(replay)
        with fenced() as fence:
            _fit_lists(unchanged)
            _fit_samples(unchanged)
            _look_for_repeats(unchanged)
    except Skip as skip:
        plan.refusal = str(skip)
    except Exception:
        if fence is None or not fence.was_reached:
            raise
    if fence is not None and fence.was_reached:
        plan.refusal = "the call writes files, runs commands or uses the network, so it is not replayed"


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
