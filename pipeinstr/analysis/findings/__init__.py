"""Why a pipeline is slow, and what to change. Each code has one small rule over the saved run, with its text.

A finding gives what was seen, its size in this run, where in the user's code, and a remedy. It claims no gain beyond
time that was measured.
"""

from __future__ import annotations

from pipeinstr.analysis.findings import batching, figures, model_use, runtime, serving, slowdown, stragglers, waiting
from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding

__all__ = ["Case", "Finding", "find"]

# Each has its RULES. Of findings that are equally large, those of an earlier one come first.
_TOPICS = (model_use, batching, waiting, serving, runtime, stragglers, figures, slowdown)


def find(cases: list[Case]) -> list[Finding]:
    """Largest first."""
    found = [(case, finding) for case in cases for topic in _TOPICS for rule in topic.RULES for finding in rule(case)]
    # What slows a batch slows its requests, and is said once.
    said = {finding.kind for case, finding in found if not case.pipeline.is_repeat}
    kept = [finding for case, finding in found if not (case.pipeline.is_repeat and finding.kind in said)]
    distinct = {finding.text: finding for finding in kept}
    return sorted(distinct.values(), key=lambda finding: -(finding.share or 0))
