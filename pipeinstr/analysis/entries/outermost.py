"""Which recorded calls a report is about."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.model.roles import Role
from pipeinstr.model.run import INTERRUPTED, MEASURED, TRACED, Run
from pipeinstr.model.tree import Node, descend, merge_trees

_TRIVIAL_NS = 100_000


def reported_operations(run: Run) -> tuple[list[Node], list[str]]:
    """The outermost operations to report, and notes on what was left out or stands in."""
    roots = [
        root for root in run.tree(MEASURED).children if not _is_trace_of_closing(root) and not _is_only_begun(root)
    ]
    notes = list(_add_traced(run, roots))
    measured = {root.operation for root in roots}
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


def _add_traced(run: Run, roots: list[Node]) -> Iterator[str]:
    """The profiler slows what it traces, so those iterations count only where there are no others."""
    traced = run.tree(TRACED).children
    measured = {root.operation for root in roots if root.total_ns >= _TRIVIAL_NS or root.children or not root.is_stream}
    peaks = {node.id: node.peak_bytes for node in descend(traced) if node.peak_bytes is not None}
    for node in descend(roots):
        if node.id in peaks:  # the first calls often hold the peak
            node.peak_bytes = max(node.peak_bytes or 0, peaks[node.id])
    only_traced = [root for root in traced if root.operation not in measured]
    if only_traced:
        standing_in = {root.operation for root in only_traced}
        order = merge_trees([Node(children=traced), Node(children=roots)]).children
        by_operation = {root.operation: root for root in (*roots, *only_traced)}
        roots[:] = [by_operation[root.operation] for root in order if root.operation in measured | standing_in]
    files = [trace for shard in run.shards for trace in shard.probes.traces]
    for name in dict.fromkeys(trace.operation for trace in files):
        numbers = ", ".join(map(str, sorted({trace.iteration for trace in files if trace.operation == name})))
        if any(root.name == name for root in only_traced):
            yield f"Only traced iterations of {name} ran ({numbers}), so its times include the profiler's. Run more."
        else:
            yield (
                f"Traced iterations of {name} ({numbers}) are left out of the tables. "
                "Choose others with INFER_BENCHMARK_TRACE_ITERS."
            )
    if files:
        yield f"To look at a trace, open it in ui.perfetto.dev. The first of {len(files)} is {files[0].path}"
    elif traced:
        yield "Iterations were traced, but no trace was written. See the warnings and the other notes."


def _is_only_begun(root: Node) -> bool:
    """Every request begins as unmatched, and most then move to their route."""
    return root.role is Role.REQUEST and not root.calls


def _is_trace_of_closing(root: Node) -> bool:
    """A generator that ran inside some call, and was merely dropped outside it."""
    return not root.calls and not root.children and root.total_ns < _TRIVIAL_NS
