"""The collector for an application's own prometheus_client registry."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pipeinstr.common import atomic, stderr
from pipeinstr.common.interrupts import ignoring
from pipeinstr.export import extras
from pipeinstr.export.gauges import RecentFindings
from pipeinstr.export.ledger import Ledger
from pipeinstr.launch.live_folder import locked

if TYPE_CHECKING:
    from prometheus_client import Metric

    from pipeinstr.reporting.reporter import Reporter

_LEDGER_FOLDER = "metrics"


class Collector:
    """Each scrape may reach another worker. They all keep one ledger, in the launch's folder, so that they agree.

    `reporter` gives None while timing is off.
    """

    def __init__(self, reporter: Callable[[], Reporter | None]) -> None:
        self._reporter = reporter
        self._ledger = Ledger()
        self._findings = RecentFindings()
        self._locks: dict[int, threading.Lock] = {}  # by pid, since a forked child may inherit one that is held
        self._families: Callable[[Ledger], list[Metric]] = lambda _: []
        try:
            from pipeinstr.export.prometheus import families

            self._families = families
        except ImportError:
            stderr.warn(extras.PROMETHEUS)

    def describe(self) -> list[Metric]:
        """The metrics' names. Without this, a registry would collect them to find out."""
        return self._families(Ledger())

    def collect(self) -> list[Metric]:
        if (reporter := self._reporter()) is None:
            return []
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            try:
                self._update(reporter)
            except Exception as error:  # the application's own metrics are in the same reply
                stderr.warn_of_fault("collect the metrics", error)
            return self._families(self._ledger)

    def _update(self, reporter: Reporter) -> None:
        folder = _shared_folder(reporter)
        findings = self._findings.of(self._ledger.launch, reporter.run)  # before the lock, which other workers wait for
        if folder is None:
            self._ledger.update(reporter.run(totals_only=True), findings)
            return
        with locked(folder):
            with ignoring(OSError, ValueError):
                self._ledger = Ledger.loads((folder / "ledger").read_text("ascii"))
            self._ledger.update(reporter.run(totals_only=True), findings)
            try:
                atomic.write_text(folder / "ledger", self._ledger.dumps())
            except OSError as error:
                stderr.warn_of_fault(f"write to {folder}", error)


def _shared_folder(reporter: Reporter) -> Path | None:
    """None while no process keeps a journal.

    Not the live folder itself: a thread may wait for the lock on that while it holds the recorder's, which we need.
    """
    if reporter.store is None:
        return None
    for live in reporter.store.live_folders:
        with ignoring(OSError):
            if live.is_trusted():
                (live.path / _LEDGER_FOLDER).mkdir(exist_ok=True)
                return live.path / _LEDGER_FOLDER
    return None
