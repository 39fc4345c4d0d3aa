"""Gives a finding what `tune` measured of its remedy, which then counts in place of the estimate."""

from __future__ import annotations

from dataclasses import replace

from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding
from pipeinstr.analysis.trials import place_call
from pipeinstr.analysis.wording import times
from pipeinstr.model.tree import Node, descend
from pipeinstr.model.trials import DIFFERENT, FASTER, NO_GAIN, SLOWER, Trial


def with_its_trial(case: Case, finding: Finding) -> Finding:
    found = _trial_of(case, finding)
    if found is None:
        return finding
    trial, call = found
    placed = place_call(case.run, [case.pipeline], trial.operation, trial.location)
    gain = trial.overall(case.share_of([call]) if placed is None else placed.share)
    if gain is None or trial.status not in (FASTER, NO_GAIN, SLOWER):
        return finding
    finding = replace(finding, gain=gain)
    if trial.status == SLOWER:
        return _not_advised(finding, "The usual remedy was tried, and was slower.")
    if trial.status == NO_GAIN:
        return _not_advised(finding, "The usual remedy was tried, and gained nothing.")
    if trial.outputs == DIFFERENT:
        return _not_advised(finding, f"The usual remedy was tried, and gave {times(gain)}, but other outputs.")
    seen = f"{finding.seen} The remedy was tried, and gave {times(gain)} for {case.whole}."
    return replace(finding, seen=seen, saving=1 - 1 / gain)


def _not_advised(finding: Finding, outcome: str) -> Finding:
    return replace(finding, seen=f"{finding.seen} {outcome}", remedy="", saving=0)


def _trial_of(case: Case, finding: Finding) -> tuple[Trial, Node] | None:
    """With the call that was replayed. A model may be called from several lines, each with trials of its own."""
    roots = [root for root in case.outermost if root.name == finding.subject]
    calls = {node.name: node for node in reversed(list(descend(roots)))}
    found = []
    for shard in case.run.shards:
        for trial in shard.trials:
            if trial.code == finding.kind.trial and trial.operation in calls:
                call = calls[trial.operation]
                if call not in roots or _is_same_line(trial.location, case.location(call)):
                    found.append((trial, call))
    return max(found, key=lambda pair: (pair[0].gain is not None, pair[1].total_ns), default=None)


def _is_same_line(one: str, other: str | None) -> bool:
    """Or it is not known for one of them."""
    return not one or not other or short(one) == short(other)
