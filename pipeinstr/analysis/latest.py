"""A report of only the latest windows. What a run keeps only as a whole is left out of it, and it says so."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from pipeinstr.analysis.entries.account import Wall
from pipeinstr.analysis.findings import Finding
from pipeinstr.analysis.findings.figures import ERRORS
from pipeinstr.analysis.findings.slowdown import SLOWDOWN
from pipeinstr.analysis.notes import Note, NoteCode, as_notes
from pipeinstr.analysis.over_time import utc
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.processes import process_name
from pipeinstr.analysis.verdict import verdict_on_timed_calls
from pipeinstr.analysis.wording import listed
from pipeinstr.model.run import MEASURED, Probes, Run, Shard, TreeKey
from pipeinstr.model.sample import Iteration, Sample
from pipeinstr.model.tree import Node, descend
from pipeinstr.model.windows import SECOND_NS, Window, joined

_FEWEST_KEPT = 20  # iterations, for percentiles by stage


class LatestOverview(Overview):
    """Of the windows that reach into the `length_ns` before the latest call. Raises ValueError if there are none."""

    def __init__(self, run: Run, length_ns: int) -> None:
        windows, roots = run.windows(set()), run.tree(MEASURED).children
        if not roots:
            raise ValueError("this run has no measured calls, so there are no latest ones to report")
        if not windows:
            raise ValueError("this run has no windows of time, since an earlier pipeinstr saved it: report it whole")
        end = min(max(max(root.ended_ns for root in roots), windows[-1].start_ns + 1), windows[-1].end_ns)
        start = min(end - length_ns, *(window.start_ns for window in windows if window.end_ns > end - length_ns))
        start = max(start, min(min(root.started_ns for root in roots), windows[0].end_ns - 1))
        kept = {root.id: root.sample for root in roots if root.sample}
        super().__init__(replace(run, shards=[_since(start, shard, kept) for shard in run.shards]))
        self._whole_run = run
        self.span = f"Only the latest {_length(end - start)}: {utc(start)} to {utc(end, start)} UTC."

    @cached_property
    def findings(self) -> list[Finding]:
        """A slowdown lasts until now, and takes the earlier windows to see."""
        slowdowns = [finding for finding in Overview(self._whole_run).findings if finding.kind is SLOWDOWN]
        return slowdowns + [finding for finding in super().findings if finding.kind is ERRORS]

    @cached_property
    def wall(self) -> Wall:
        return Wall()

    @cached_property
    def verdict(self) -> str:
        return verdict_on_timed_calls(self.pipelines)

    def losses(self) -> list[Note]:
        notes = [
            "Only timed calls are kept by time. For loops, sampled rows, warm-up, peaks, traces and any finding but "
            "slowdown and errors, report the whole run. Notes on lost data may be about any part of it."
        ]
        if any(root.sample for root in self.roots):
            notes.append("Single iterations are those of the whole run's sample that fell in this time.")
        if lacking := [process_name(s) for s in self._whole_run.shards if not s.windows and s.tree(MEASURED).children]:
            notes.append(f"Left out, since an earlier pipeinstr saved them without windows: {listed(lacking)}.")
        return [*as_notes(NoteCode.LOSS, notes), *super().losses()]


def _since(start_ns: int, shard: Shard, kept: dict[int, Sample]) -> Shard:
    """Made afresh, so that a figure for the whole run cannot come along."""
    windows = [window for window in shard.windows if window.end_ns > start_ns]
    top = _tree_in(joined(windows), shard.tree(MEASURED), start_ns) if windows else Node()
    for root in top.children:
        if root.id in kept:
            root.sample = _sample_since(start_ns, root, kept[root.id], {shard.id, *shard.absorbed})
    return Shard(
        shard.id,
        shard.taken_ns,
        shard.process,
        shard.processes,
        call_cost_ns=shard.call_cost_ns,
        form_costs_ns=shard.form_costs_ns,
        running_counted=shard.running_counted,
        running_left_out=shard.running_left_out,
        notes=shard.notes,
        targets=shard.targets,
        probes=Probes(shard.probes.device, shard.probes.device_timing),
        trees={TreeKey(MEASURED): top} if top.children else {},
        windows=windows,
    )


def _tree_in(window: Window, whole: Node, start_ns: int) -> Node:
    parts: dict[Node, Node] = {}
    for node in reversed(list(descend([whole]))):
        part = window.figures(node)
        window.add_counters(node, part)
        part.children = [parts[child] for child in node.children if child in parts]
        # A call that ran across the start has its steps and its own time added at different moments.
        part.calls, part.late_ns = max(part.calls, part.durations.count), min(part.late_ns, part.self_ns)
        inside = sum(child.total_ns for child in part.children) - part.overlap_ns
        late = sum(inner.late_ns for inner in descend(part.children)) if inside > part.total_ns - part.self_ns else 0
        part.total_ns = max(part.total_ns, part.self_ns, part.self_ns + inside - late)
        if node.ended_ns:
            part.started_ns, part.ended_ns = max(node.started_ns, start_ns), min(node.ended_ns, window.end_ns)
        if part.calls or part.total_ns or part.children or node is whole:
            parts[node] = part
    return Node(children=parts[whole].children)


def _sample_since(start_ns: int, root: Node, of_all: Sample, shards: set[str]) -> Sample | None:
    """Taken from the sample of all processes, in which each iteration had the same chance."""

    def recent(iterations: list[Iteration]) -> list[Iteration]:
        return [it for it in iterations if it.start_ns + it.duration_ns >= start_ns]

    kinds = [recent(kind) for kind in (of_all.uniform, of_all.slowest, of_all.cold)]
    if len(kinds[0]) < min(_FEWEST_KEPT, root.iters):
        return None
    return Sample(*([it for it in kind if it.shard in shards] for kind in kinds))


def _length(time_ns: int) -> str:
    minutes, seconds = divmod(max(round(time_ns / SECOND_NS), 1), 60)
    parts = zip((*divmod(minutes, 60), seconds), ("h", "min", "s"), strict=True)
    return " ".join(f"{number:,} {unit}" for number, unit in parts if number)
