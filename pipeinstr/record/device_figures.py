"""What a device changes about the host's times: the words of a row that say so, and how a tree takes them in.

The core keeps host time. Once a tree is read, each moment in which the device ran a call's work is moved to that call.
"""

from __future__ import annotations

from typing import Any

from pipeinstr.model.device_rows import device_queue_row, device_work_row
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, descend
from pipeinstr.record import core
from pipeinstr.record.rows import DEVICE_WORDS, FIRST_DEVICE_WORD, ROW, ROW_WORDS

_WORD_OF = {name: word for word, name in enumerate(DEVICE_WORDS, FIRST_DEVICE_WORD)}
_ENDED_WORD = ROW_WORDS.index("ended_ns")


def add_device_figure(row: Any, name: str, time_ns: int) -> None:
    """`row` is a call path's or a gap's."""
    if time_ns:
        page = row.page(ROW, 0)
        page[_WORD_OF[name]] += time_ns
        core.update_mirror(page)


def extend_period(path: Any, until: int) -> None:
    """An outermost call's work goes on until then."""
    page = path.page(ROW, 0)
    page[_ENDED_WORD] = max(page[_ENDED_WORD], until + path.epoch_ns)
    core.update_mirror(page)


def take_in_device_time(root: Node) -> None:
    """`root` is an outermost operation. The work that was launched before it is left for its entry point to place."""
    nodes = list(descend([root]))
    if not any(getattr(node, name) for node in nodes for name in DEVICE_WORDS):
        return
    for node in nodes:
        if not (node.calls or node.total_ns):  # its first call is not in the rows yet
            node.launched_ns = node.launched_before_ns = node.device_queue_ns = 0
        # The rest was pipeinstr's own time, which is left out already, or that of calls beside it.
        node.hidden_ns = min(node.hidden_ns, max(node.own_ns, 0))
    if root.role is Role.REQUEST:
        _keep_to_the_reply(nodes)
    added_ns: dict[Node, int] = {}
    for node in reversed(nodes):
        inside_ns = sum(added_ns[child] + child.launched_before_ns for child in node.children)
        added_ns[node] = inside_ns + node.launched_ns + node.device_queue_ns - node.hidden_ns
        node.total_ns += added_ns[node]
        _add_rows(node)
        node.self_ns += node.launched_ns - node.hidden_ns


def _keep_to_the_reply(nodes: list[Node]) -> None:
    """A request ends with its reply, so only the device's time for which its host was held up is part of it."""
    hidden_ns = sum(node.hidden_ns for node in nodes)
    on_device_ns = sum(node.launched_ns + node.launched_before_ns + node.device_queue_ns for node in nodes)
    if on_device_ns <= hidden_ns:
        return
    seen_ns = given_ns = 0
    for node in nodes:
        for name in ("launched_ns", "launched_before_ns", "device_queue_ns"):
            seen_ns += getattr(node, name)
            part_ns = seen_ns * hidden_ns // on_device_ns - given_ns
            given_ns += part_ns
            setattr(node, name, part_ns)


def _add_rows(node: Node) -> None:
    children = []
    for child in node.children:
        if child.launched_before_ns:
            children.append(device_work_row(child, child.launched_before_ns))
            child.launched_before_ns = 0
        children.append(child)
    # The own time of a call that only holds the steps is Other, so what it launched after the last gets a row too.
    if children and node.launched_ns and node.label is None and not node.has_parameters:
        children.append(device_work_row(node, node.launched_ns, is_inside=True))
        node.launched_ns = 0
    if node.device_queue_ns:
        children.insert(0, device_queue_row(node, node.device_queue_ns))
        node.device_queue_ns = 0
    node.children = children
