"""Why a pipeline is slow, and what to change. Each code has one small rule over the saved run, with its text.

A finding gives what was seen, its size in this run, where in the user's code, and a remedy. It claims no gain beyond
time that was measured.
"""

from __future__ import annotations

from dataclasses import replace

from pipeinstr.analysis.findings import (
    batching,
    device_traces,
    figures,
    gpu_use,
    growth,
    idle_device,
    inside_model,
    model_use,
    repeated_setup,
    retries,
    runtime,
    serving,
    slow_calls,
    slowdown,
    stragglers,
    waiting,
)
from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding
from pipeinstr.analysis.findings.trials import with_its_trial

__all__ = ["Case", "Finding", "find"]

# Each has its RULES. Of findings that are likely to save as much, those of an earlier one come first.
_TOPICS = (
    gpu_use,
    model_use,
    batching,
    repeated_setup,
    growth,
    slow_calls,
    inside_model,
    device_traces,
    retries,
    waiting,
    idle_device,
    serving,
    runtime,
    stragglers,
    figures,
    slowdown,
)


def find(cases: list[Case]) -> list[Finding]:
    """Those that are likely to save the most come first."""
    found = [(case, finding) for case in cases for topic in _TOPICS for rule in topic.RULES for finding in rule(case)]
    # What slows a batch slows its requests, and is said once.
    said = {finding.kind.code for case, finding in found if not case.pipeline.is_repeat}
    kept = [
        with_its_trial(case, replace(finding, entry=case.pipeline.name))
        for case, finding in found
        if not (case.pipeline.is_repeat and finding.kind.code in said)
    ]
    # The machine is the same for all entry points, so the first speaks for them.
    on_machine = [finding for finding in kept if finding.kind is runtime.BUSY_MACHINE]
    distinct = {finding.text: finding for finding in kept if finding not in on_machine or finding is on_machine[0]}
    return sorted(distinct.values(), key=lambda finding: (-finding.likely_saving, -(finding.share or 0)))
