"""Starts the best sampler that works here."""

from __future__ import annotations

from pipeinstr.common.unpatched import thread, time
from pipeinstr.config import is_switched_on
from pipeinstr.launch.identity import is_main_interpreter
from pipeinstr.sampling.native import NativeSampler, Unavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    class Lane(Protocol):
        """See tally.py."""

        @property
        def words(self) -> memoryview: ...

        def close(self) -> None: ...

    class Sampler(Protocol):
        """Looks at every thread again and again, and sums what it sees. No call here runs any of the program's code."""

        method: str  # "native" or "thread"

        def thread_lane(self, native_id: int) -> Lane: ...

        def task_lane(self, coroutine: Any) -> Lane: ...

        def add_recent(self, start_ns: int, end_ns: int, bucket: int) -> None:
            """Count this thread's samples from a moment ago in one more bucket."""

        def add_await(self, coroutine: Any, weight_ns: int, bucket: int) -> None:
            """Count where a coroutine is waiting now."""

        def set_epoch(self, epoch_ns: int) -> None:
            """Give the Unix time at which the clock read 0. From then on it also keeps when each stack was seen."""

        def set_paused(self, is_paused: bool) -> None:
            """Either way, each lane's open samples go to its tail."""

        def clear(self) -> None:
            """Forget all samples, and the file."""

        def hurry(self) -> None:
            """The program has begun something new, so look and save often again for a while."""

        def stacks_seen(self) -> int:
            """They are numbered as they come, so one with a higher number than this is first seen later."""

        def sums(self) -> bytes: ...

        def save_to(self, path: bytes, recording_id: str) -> None:
            """Write `sums` to this file now and then."""

        def save(self) -> None: ...

        def stop(self) -> None:
            """Look no more. The sums stay."""


class Sampling:
    """A process's sampler, if it is to have one, with what is known of its start."""

    def __init__(self, is_wanted: bool) -> None:
        self.notes: list[str] = []  # which hold for the rest of the process
        self.on_note: Callable[[str], None] | None = None
        self.began_unix_ns = time.time_ns()
        self.main_id = thread.get_native_id()
        self.sampler = start_sampler(self._note) if is_wanted else None

    def _note(self, sentence: str) -> None:
        self.notes.append(sentence)
        if self.on_note is not None:
            self.on_note(sentence)


def start_sampler(note: Callable[[str], None]) -> Sampler | None:
    """`note` is given a sentence for the report if there is a fallback, now or later. Call this anew after a fork."""
    if not is_main_interpreter():
        return None
    if is_switched_on("PIPEINSTR_PURE_PYTHON"):
        reason = "PIPEINSTR_PURE_PYTHON is on; unset it to use the native sampler"
    else:
        try:
            return NativeSampler()
        except Unavailable as error:
            reason = str(error)
    from pipeinstr.sampling.fallback import ThreadSampler

    note(f"Stacks are sampled by a slower, coarser fallback because {reason}.")
    return ThreadSampler(note)
