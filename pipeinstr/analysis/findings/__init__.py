"""Why a pipeline is slow, and what to change. Each code has one small rule over the saved run, with its text.

A finding gives what was seen, its size in this run, where in the user's code, and a remedy. It claims no gain beyond
time that was measured.
"""

from __future__ import annotations

from pipeinstr.analysis.findings import batching, model_use, runtime, serving, slowdown, stragglers, waiting
from pipeinstr.analysis.findings.case import Case, Finding

__all__ = ["Case", "Finding", "find"]

_RULES = (
    *(model_use.reload, model_use.autograd, model_use.train_mode, model_use.kv_cache_off, model_use.slow_dtype),
    *(batching.batch_of_one, batching.small_batches, batching.padding),
    *(waiting.starved, waiting.remote_wait, serving.loop_blocked, serving.saturated),
    *(runtime.cold_start, runtime.threads, runtime.recompiles, runtime.gc),
    *(runtime.untimed, stragglers.straggler, runtime.errors, slowdown.slowdown),
)


def find(cases: list[Case]) -> list[Finding]:
    """Largest first."""
    seen = [(case.pipeline.is_repeat, finding) for case in cases for rule in _RULES for finding in rule(case)]
    codes = {finding.code for is_repeat, finding in seen if not is_repeat}  # what slows a batch slows its requests
    found = {finding.text: finding for is_repeat, finding in seen if not (is_repeat and finding.code in codes)}
    return sorted(found.values(), key=lambda finding: -(finding.share or 0))
