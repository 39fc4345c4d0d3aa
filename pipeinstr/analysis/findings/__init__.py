"""Why a pipeline is slow, and what to change. Each code has one small rule over the saved run, with its text.

A finding gives what was seen, its size in this run, where in the user's code, and a remedy. It claims no gain beyond
time that was measured.
"""

from __future__ import annotations

from pipeinstr.analysis.findings import batching, model_use, runtime, slowdown, stragglers, waiting
from pipeinstr.analysis.findings.case import Case, Finding

__all__ = ["Case", "Finding", "find"]

_RULES = (
    *(model_use.reload, model_use.autograd, model_use.train_mode, model_use.kv_cache_off, model_use.slow_dtype),
    *(batching.batch_of_one, batching.small_batches, batching.padding),
    *(waiting.starved, waiting.remote_wait),
    *(runtime.cold_start, runtime.threads, runtime.recompiles, runtime.gc),
    *(runtime.untimed, stragglers.straggler, runtime.errors, slowdown.slowdown),
)


def find(cases: list[Case]) -> list[Finding]:
    """Largest first."""
    found = {finding.text: finding for case in cases for rule in _RULES for finding in rule(case)}
    return sorted(found.values(), key=lambda finding: -(finding.share or 0))
