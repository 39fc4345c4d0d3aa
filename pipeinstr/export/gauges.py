"""The metrics that say how things stand now: running requests, living processes, and the findings that hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pipeinstr.analysis.findings import Finding
from pipeinstr.analysis.overview import Overview
from pipeinstr.common import stderr
from pipeinstr.common.unpatched import time
from pipeinstr.export.figures import Series, Values, add
from pipeinstr.export.names import FINDING, IN_FLIGHT, PROCESSES, as_text
from pipeinstr.launch.identity import is_alive, pid_of
from pipeinstr.model.labels import UNMATCHED
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, Run

_QUICK_S = 0.25  # a search that takes no longer is made at every scrape
_REST_PER_SEARCH = 20


def gauges_of(run: Run, findings: Iterable[Finding]) -> dict[Series, Values]:
    gauges: dict[Series, Values] = {(PROCESSES,): [len(_living(run))]}
    for shard in run.shards:
        for root in shard.tree(MEASURED).children:
            if root.role is Role.REQUEST and root.latencies:
                add(gauges, (IN_FLIGHT, as_text(root.name)), [0])
        for route, running in (shard.in_flight or {}).items():
            if running or route != UNMATCHED:  # requests pass through there on the way to their route
                add(gauges, (IN_FLIGHT, as_text(route)), [running])
    for finding in findings:
        gauges[FINDING, as_text(finding.entry), finding.kind.code] = [1]
    return gauges


def _living(run: Run) -> set[int]:
    """Their ids. The first process may only watch over the workers, and record nothing."""
    living = {shard.process.pid for shard in run.shards if shard.in_flight is not None}
    if is_alive(run.launch):
        living.add(pid_of(run.launch))
    return living


class RecentFindings:
    """Findings need the whole run, which grows with its age and its workers. So a slow search is made less often."""

    def __init__(self) -> None:
        self._launch = ""
        self._findings: list[Finding] = []
        self._search_at = 0.0

    def of(self, launch: str, read_whole_run: Callable[[], Run | None]) -> list[Finding]:
        began = time.monotonic()
        if launch == self._launch and began < self._search_at:
            return self._findings
        self._launch, self._findings = launch, []
        try:
            run = read_whole_run()
            if run is not None and not run.warming_up:
                self._findings = Overview(run).findings
        except Exception as error:  # the other metrics do not rest on these
            stderr.warn_of_fault("look for findings", error)
        took = time.monotonic() - began
        self._search_at = began + _REST_PER_SEARCH * took if took > _QUICK_S else 0.0
        return self._findings
