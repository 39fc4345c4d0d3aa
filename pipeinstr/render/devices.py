"""Tables about devices, traces and memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pipeinstr.analysis.costs import OTHER, costs_of
from pipeinstr.analysis.device_use import device_use
from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, Pipeline
from pipeinstr.analysis.wording import percent
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.run import Operator, Probes
from pipeinstr.model.trace import Trace, sum_operators
from pipeinstr.model.tree import Node, path_name, walk
from pipeinstr.render.cells import share
from pipeinstr.render.subjects import EntrySubject, RunSubject
from pipeinstr.render.table import ColumnKind, ReportBlock, Table, readable_number

_TOP = 10
_WORTH_A_ROW = 0.01  # of End-to-End
_TRACE_FIGURES = {"Device (us)": ColumnKind.TIME, "Share": ColumnKind.SHARE}
_MODES = {
    "sync": "each operation waits for the device, so its work counts in the stage that launched it",
    "events": "its work counts in the stage that launched it, while percentiles and windows hold host time",
    "off": "host time only",
}


def device_blocks(run: RunSubject) -> Iterator[ReportBlock]:
    overview = run.overview
    probes = [shard.probes for shard in overview.run.shards]
    timings = dict.fromkeys((probe.device, probe.device_timing) for probe in probes if probe.device)
    for device, mode in timings:
        yield f"Device timing: {mode} on {device}; {_MODES.get(mode, 'unknown')}."
    yield from _memory_table(overview.roots, probes)
    yield from _traced_tables(overview.pipelines, probes)


def busy_line(entry: EntrySubject) -> Iterator[str]:
    use = device_use(entry.pipeline, entry.overview.run)
    if use is None:
        return
    least, most = percent(use.least_busy), percent(use.most_busy)
    whole = "the loop" if entry.pipeline.is_loop else END_TO_END
    if use.is_shared:
        part = most if least == most else f"{least} to {most}"
        yield f"Work on the device and waiting for it took {part} of {END_TO_END}."
    elif least == most:  # events miss the work that a step launches and waits for too
        bound = "" if most == percent(1) else "at least "
        yield f"The device was busy for {bound}{most} of {whole}."
    else:
        yield f"The device was busy for {least} of {whole}, or {most} if it had work all through the model's calls."


def overlap_table(entry: EntrySubject) -> Iterator[Table]:
    """The rows whose time is not simply the host's."""
    pipeline, rows = entry.pipeline, []
    paths = [*walk(pipeline.steps), *([(pipeline.entry,)] if pipeline.entry else [])]
    for path in paths:
        node = path[-1]
        if node.launched_ns + node.hidden_ns >= _WORTH_A_ROW * pipeline.end_to_end_ns > 0:
            times_ns = node.launched_ns, node.own_ns - node.launched_ns, node.hidden_ns
            name = OTHER if node is pipeline.entry else path_name(path)
            rows.append([name, *(time_ns / pipeline.iters / NS_PER_MS for time_ns in times_ns)])
    if rows:
        columns = {"Operation": ColumnKind.TEXT} | dict.fromkeys(("Device", "Host", "Hidden"), ColumnKind.TIME)
        caption = "ms per iteration; Hidden is host time behind the device's work, and is in no stage"
        yield Table("Host and Device", columns, rows, caption)


def hidden_line(entry: EntrySubject) -> Iterator[str]:
    """The brief report's form of that table."""
    costs = [cost for cost in costs_of(entry.pipeline) if cost.hidden_ms]
    least_ms = _WORTH_A_ROW * entry.pipeline.end_to_end_ns / entry.pipeline.iters / NS_PER_MS
    largest = [cost for cost in sorted(costs, key=lambda cost: -cost.hidden_ms)[:3] if cost.hidden_ms >= least_ms]
    if largest:
        parts = ", ".join(f"{cost.name} {readable_number(cost.hidden_ms)} ms" for cost in largest)
        yield f"Hidden behind its work, and in no stage: {parts}."


def device_time_table(run: RunSubject) -> Iterator[Table]:
    rows = []
    for path in walk(run.overview.roots):
        node = path[-1]
        if node.device_calls:
            rows.append([path_name(path), node.calls, node.durations.total / NS_PER_MS, node.device_ns / NS_PER_MS])
    if rows:
        columns = {"Operation": ColumnKind.TEXT, "Calls": ColumnKind.COUNT}
        columns |= {"Host": ColumnKind.TIME, "Device": ColumnKind.TIME}
        yield Table("Device Time", columns, rows, "total ms, with all inside it", rank_by="Device")


def _memory_table(roots: list[Node], probes: list[Probes]) -> Iterator[Table]:
    rows = []
    for path in walk(roots):
        peak = path[-1].peak_bytes
        if peak is not None:
            rows.append([path_name(path), peak / 1e6])
    if rows:
        kinds = dict.fromkeys(probe.memory for probe in probes if probe.memory)
        what = " or ".join(_memory_name(kind) for kind in kinds)
        columns = {"Operation": ColumnKind.TEXT, "Peak (MB)": ColumnKind.TIME}
        yield Table("Memory", columns, rows, f"{what}, above the call's start", rank_by="Peak (MB)")


def _memory_name(kind: str) -> str:
    return "process memory" if kind == "process" else f"{kind} allocator bytes"


def _traced_tables(pipelines: list[Pipeline], probes: list[Probes]) -> Iterator[Table]:
    """Of the operators and kernels inside inference, or of all if none ran there."""
    inference = set()
    for pipeline in pipelines:
        inference |= {node.name for node, stage in pipeline.staging.stages.items() if stage == INFERENCE}
    operators = [operator for probe in probes for operator in probe.operators]
    inside = [operator for operator in operators if operator.within in inference]
    where = "inside inference" if inside else "in all stages"
    shown = inside or operators
    yield from _operators_table(shown, where)
    kernels = [operator for operator in shown if operator.is_kernel]
    yield from _top_table("Top Kernels", "Kernel", kernels, f"device time {where}")


def trace_blocks(trace: Trace, summary: dict[str, Any]) -> Iterator[ReportBlock]:
    """For a trace file by itself."""
    total = summary["device_us"]
    yield f"Device time: {readable_number(total)} us in {summary['device_events']:,} kernels, copies and fills."
    if summary["busy"] is not None:
        yield f"The device was busy for {summary['busy']:.1%} of the time from the first of them to the last."
    for finding in summary["findings"]:
        yield finding["text"]
    if total:
        yield from _annotations_table(summary["annotations"], total)
        yield _kernels_of_trace(summary["kernels"], total)
    yield from _operators_table(trace.operators({}, False), "in the whole trace")


def _annotations_table(times_us: dict[str, float], total_us: float) -> Iterator[Table]:
    largest_first = sorted(times_us.items(), key=lambda item: -item[1])
    rows = [[name, time, share(time, total_us)] for name, time in largest_first]
    if rows:
        columns = {"Annotation": ColumnKind.TEXT} | _TRACE_FIGURES
        yield Table("Annotations", columns, rows, "device work launched inside each")


def _kernels_of_trace(kernels: list[dict[str, Any]], total_us: float) -> Table:
    rows = []
    for kernel in kernels[:_TOP]:
        rows.append([kernel["name"], kernel["calls"], kernel["device_us"], share(kernel["device_us"], total_us)])
    return Table("Top Kernels", {"Kernel": ColumnKind.TEXT, "Calls": ColumnKind.COUNT} | _TRACE_FIGURES, rows)


def _operators_table(operators: list[Operator], where: str) -> Iterator[Table]:
    on_host = [operator for operator in operators if not operator.is_kernel]
    yield from _top_table("Top Operators", "Operator", on_host, f"own time on the host {where}")


def _top_table(title: str, first_column: str, operators: list[Operator], caption: str) -> Iterator[Table]:
    """The longest, each summed over the operations that it ran in."""
    if not operators:
        return
    ranked = sum_operators(replace(operator, within="") for operator in operators)
    total = sum(operator.own_ns for operator in ranked)
    top = ranked[:_TOP]
    columns = {first_column: ColumnKind.TEXT, "Calls": ColumnKind.COUNT}
    columns |= {"Time (ms)": ColumnKind.TIME, "Share": ColumnKind.SHARE}
    rows = [[one.name, one.calls, one.own_ns / NS_PER_MS, share(one.own_ns, total)] for one in top]
    table = Table(title, columns, rows, caption)
    if any(one.flops for one in top):
        table = table.with_column("MFLOPs", ColumnKind.COUNT, [one.flops / 1e6 or None for one in top])
    if any(one.shapes for one in top):
        table = table.with_column("Input Shapes", ColumnKind.TEXT, [one.shapes for one in top])
    yield table
