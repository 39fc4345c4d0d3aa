"""Notes how long the threads that make timed calls were ready to run and had no core. Only Linux tells."""

from __future__ import annotations

from dataclasses import dataclass
from os import O_RDONLY, close, read
from os import open as open_file  # bound now, since a program may replace these

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import thread
from pipeinstr.model.evidence import CoreWait, of_all_processes
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import NONE
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path
from pipeinstr.record.recorder import Probe, Recorder

_LOOK_EVERY_NS = 100_000_000
_MAX_WATCHED = 200


@dataclass(slots=True)
class _Watch:
    """One thread, from the first look at it in one path's calls to the latest."""

    began_at: int
    first_wait_ns: int
    watched_ns: int = 0
    waited_ns: int = 0


class CoreWaitProbe(Probe):
    """It asks to be told of no call, since the garbage probe has all probes told of one often enough."""

    _look_at: int

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.after_discard()

    def after_new_path(self, path: Path) -> None:
        """So that a program which makes one long call is watched too."""
        if path.depth == 1:
            self._look(path)

    def after_call(self, span: Span, now: int) -> int:
        if now >= self._look_at:
            self._look_at = now + _LOOK_EVERY_NS
            self._look((span.root or span).path)
        return now

    def describe(self, shard: Shard) -> None:
        pieces = []
        for (path, _), watch in list(self._watches.items()):
            if watch.waited_ns > 0:
                site = NONE if path.parent is None else path.parent.site
                pieces.append(CoreWait(watch.waited_ns, watch.watched_ns, operation=path.op.name, site=site))
        shard.evidence += of_all_processes(pieces)

    def after_discard(self) -> None:
        self._watches: dict[tuple[Path, int], _Watch] = {}
        self._look_at = 0

    after_fork = after_discard

    def _look(self, path: Path) -> None:
        if not (path.is_measured and self._recorder.has_real_clock):
            return
        key = path, thread.get_native_id()
        watch = self._watches.get(key)
        if watch is None and len(self._watches) >= _MAX_WATCHED:
            return
        wait_ns = core_wait_ns()
        if wait_ns is None:
            return
        now = self._recorder.clock()
        if watch is None:
            self._watches[key] = _Watch(now, wait_ns)
        else:
            watch.watched_ns, watch.waited_ns = now - watch.began_at, wait_ns - watch.first_wait_ns


def core_wait_ns() -> int | None:
    """The time that this thread has spent in the scheduler's queue."""
    with ignoring(OSError, ValueError, IndexError):
        file = open_file("/proc/thread-self/schedstat", O_RDONLY)
        try:
            return int(read(file, 128).split()[1])
        finally:
            close(file)
    return None
