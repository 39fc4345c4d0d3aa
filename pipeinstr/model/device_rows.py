"""The rows that stand for time on a device which is no timed call's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node

DEVICE_WAIT = "wait for the device"
# A row's id is made from that of the call beside it, so that it is the same in every process.
_BEFORE, _INSIDE, _QUEUE = 1, 2, 3


def device_work_row(call: Node, time_ns: int, is_inside: bool = False) -> Node:
    """For work that was launched just before `call`, or inside it after its last timed call."""
    name = "device work at its end" if is_inside else f"device work before {call.name}"
    row = Node(name, call.location, id=call.id ^ (_INSIDE if is_inside else _BEFORE), calls=call.calls)
    row.total_ns = row.self_ns = row.launched_ns = time_ns
    return row


def device_queue_row(call: Node, time_ns: int) -> Node:
    row = Node(DEVICE_WAIT, call.location, id=call.id ^ _QUEUE, role=Role.QUEUE, calls=call.calls)
    row.total_ns = row.self_ns = time_ns
    return row


def is_device_row(node: Node) -> bool:
    """It has a sum of time, but no call was timed for it."""
    has_only_a_sum = node.form is None and not node.durations.count
    return has_only_a_sum and (node.launched_ns > 0 or node.role is Role.QUEUE) and node.calls > 0


def id_of_call_after(row: Node) -> int:
    """For the row of the work that was launched before a call."""
    return row.id ^ _BEFORE


def with_earlier_work_inside(entry: Node) -> Node:
    """An entry point's steps wait for the work that made its arguments, so that is its first row."""
    time_ns = entry.launched_before_ns
    if not time_ns:
        return entry
    children = [device_work_row(entry, time_ns), *entry.children]
    return replace(entry, children=children, total_ns=entry.total_ns + time_ns, launched_before_ns=0)


def with_device_work(steps: Iterable[Node]) -> list[Node]:
    """Outermost calls, each after a row for the work that was launched in the gap before it."""
    rows = []
    for step in steps:
        if step.launched_before_ns:
            rows.append(device_work_row(step, step.launched_before_ns))
        rows.append(step)
    return rows
