"""Keeps the metrics from falling, though the figures that they come from can.

Figures fall when a process resets, when its journal is read in the middle of a write or not at all, and when a path
moves to another stage or entry point. So the ledger remembers how much of each process's figures it has counted, and
adds only what is new. New time goes to the stage that its path has now, and earlier time stays where it was put.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from pipeinstr.analysis.findings import Finding
from pipeinstr.export.figures import OWN_TIME, Series, Values, add, figures_of
from pipeinstr.export.gauges import gauges_of
from pipeinstr.export.names import BY_PATH, COUNTED, EXPORTED_STAGES, FINDING, OTHER, STAGE_SECONDS
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.tree import OVERFLOW_NAME

MAX_ENTRIES, MAX_PATHS, MAX_COUNTERS = 100, 500, 500  # those that come later share the name OVERFLOW_NAME
_MAX_MISSING = 100  # accounts that are kept for processes whose figures are gone


@dataclass
class _Account:
    """How much has been counted of one process's recording."""

    started_ns: int = 0  # its first call's start
    ended_ns: int = 0  # its last call's end
    counted: dict[Series, Values] = field(default_factory=dict)

    def count(self, series: Series, values: Values) -> Values:
        """Take `values` as counted, and give what they hold beyond the highest so far."""
        before = self.counted.get(series) or [0] * len(values)
        highest = self.counted[series] = list(map(max, before, values))
        return [now - earlier for now, earlier in zip(highest, before, strict=True)]

    def cover(self, started_ns: int, ended_ns: int) -> None:
        """Widen its time to hold another. A start of 0 means that there was no call."""
        self.started_ns = min(filter(None, (self.started_ns, started_ns)), default=0)
        self.ended_ns = max(self.ended_ns, ended_ns)

    def was_reset_before(self, started_ns: int) -> bool:
        """Only a reset leaves no call from before the end of the last one that we saw."""
        return started_ns >= self.ended_ns and started_ns > self.started_ns > 0


class Ledger:
    def __init__(self, launch: str = "") -> None:
        self.launch = launch
        self.totals: dict[Series, Values] = {}
        self.gauges: dict[Series, Values] = {}  # as of the latest update
        self._accounts: dict[str, _Account] = {}  # by shard, with the most recently seen last

    def update(self, run: Run, findings: Iterable[Finding] = ()) -> None:
        """Count what is new in `run`. Another launch starts from zero, as any restarted service does."""
        if run.launch and run.launch != self.launch:
            self.launch, self.totals, self._accounts = run.launch, {}, {}
        figures = figures_of(run)
        labels = _LabelLimiter(self.totals)
        for _, entry, _ in figures.shares:  # in the report's order, so that the largest get names of their own
            labels.of_entry(entry)
        for shard in run.shards:
            account = self._account_of(shard)
            for series, values in figures.by_shard[shard.id].items():
                new = account.count(series, values)
                if series[0] == OWN_TIME:
                    entry = labels.of_entry(series[1])
                    shares = figures.shares.get(series, {OTHER: 1})
                    for stage in EXPORTED_STAGES:
                        add(self.totals, (STAGE_SECONDS, entry, stage), [new[0] * shares.get(stage, 0)])
                else:
                    add(self.totals, labels.of_series(series), new)
        for shard_id in list(self._accounts)[: -len(run.shards) - _MAX_MISSING]:
            del self._accounts[shard_id]
        self.gauges = {}
        for series, values in gauges_of(run, findings).items():
            if series[0] == FINDING:
                self.gauges[labels.of_series(series)] = values
            else:
                add(self.gauges, labels.of_series(series), values)

    def dumps(self) -> str:
        accounts = {name: (a.started_ns, a.ended_ns, list(a.counted.items())) for name, a in self._accounts.items()}
        return json.dumps([self.launch, list(self.totals.items()), accounts], separators=(",", ":"))

    @classmethod
    def loads(cls, text: str) -> Ledger:
        launch, totals, accounts = json.loads(text)
        ledger = cls(launch)
        ledger.totals = {tuple(series): values for series, values in totals}
        for name, (started_ns, ended_ns, counted) in accounts.items():
            ledger._accounts[name] = _Account(started_ns, ended_ns, {tuple(series): v for series, v in counted})
        return ledger

    def _account_of(self, shard: Shard) -> _Account:
        """A sum of ended processes takes over their accounts. A recording that was reset starts a new one."""
        roots = [root for top in shard.trees.values() for root in top.children if root.ended_ns]
        started_ns = min((root.started_ns for root in roots), default=0)
        account = _Account()
        for name in (shard.id, *shard.absorbed):
            earlier = self._accounts.pop(name, None)
            if earlier is not None and not earlier.was_reset_before(started_ns):
                account.cover(earlier.started_ns, earlier.ended_ns)
                for series, values in earlier.counted.items():
                    add(account.counted, series, values)
        account.cover(started_ns, max((root.ended_ns for root in roots), default=0))
        self._accounts[shard.id] = account
        return account


class _LabelLimiter:
    """Bounds the number of label values. One that has been given out is kept."""

    def __init__(self, totals: dict[Series, Values]) -> None:
        self._entries = {series[1] for series in totals}
        self._paths = {series[1:3] for series in totals if series[0] in BY_PATH}
        self._counters = {series for series in totals if series[0] == COUNTED}

    def of_entry(self, entry: str) -> str:
        if len(self._entries) < MAX_ENTRIES:
            self._entries.add(entry)
        return entry if entry in self._entries else OVERFLOW_NAME

    def of_series(self, series: Series) -> Series:
        if len(series) == 1:
            return series
        metric, own_entry, *others = series
        entry = self.of_entry(own_entry)
        if metric not in BY_PATH:
            return metric, entry, *others
        if entry == own_entry and len(self._paths) < MAX_PATHS:
            self._paths.add(series[1:3])
        path = others[0] if series[1:3] in self._paths else OVERFLOW_NAME
        if metric != COUNTED:
            return metric, entry, path
        counter = metric, entry, path, others[1]
        if len(self._counters) < MAX_COUNTERS:
            self._counters.add(counter)
        return counter if counter in self._counters else (metric, entry, path, OVERFLOW_NAME)
