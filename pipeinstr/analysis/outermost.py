"""Which recorded calls a report is about."""

from __future__ import annotations

from pipeinstr.model.run import INTERRUPTED, MEASURED, Run
from pipeinstr.model.tree import Node

_TRIVIAL_NS = 100_000


def reported_operations(run: Run) -> tuple[list[Node], list[str]]:
    """The outermost operations to report, and notes on what was left out or stands in."""
    roots = [root for root in run.tree(MEASURED).children if not _is_trace_of_closing(root)]
    measured = {root.operation for root in roots}
    notes = []
    for root in run.tree(INTERRUPTED).children:
        if root.operation in measured:
            fate = "that call is left out"
        else:
            roots.append(root)
            fate = "only its time after that is shown"
        notes.append(
            f"The recording was reset during a call of {root.name}, so {fate}. Reset between calls to keep them whole."
        )
    return roots, notes


def _is_trace_of_closing(root: Node) -> bool:
    """A generator that ran inside some call, and was merely dropped outside it."""
    return not root.calls and not root.children and root.total_ns < _TRIVIAL_NS
