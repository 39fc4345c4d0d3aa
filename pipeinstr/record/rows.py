"""Where the figures are kept: pages of integers, and how to read them back as call trees.

A page is a two-word heading and 64 words of 64 bits. A path has one page for its row, and one for each octave that one
of its histograms has reached. The heading says whose page it is, so the memory can be read by itself, also from the
file that it was mapped to after its process was killed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.roles import form_from_text
from pipeinstr.model.run import MEASURED, TreeKey
from pipeinstr.model.tree import HISTOGRAMS, Node, descend

LATEST_CALLS = 1000
MAX_PENDING = 512  # calls that wait in an outermost call's buffer, before they are added while it still runs

# A row is these words, then `items` as a float, then count, total, low and high for each of HISTOGRAMS.
ROW_WORDS = (
    *("calls", "errors", "total_ns", "self_ns", "late_ns", "overlap_ns", "yields", "iters", "is_stream"),
    *("started_ns", "ended_ns", "device_ns", "device_calls", "peak_bytes"),  # the last is one more, so that 0 is none
    "peak_concurrency",
)
ITEMS_WORD = len(ROW_WORDS)
ROW = -1  # in place of a histogram's number
PAGE_WORDS = 64
# The last words of a row, which the core leaves alone: see device_figures.py.
DEVICE_WORDS = ("hidden_ns", "launched_ns", "launched_before_ns", "device_queue_ns")
FIRST_DEVICE_WORD = PAGE_WORDS - len(DEVICE_WORDS)
_HEADING_WORDS = 2
_STRIDE = _HEADING_WORDS + PAGE_WORDS
CHUNK_BYTES = 65_536  # memory comes in pieces of this size, whose first and last words are no page's
RESET_WORD = 0  # of the first chunk. Another process sets it, to have this one look whether it is to reset
RUNNING_WORD = CHUNK_BYTES // 8 - 1  # of the first chunk in a mapped file: how many outermost calls are running
_PAGE_STARTS = range(1, RUNNING_WORD - _STRIDE + 1, _STRIDE)

# A route's further pages, in place of a histogram's number: see route_figures.py. A reply counts at its status code.
ROUTE_PAGE, LATENCY_PAGE, REPLY_PAGE = range(len(HISTOGRAMS), len(HISTOGRAMS) + 3)
ROUTE_WORDS = ("in_flight", "latency_total", "latency_low", "latency_high", "loop_held_ns", "pool_held_ns", "pool_size")


class PathName(NamedTuple):
    """All that is known of a path besides its figures. A tree's top has the parent 0, and its key as its name."""

    number: int
    parent: int
    position: int  # among its siblings so far; COUNTER for a counter of its parent
    id: int
    name: str
    location: str
    label: str | None
    has_parameters: bool
    form: str  # see roles.form_as_text


COUNTER = -1


def totals_word(histogram: int) -> int:
    return ITEMS_WORD + 1 + 4 * histogram


class Pages:
    """Hands out pages. `new_chunk` gives zeroed memory of CHUNK_BYTES, and `changed` is told of each new heading."""

    def __init__(
        self, new_chunk: Callable[[], Any] | None = None, changed: Callable[[memoryview], object] = id
    ) -> None:
        self._changed = changed
        self._new_chunk = new_chunk or (lambda: bytearray(CHUNK_BYTES))
        self._chunks: list[memoryview] = []
        self._free: list[tuple[memoryview, int]] = []

    def new(self, path_number: int, histogram: int, octave: int) -> memoryview:
        if not self._free:
            chunk = memoryview(self._new_chunk()).cast("B").cast("q")
            self._chunks.append(chunk)
            self._free += [(chunk, start) for start in reversed(_PAGE_STARTS)]
        chunk, start = self._free.pop()
        chunk[start + 1] = histogram * PAGE_WORDS + octave
        chunk[start] = path_number
        self._changed(chunk[start : start + _HEADING_WORDS])
        return chunk[start + _HEADING_WORDS : start + _STRIDE]

    def copy(self) -> bytes:
        return b"".join(self._chunks)


def read_trees(paths: Iterable[PathName], memory: bytes) -> tuple[dict[TreeKey, Node], dict[int, Node]]:
    """Each phase's tree, and the nodes by path number. Call `tidy_trees` once all figures are in."""
    trees: dict[TreeKey, Node] = {}
    nodes: dict[int, Node] = {}
    counters = []
    for path in paths:
        node = nodes[path.number] = Node(path.name, path.location, path.label, path.id, path.has_parameters)
        node.role, node.form = form_from_text(path.form)
        if not path.parent:
            trees[TreeKey.from_text(path.name)] = nodes[path.number] = Node()
        elif path.position == COUNTER:
            counters.append((nodes[path.parent], node))
        else:
            nodes[path.parent].children.insert(path.position, node)
    read_pages(nodes, memory)
    for owner, counter in counters:
        if counter.calls:
            owner.counters[counter.name] = counter.items
            owner.count_calls += counter.calls
    return trees, nodes


def read_pages(nodes: dict[int, Node], memory: bytes) -> None:
    """Give each node the figures in the pages that have its number."""
    for offset in range(0, len(memory) - CHUNK_BYTES + 1, CHUNK_BYTES):
        chunk = memoryview(memory)[offset : offset + CHUNK_BYTES].cast("q")
        for start in _PAGE_STARTS:
            if chunk[start] in nodes:
                _read_page(nodes[chunk[start]], chunk[start + 1], chunk[start + _HEADING_WORDS : start + _STRIDE])


def read_in_flight(paths: Sequence[PathName], memory: bytes) -> dict[str, int]:
    """The measured requests that are running, by route. A route has no node until one of its requests is counted."""
    tops = {path.number for path in paths if not path.parent and TreeKey.from_text(path.name).phase == MEASURED}
    names = {path.number: path.name for path in paths if path.parent in tops}
    in_flight: dict[str, int] = {}
    for offset in range(0, len(memory) - CHUNK_BYTES + 1, CHUNK_BYTES):
        chunk = memoryview(memory)[offset : offset + CHUNK_BYTES].cast("q")
        for start in _PAGE_STARTS:
            if chunk[start + 1] == ROUTE_PAGE * PAGE_WORDS and (name := names.get(chunk[start])) is not None:
                in_flight[name] = in_flight.get(name, 0) + chunk[start + _HEADING_WORDS]
    return in_flight


def changed_pages(before: bytes, after: bytes) -> Iterator[tuple[int, int, memoryview, memoryview]]:
    """Each page that differs between two copies of the memory: its path's number, its kind, and its words in both."""
    for offset in range(0, len(after) - CHUNK_BYTES + 1, CHUNK_BYTES):
        old, new = before[offset : offset + CHUNK_BYTES] or bytes(CHUNK_BYTES), after[offset : offset + CHUNK_BYTES]
        old_words, new_words = memoryview(old).cast("q"), memoryview(new).cast("q")
        if old == new:
            continue
        for start in _PAGE_STARTS:
            first, end = start + _HEADING_WORDS, start + _STRIDE
            if new_words[start] and old[8 * first : 8 * end] != new[8 * first : 8 * end]:
                yield new_words[start], new_words[start + 1], old_words[first:end], new_words[first:end]


def tidy_trees(trees: dict[TreeKey, Node]) -> dict[TreeKey, Node]:
    """Leave out the paths that have nothing yet, and see that the times add up.

    Memory that is read while calls are being added may hold a call and not yet its caller. The self times are right
    even then, so the totals are made from them.
    """
    for top in trees.values():
        in_time: dict[Node, int] = {}
        for node in reversed(list(descend([top]))):
            node.children = [child for child in node.children if not _is_empty(child)]
            inside = sum(in_time[child] for child in node.children)
            node.late_ns, node.overlap_ns = min(node.late_ns, node.self_ns), min(node.overlap_ns, inside)
            in_time[node] = node.self_ns - node.late_ns + inside - node.overlap_ns
            node.total_ns = max(node.total_ns, node.self_ns, in_time[node])
        top.total_ns = 0
        for root in top.children:
            root.total_ns = max(in_time[root], root.self_ns)
    return {phase: top for phase, top in trees.items() if top.children}


def _is_empty(node: Node) -> bool:
    return not (node.calls or node.total_ns or node.iters or node.children or node.counters)


def _read_page(node: Node, kind: int, page: memoryview) -> None:
    number, octave = divmod(kind, PAGE_WORDS)
    words: Sequence[int] = page.tolist()
    if not any(words):  # two calls may each make the same page, and only one is used
        return
    if number >= ROUTE_PAGE:
        _read_route_page(node, number, octave, words)
        return
    if number != ROW:
        histogram: Histogram = getattr(node, HISTOGRAMS[number])
        histogram.buckets |= {octave * PAGE_WORDS + at: count for at, count in enumerate(words) if count}
        histogram.count = sum(histogram.buckets.values())
        return
    for name, word in zip(ROW_WORDS, words, strict=False):
        setattr(node, name, word)
    for name, word in zip(DEVICE_WORDS, words[FIRST_DEVICE_WORD:], strict=True):
        setattr(node, name, word)
    node.is_stream = bool(node.is_stream)
    node.peak_bytes = node.peak_bytes - 1 if node.peak_bytes else None
    items = page.cast("B").cast("d")[ITEMS_WORD]
    node.items = int(items) if items.is_integer() else items
    for number, name in enumerate(HISTOGRAMS):
        histogram = getattr(node, name)
        _, histogram.total, histogram.low, histogram.high = words[totals_word(number) : totals_word(number + 1)]


def _read_route_page(node: Node, kind: int, octave: int, words: Sequence[int]) -> None:
    latencies = node.latencies
    if kind == ROUTE_PAGE:
        _, latencies.total, latencies.low, high, node.loop_held_ns, node.pool_held_ns, node.pool_size, *_ = words
        latencies.high = max(latencies.high, high)
        return
    counts = {octave * PAGE_WORDS + at: count for at, count in enumerate(words) if count}
    if kind == REPLY_PAGE:
        node.replies |= {str(status): count for status, count in counts.items()}
        return
    latencies.buckets |= counts
    latencies.count = sum(latencies.buckets.values())
    latencies.high = max(latencies.high, bucket_floor(max(counts)))  # this page may be newer than the totals
