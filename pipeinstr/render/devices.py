"""Tables about devices, traces and memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.run import Operator
from pipeinstr.model.trace import Trace, sum_operators
from pipeinstr.model.tree import path_name, walk
from pipeinstr.render.cells import share
from pipeinstr.render.subjects import RunSubject
from pipeinstr.render.table import ColumnKind, ReportBlock, Table, readable_number

_TOP = 10
_MODES = {
    "sync": "each operation waits for the device, so its work counts in the stage that launched it",
    "events": "the stage tables hold host time, and Device Time holds the device's",
    "off": "host time only",
}


def device_blocks(run: RunSubject) -> Iterator[ReportBlock]:
    overview = run.overview
    probes = [shard.probes for shard in overview.run.shards]
    paths = [(path_name(path), path[-1]) for path in walk(overview.roots)]
    for device, mode in dict.fromkeys((p.device, p.device_timing) for p in probes if p.device):
        yield f"Device timing: {mode} on {device}; {_MODES.get(mode, 'unknown')}."
    if timed := [(name, node) for name, node in paths if node.device_calls]:
        rows = [[name, node.calls, node.total_ns / NS_PER_MS, node.device_ns / NS_PER_MS] for name, node in timed]
        columns = {
            "Operation": ColumnKind.TEXT,
            "Calls": ColumnKind.COUNT,
            "Host": ColumnKind.TIME,
            "Device": ColumnKind.TIME,
        }
        yield Table("Device Time", columns, rows, "total ms, with all inside it", "Device")
    if peaks := [[name, node.peak_bytes / 1e6] for name, node in paths if node.peak_bytes is not None]:
        kinds = dict.fromkeys(p.memory for p in probes if p.memory)
        what = " or ".join("process memory" if kind == "process" else f"{kind} allocator bytes" for kind in kinds)
        yield Table(
            "Memory",
            {"Operation": ColumnKind.TEXT, "Peak (MB)": ColumnKind.TIME},
            peaks,
            f"{what}, above the call's start",
            "Peak (MB)",
        )
    operators = [operator for p in probes for operator in p.operators]
    inference = {
        node.name for p in overview.pipelines for node, stage in p.staging.stages.items() if stage == INFERENCE
    }
    inside = [operator for operator in operators if operator.within in inference]
    yield from _operator_tables(inside or operators, "inside inference" if inside else "in all stages")


def trace_blocks(trace: Trace) -> Iterator[ReportBlock]:
    """For a trace file by itself."""
    summary = trace.summary()
    total = summary["device_us"]
    yield f"Device time: {readable_number(total)} us in {summary['device_events']:,} kernels, copies and fills."
    if total:
        rows: list[list[Any]] = [[name, time, share(time, total)] for name, time in summary["annotations"].items()]
        columns = {"Annotation": ColumnKind.TEXT, "Device (us)": ColumnKind.TIME, "Share": ColumnKind.SHARE}
        if rows:
            yield Table(
                "Annotations", columns, sorted(rows, key=lambda row: -row[1]), "device work launched inside each"
            )
        rows = [
            [k["name"], k["calls"], k["device_us"], share(k["device_us"], total)] for k in summary["kernels"][:_TOP]
        ]
        yield Table(
            "Top Kernels",
            {
                "Kernel": ColumnKind.TEXT,
                "Calls": ColumnKind.COUNT,
                "Device (us)": ColumnKind.TIME,
                "Share": ColumnKind.SHARE,
            },
            rows,
        )
    yield from _operator_tables([o for o in trace.operators({}, False) if not o.is_kernel], "in the whole trace")


def _operator_tables(operators: list[Operator], where: str) -> Iterator[Table]:
    for title, is_kernel, what in (
        ("Top Operators", False, "own time on the host"),
        ("Top Kernels", True, "device time"),
    ):
        ranked = sum_operators(replace(o, within="") for o in operators if o.is_kernel == is_kernel)
        total = sum(operator.own_ns for operator in ranked)
        columns = {
            "Kernel" if is_kernel else "Operator": ColumnKind.TEXT,
            "Calls": ColumnKind.COUNT,
            "Time (ms)": ColumnKind.TIME,
            "Share": ColumnKind.SHARE,
        }
        rows: list[list[Any]] = [[o.name, o.calls, o.own_ns / NS_PER_MS, share(o.own_ns, total)] for o in ranked[:_TOP]]
        extras: dict[str, tuple[ColumnKind, list[Any]]] = {
            "MFLOPs": (ColumnKind.COUNT, [operator.flops / 1e6 or None for operator in ranked[:_TOP]]),
            "Input Shapes": (ColumnKind.TEXT, [operator.shapes for operator in ranked[:_TOP]]),
        }
        for name, (kind, values) in extras.items():
            if any(values):
                columns[name] = kind
                rows = [[*row, value] for row, value in zip(rows, values, strict=True)]
        if rows:
            yield Table(title, columns, rows, f"{what} {where}")
