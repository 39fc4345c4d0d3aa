"""Call paths: what they are called, in which order siblings stand, and which iterations they keep."""

from __future__ import annotations

import sys
from _blake2 import blake2b  # `hashlib` would load OpenSSL too
from array import array
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Protocol
from weakref import WeakValueDictionary

from pipeinstr.model.facts import Fact
from pipeinstr.model.histogram import bucket_of
from pipeinstr.model.roles import Form, Role, form_as_text
from pipeinstr.model.run import MEASURED, TreeKey
from pipeinstr.model.sample import EVENT_FIELDS, MAX_EVENTS, Iteration, Sample
from pipeinstr.model.stacks import NONE
from pipeinstr.model.tree import (
    HISTOGRAMS,
    MAX_COUNTERS,
    MAX_DEPTH,
    MAX_PATHS,
    OVERFLOW_NAME,
    UNKNOWN_LOCATION,
    portable,
)
from pipeinstr.record import core
from pipeinstr.record.python_rows import add_value
from pipeinstr.record.rows import COUNTER, ITEMS_WORD, PAGE_WORDS, ROW, ROW_WORDS, Pages, PathName
from pipeinstr.record.window_log import RowKeys, WindowLog, row_keys

_KEPT_WORDS = 2_000_000  # past this, only the costliest entry points keep a whole sample
_WHOLE_SAMPLES = 32
_WORDS_PER_ITERATION = 50
_NEVER = 1 << 62


class Operation:
    """One name at one source location. Made by `operation`, so that equal ones are the same object."""

    __slots__ = ("__weakref__", "has_parameters", "label", "location", "name")

    def __init__(self, name: str, location: str, label: str | None) -> None:
        self.name = name
        self.location = location
        self.label = label and sys.intern(str(label))
        self.has_parameters = False

    def __reduce__(self) -> tuple[Any, ...]:
        return operation, (self.name, self.location, self.label)


class Timed(Protocol):
    """A site or a path: what a new path is made like."""

    @property
    def op(self) -> Operation: ...

    @property
    def role(self) -> Role: ...

    @property
    def form(self) -> Form | None: ...


# Weak, so that a name per request does not pile up.
_operations: WeakValueDictionary[tuple[str, str, str | None], Operation] = WeakValueDictionary()


def operation(name: str, location: str, label: str | None = None) -> Operation:
    key = (name, location, label)
    return _operations.get(key) or _operations.setdefault(key, Operation(*key))


OVERFLOW = operation(OVERFLOW_NAME, UNKNOWN_LOCATION)


class Recording:
    """All that was recorded since the last reset: a tree of paths for each phase, and the pages of their figures."""

    def __init__(self, owner: core.Core, pages: Pages, shard_id: str, epoch_ns: int, warm: set[int]) -> None:
        self.owner = owner
        self.pages = pages
        self.shard_id = shard_id
        self.epoch_ns = epoch_ns
        self.warm = warm  # the ids of the outermost paths that have had their first call
        self.trees: dict[str, Tree] = {}
        self.paths: list[Path] = []  # parents before their children
        self.other_rows: list[Any] = []  # those of call sites and gaps
        self.facts: list[Fact] = []
        self.is_retired = False
        self.windows = WindowLog()
        self._row_keys: tuple[int, RowKeys] = 0, {}  # with the number of paths that they are for
        # For a journal, which is told what is new. Anything but an addition has it start afresh.
        self.new_paths: list[PathName] | None = None
        self.new_iterations: list[tuple[int, Iteration]] | None = None
        self.revision = 0
        self.new_number = iter(range(1, _NEVER)).__next__  # for a row
        self._words_until_thinning = _KEPT_WORDS

    def top(self, phase: str, site: int = NONE) -> Path:
        """The parent of the outermost calls from one call site, or from all if sites are not told apart."""
        tree = self.trees.get(phase) or self.trees.setdefault(phase, Tree(self, phase))
        if site not in tree.tops:
            top = Path(tree, None, operation(TreeKey(phase, site).as_text(), ""))
            top.site = site
            self.register(top, 0)
            tree.tops.setdefault(site, top)
        return tree.tops[site]

    def names(self) -> list[PathName]:
        """Every path, in an order in which each can be put in its place."""
        names = []
        for top in self._tops():
            names.append(top.name_at(0))
            families = [top]
            for parent in families:
                names += [counter.name_at(COUNTER) for counter in list(parent.counters.values())]
                children = parent.order[:]
                names += [child.name_at(position) for position, child in enumerate(children)]
                families += children
        return names

    def row_keys(self) -> RowKeys:
        if self._row_keys[0] != (count := len(self.paths)):
            self._row_keys = count, row_keys(self.names())
        return self._row_keys[1]

    def outermost(self) -> Iterator[Path]:
        return (path for top in self._tops() for path in top.order[:])

    def _tops(self) -> list[Path]:
        return [top for tree in list(self.trees.values()) for top in list(tree.tops.values())]

    def revise(self) -> None:
        self.revision += 1
        self.owner.has_news = True

    def retire(self) -> None:
        """Calls that still point here write to nowhere. After a fork, the pages may be the parent's."""
        self.is_retired, self.pages = True, Pages()
        for row in (*self.paths, *self.other_rows):
            row.pages.clear()
            row.forget_pages()
        for path in self.paths:
            path.sample, path.key_bar, path.slow_bar = None, 0, _NEVER

    def add_fact(self, fact: Fact) -> None:
        self.facts.append(fact)
        self.owner.has_news = True

    def page(self, pages: dict[tuple[int, int], memoryview], number: int, histogram: int, octave: int) -> memoryview:
        """One of the `pages` of the row that has this number."""
        key = histogram, octave
        if (page := pages.get(key)) is not None:
            return page
        if self.is_retired:
            return pages.setdefault(key, memoryview(array("q", [0] * PAGE_WORDS)))
        with self.owner.lock:  # type: ignore[attr-defined]
            return pages.setdefault(key, pages.get(key) or self.pages.new(number, histogram, octave))

    def register(self, path: Path, position: int) -> None:
        """Doing it twice does no harm."""
        self.paths.append(path)
        if self.new_paths is not None:
            self.new_paths.append(path.name_at(position))
            self.owner.has_news = True

    def account_for(self, iteration: Iteration) -> None:
        """Keeps the samples' memory bounded, however many entry points there are and however late the costly start."""
        self._words_until_thinning -= _words_in(iteration)
        if self._words_until_thinning < 0:
            roots = sorted(self.outermost(), key=lambda path: -path.word("total_ns"))
            for path in roots[_WHOLE_SAMPLES:]:
                path.thin_sample()
                self.revise()
            self._words_until_thinning = _KEPT_WORDS


class Tree:
    """The paths of one phase."""

    def __init__(self, recording: Recording, phase: str) -> None:
        self.recording = recording
        self.phase = phase
        self.size = 0
        self.latest: dict[Operation, bytearray] = {}
        self.tallies: dict[Operation, Path] = {}
        self.unplaced: tuple[Path, Path] | None = None  # a new outermost path, and the one that ran before it
        self.tops: dict[int, Path] = {}  # by call site

    def place_newcomers(self, known: Path) -> None:
        """A bare loop does not say where an iteration ends. So a new outermost path goes last, and moves forward if
        it turns out to have run between two known ones that are in that order. `known` is the second of those.
        """
        if self.unplaced is not None and NONE in self.tops:
            (first_new, before), self.unplaced = self.unplaced, None
            order = self.tops[NONE].order
            if first_new not in order or known not in order:  # another thread is still making it, or was interrupted
                return
            gap, new = order.index(before) + 1, order.index(first_new)
            if gap <= order.index(known) < new:
                order[gap:] = order[new:] + order[gap:new]
                self.recording.revise()


class Path(core.Path):
    """One operation under one chain of callers. The core adds to its row."""

    tree: Tree
    site = NONE  # of a tree's top

    def __init__(
        self, tree: Tree, parent: Path | None, op: Operation, role: Role = Role.STEP, form: Form | None = None
    ) -> None:
        """A tree's top and a counter have no form."""
        self.tree, self.parent, self.op, self.role, self.form = tree, parent, op, role, form
        self.number = tree.recording.new_number()
        self.id = 0 if parent is None else _path_id(parent, op)
        self.epoch_ns = tree.recording.epoch_ns
        self.is_measured = tree.phase == MEASURED
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.is_staged: bool = op.label is not None or (parent is not None and parent.is_staged)
        self.by_operation: dict[Operation, Path] = {}
        self.order: list[Path] = []
        self.founder: core.Span | None = None  # the call in which its first child ran
        self.follows_yield = False  # it was first seen at the start of a later resume
        self.pages: dict[tuple[int, int], memoryview] = {}
        self.sample: Sample | None = None
        self._key_limit = _NEVER
        self.key_bar = self.timeline_bar = _NEVER
        self.slow_bar = -1

    def name_at(self, position: int) -> PathName:
        op, parent = self.op, 0 if self.parent is None else self.parent.number
        return PathName(
            self.number,
            parent,
            position,
            self.id,
            op.name,
            op.location,
            op.label,
            op.has_parameters,
            form_as_text(self.role, self.form),
        )

    def page(self, histogram: int, octave: int) -> memoryview:
        return self.pages.get((histogram, octave)) or self.tree.recording.page(
            self.pages, self.number, histogram, octave
        )

    def word(self, name: str) -> int:
        row = self.pages.get((ROW, 0))
        return 0 if row is None else row[ROW_WORDS.index(name)]

    def add_device_time(self, took_ns: int) -> None:
        row = self.page(ROW, 0)
        row[ROW_WORDS.index("device_ns")] += took_ns
        row[ROW_WORDS.index("device_calls")] += 1
        core.update_mirror(row)

    def add_peak(self, size: int) -> None:
        row = self.page(ROW, 0)
        row[ROW_WORDS.index("peak_bytes")] = max(self.word("peak_bytes"), size + 1)
        core.update_mirror(row)

    def add_size(self, size: int) -> None:
        """For a batch."""
        sizes = HISTOGRAMS.index("sizes")
        add_value(self, sizes, size)
        core.update_mirror(self.page(sizes, bucket_of(size) // PAGE_WORDS))
        core.update_mirror(self.page(ROW, 0))

    def add_amount(self, amount: float) -> None:
        """For a counter."""
        row = self.page(ROW, 0)
        row[ROW_WORDS.index("calls")] += 1
        row.cast("B").cast("d")[ITEMS_WORD] += amount
        core.update_mirror(row)

    def counter(self, name: str) -> Path:
        """A counter is a row of its own, with its total as the items."""
        if name not in self.counters and len(self.counters) >= MAX_COUNTERS:
            name = OVERFLOW_NAME
        if name not in self.counters:
            fresh = Path(self.tree, self, Operation(name, "", None))
            if name not in self.counters:
                self.counters[name] = fresh
                try:
                    self.tree.recording.register(fresh, COUNTER)
                except BaseException:
                    self.tree.recording.register(fresh, COUNTER)
                    raise
        counter: Path = self.counters[name]
        return counter

    def child(self, like: Timed, span: core.Span) -> Path:
        """The path for `span` under this one. A new one takes its place among its siblings."""
        tree, op = self.tree, like.op
        if op not in self.by_operation and (tree.size >= MAX_PATHS or self.depth >= MAX_DEPTH):
            op = OVERFLOW
        if op not in self.by_operation:
            path = Path(tree, self, op, like.role, like.form)
            path.latest = tree.latest.setdefault(op, bytearray())
            path.tally = None if self.depth else tree.tallies.setdefault(op, path)
            position = self._position_for(path, span)
            if op not in self.by_operation:  # no calls in these lines, so that nothing comes between them
                self.by_operation[op] = path
                self.order[position:position] = (path,)
                tree.size += 1
                try:
                    tree.recording.register(path, position)
                except BaseException:  # an interrupt must not keep the path from the journal
                    tree.recording.register(path, position)
                    raise
        return self.by_operation[op]

    def ran_after_last_yield(self, words: tuple[bytes, bytes, int]) -> None:
        """In `net(); yield; post()`, post seems to open the next iteration, until it also runs after the last."""
        ran = set(array("q", words[0])[::2])
        moved = [path for path in self.order if path.follows_yield and path.id in ran]
        for path in moved:
            path.follows_yield = False
        if moved:
            self.order[:] = [*(path for path in self.order if path not in moved), *moved]
            self.tree.recording.revise()

    def as_iteration(self, key: int, start: int, took: int, words: tuple[bytes, bytes, int]) -> Iteration:
        recording = self.tree.recording
        own, events = array("q", words[0]), _longest_events(words[1]) if words[1] else array("q")
        left_out = words[2] - len(events) // EVENT_FIELDS if events else 0
        is_cold = self.id not in recording.warm
        return Iteration(key, recording.shard_id, start + self.epoch_ns, took, is_cold, own, events, left_out)

    def keep_iteration(self, key: int, start: int, took: int, words: tuple[bytes, bytes, int]) -> None:
        recording, iteration = self.tree.recording, self.as_iteration(key, start, took, words)
        if iteration.cold and len(recording.warm) < MAX_PATHS:
            recording.warm.add(self.id)
        sample = self.sample = self.sample or Sample()
        sample.add(iteration, self._key_limit)
        self.key_bar = min(sample.key_bar, self._key_limit)
        self.timeline_bar, self.slow_bar = sample.timeline_bar, sample.slow_bar
        if recording.new_iterations is not None:
            recording.new_iterations.append((self.number, iteration))
            recording.owner.has_news = True
        recording.account_for(iteration)

    def thin_sample(self) -> None:
        """What is left stays uniform, since only keys below those that were dropped are taken from now on."""
        if self.sample is not None:
            self.key_bar = self._key_limit = min(self.sample.thin(), self._key_limit)

    def _position_for(self, path: Path, span: core.Span) -> int:
        """A feeder goes before its consumer. Any other goes last during its parent's first call, and in later calls
        right after the sibling that has just run.
        """
        order, parent = self.order, span.parent
        if parent is not None and not order:
            self.founder = parent
        if span.feeds is not None and span.feeds.path in order:
            return order.index(span.feeds.path)
        if parent is None:
            if self.last_child is not None and self.tree.unplaced is None and self.site == NONE:
                self.tree.unplaced = (path, self.last_child)
            return len(order)
        if parent is self.founder and not parent.may_open_iteration:
            return len(order)
        before = parent.last_child
        if order and before is order[-1]:  # the usual case, which needs no search
            position = len(order)
        elif before in order:
            position = order.index(before) + 1
        else:
            position = 0
        path.follows_yield = position < len(order) and all(sibling.follows_yield for sibling in order[:position])
        return position


def _path_id(parent: Path, op: Operation) -> int:
    """The same in every process, and small enough for any JSON reader."""
    path = ascii((parent.id, *portable(op.name, op.location, op.label)))
    return int.from_bytes(blake2b(path.encode(), digest_size=6).digest(), "big")


def _longest_events(data: bytes) -> array[int]:
    """A timeline: the longest calls as they began, callers first. Of equal ones, those that ended first are kept."""
    words = array("q", data)
    events = [words[at : at + EVENT_FIELDS] for at in range(0, len(words), EVENT_FIELDS)]
    if len(events) > MAX_EVENTS:
        events = sorted(events, key=itemgetter(2), reverse=True)[:MAX_EVENTS]
    events.sort(key=lambda event: (event[1], -event[2]))
    return array("q", [word for id, at, took, thread in events for word in (id, max(at, 0), took, thread % (1 << 52))])


def _words_in(iteration: Iteration) -> int:
    return _WORDS_PER_ITERATION + len(iteration.own) + len(iteration.events)
