"""The call tree: one Node per call path. Traversals are loops, since a tree may be deeper than the stack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from pipeinstr.model.histogram import Histogram
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.sample import Sample

MAX_PATHS = 10_000
MAX_DEPTH = 1000
MAX_COUNTERS = 100
OVERFLOW_NAME = "(overflow)"
UNKNOWN_LOCATION = "Unknown"


@dataclass(slots=True, eq=False)
class Node:
    """One call path. A tree's top is a nameless Node whose children are the outermost operations."""

    name: str = ""
    location: str = ""
    label: str | None = None
    id: int = 0  # a hash of the path
    has_parameters: bool = False  # a torch module with weights
    role: Role = Role.STEP
    form: Form | None = None  # None if it was not timed, or the file does not say

    calls: int = 0
    errors: int = 0
    items: float = 0
    sizes: Histogram = field(default_factory=Histogram)  # of a batch: its items, call by call
    counters: dict[str, float] = field(default_factory=dict)
    count_calls: int = 0  # how often its counters were added to
    durations: Histogram = field(default_factory=Histogram)

    total_ns: int = 0
    self_ns: int = 0
    late_ns: int = 0  # the part of self_ns that came after a caller had ended
    overlap_ns: int = 0  # time in which its children ran side by side, once for each extra child

    is_stream: bool = False
    yields: int = 0
    first_item: Histogram = field(default_factory=Histogram)
    item_gap: Histogram = field(default_factory=Histogram)

    device_ns: int = 0
    device_calls: int = 0  # how many spans that is for
    hidden_ns: int = 0  # host time that is left out of self_ns, since a device was running earlier work
    launched_ns: int = 0  # the part of self_ns in which a device ran its work after the host had moved on
    launched_before_ns: int = 0  # untimed work on a device, just before an outermost call. It is in no other figure
    device_queue_ns: int = 0  # only while the rows are read: it then becomes a child
    peak_bytes: int | None = None

    # Outermost operations only.
    iters: int = 0
    iterations: Histogram = field(default_factory=Histogram)
    started_ns: int = 0  # Unix time
    ended_ns: int = 0
    peak_concurrency: int = 0  # the most calls of it that ran at once in one process; 0 in older runs
    sample: Sample | None = None

    # Routes only.
    latencies: Histogram = field(default_factory=Histogram)  # each request's time with its wait before the application
    replies: dict[str, int] = field(default_factory=dict)  # by status code
    loop_held_ns: int = 0  # for which its requests kept their event loop to themselves
    pool_held_ns: int = 0  # for which they had one of the server's threads
    pool_size: int = 0  # how many of those a process has

    children: list[Node] = field(default_factory=list, repr=False)

    @property
    def operation(self) -> tuple[str, str, str | None]:
        return self.name, self.location, self.label

    @property
    def own_ns(self) -> int:
        """Its own time as the stage view counts it: without what came after its caller had ended."""
        return self.self_ns - self.late_ns

    def __reduce__(self) -> tuple[Any, ...]:
        """Flat, since pickle recurses."""
        own = [field.name for field in fields(self) if field.name != "children"]
        return _from_flat, ([(len(path), {name: getattr(path[-1], name) for name in own}) for path in walk([self])],)

    def add_counters(self, counters: dict[str, float]) -> None:
        for name, amount in counters.items():
            add_to_counter(self.counters, name, amount)

    def add_figures(self, other: Node) -> None:
        """Add everything that `other` measured, leaving the children alone."""
        self.has_parameters |= other.has_parameters
        if self.form is None:
            self.role, self.form = other.role, other.form
        self.is_stream |= other.is_stream
        self.add_counters(other.counters)
        if other.peak_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, other.peak_bytes)
        self.peak_concurrency = max(self.peak_concurrency, other.peak_concurrency)
        if other.role is Role.REQUEST:
            self._add_route_figures(other)
        if other.ended_ns:
            self.started_ns = min(self.started_ns or other.started_ns, other.started_ns)
            self.ended_ns = max(self.ended_ns, other.ended_ns)
        if other.sample is not None:
            self.sample = self.sample or Sample()
            self.sample.merge(other.sample)
        for name in SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in HISTOGRAMS:
            getattr(self, name).merge(getattr(other, name))

    def _add_route_figures(self, other: Node) -> None:
        self.latencies.merge(other.latencies)
        for status, count in other.replies.items():
            self.replies[status] = self.replies.get(status, 0) + count
        self.loop_held_ns += other.loop_held_ns
        self.pool_held_ns += other.pool_held_ns
        self.pool_size = max(self.pool_size, other.pool_size)


SUMMED = (
    "calls",
    "errors",
    "items",
    "count_calls",
    "total_ns",
    "self_ns",
    "late_ns",
    "overlap_ns",
    "yields",
    "iters",
    "device_ns",
    "device_calls",
    "hidden_ns",
    "launched_ns",
    "launched_before_ns",
)
HISTOGRAMS = ("durations", "first_item", "item_gap", "iterations", "sizes")


def _from_flat(rows: list[tuple[int, dict[str, Any]]]) -> Node:
    path = [Node()]
    for depth, values in rows:
        path[depth:] = [Node(**values)]
        path[depth - 1].children.append(path[depth])
    return path[1]


def add_to_counter(counters: dict[str, float], name: str, amount: float) -> None:
    if name not in counters and len(counters) >= MAX_COUNTERS:
        name = OVERFLOW_NAME
    counters[name] = counters.get(name, 0) + amount


def walk(nodes: Iterable[Node]) -> Iterator[tuple[Node, ...]]:
    """The path to each of `nodes` and to everything below them, depth first, in sibling order."""
    stack: list[tuple[Node, ...]] = [(node,) for node in reversed(list(nodes))]
    while stack:
        path = stack.pop()
        yield path
        stack.extend((*path, child) for child in reversed(path[-1].children))


def descend(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes` and everything below them, depth first, in sibling order."""
    stack = list(nodes)[::-1]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.children))


def portable(name: str, location: str, label: str | None) -> tuple[str, str, str | None]:
    """An operation without its folder, which may differ between hosts."""
    return name, location.replace("\\", "/").rpartition("/")[2], label


def path_name(path: Iterable[Node]) -> str:
    return " > ".join(node.name for node in path)


def merge_trees(tops: Iterable[Node]) -> Node:
    """A new tree that sums `tops`. A path that earlier trees lack goes after its own previous sibling."""
    merged = Node()
    for top in tops:
        pairs = [(merged, top)]
        while pairs:
            target, source = pairs.pop()
            target.add_figures(source)
            known = {child.operation: child for child in target.children}
            elsewhere = {portable(*child.operation): child for child in target.children}
            newcomers: dict[Node | None, list[Node]] = {}
            anchor = None
            for child in source.children:
                twin = known.get(child.operation) or elsewhere.get(portable(*child.operation))
                if twin is None:
                    twin = Node(*child.operation, child.id)
                    newcomers.setdefault(anchor, []).append(twin)
                else:
                    anchor = twin
                pairs.append((twin, child))
            if newcomers:
                order = newcomers.get(None, [])
                for child in target.children:
                    order += [child, *newcomers.get(child, ())]
                target.children = order
    return merged
