"""What the hot path writes: spans, grouped by the outermost call that they ran under."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from pipeinstr.model.histogram import Histogram

if TYPE_CHECKING:
    from pipeinstr.record.tally import Tally

# A generator, or a call that waits while a generator runs, is one Call made of several spans.
# These flags say what part a span plays in its Call.
CREATION = 1  # a function that went on to return a generator
FIRST_RESUME = 2
CONTINUATION = 4  # carries on from a PAUSED span
YIELDED = 8
PAUSED = 16
MORE_TO_COME = CREATION | YIELDED | PAUSED


class Operation:
    """One name at one source location. Made by `operation`, so that equal ones are the same object."""

    __slots__ = ("__weakref__", "has_parameters", "label", "location", "name")

    def __init__(self, name: str, location: str, label: str | None) -> None:
        self.name = name
        self.location = location
        self.label = label
        self.has_parameters = False

    def __reduce__(self) -> tuple[Any, ...]:
        return operation, (self.name, self.location, self.label)


# Weak, so that a name per request does not pile up.
_operations: WeakValueDictionary[tuple[str, str, str | None], Operation] = WeakValueDictionary()
_operations_lock = RLock()


def operation(name: str, location: str, label: str | None = None) -> Operation:
    key = (name, location, label)
    known = _operations.get(key)
    if known is not None:
        return known
    with _operations_lock:
        return _operations.setdefault(key, Operation(*key))


class Span:
    """One unbroken stretch of a call. It has no __init__, which would slow every timed call."""

    __slots__ = (
        "call",
        "end",
        "last_child",
        "limit",
        "log",
        "mark",
        "op",
        "parent",
        "phase",
        "role",
        "root",
        "start",
        "tally",
    )

    op: Operation
    parent: Span | None
    root: Span | None  # the outermost span, or None if this is it
    start: int
    end: int | None
    call: Call | None  # None for the usual call, of which there is no more to say
    role: int

    # Outermost spans only.
    log: list[Span]  # the spans inside it that are not yet folded, in the order in which they began
    phase: str | None  # None once it is folded to its end

    # Set when the span is folded, for its children's use.
    tally: Tally
    mark: int  # its children have covered it up to here
    limit: int  # the earliest end of itself and its callers
    last_child: Tally | None


class Call:
    """What else is known of a call: items, counters, an error, or that it has several spans.

    The defaults are class attributes to keep creation cheap.
    """

    # Written while the call runs.
    items: float = 0
    counters: dict[str, float] | None = None
    failed = False
    spans_begun = 0
    latest: Span | None = None
    phase: str | None = None
    is_stream = False
    owner: object = None  # the thread or task that is resuming it
    is_being_fed: Callable[[bool], bool] | None = None
    feeds: Operation | None = None
    left_out_of_order = False
    finished = False

    # Written by the ledger.
    spans_folded = 0
    last_folded: Span | None = None
    home: Tally | None = None  # where it is counted
    elapsed = 0
    since_yield = 0
    yields = 0
    first_item: int | None = None
    item_gaps: Histogram | None = None
    has_yielded = False
    outermost: Tally | None = None  # where its iterations are counted
    iteration_ns: int | None = None  # its latest iteration, which later resumes may still add to
    awaits_first_resume = False
    resume_ns = 0
    resume_ran_operation = False

    def forget_figures(self) -> None:
        """Carry on as a new call, after a reset or in another phase."""
        if self.is_stream:
            self.items = 0  # they were for the whole stream
        self.counters = self.last_folded = self.home = self.outermost = None
        self.first_item = self.item_gaps = self.iteration_ns = None
        self.elapsed = self.since_yield = self.yields = self.resume_ns = 0


def call_of(span: Span) -> Call:
    if span.call is not None:
        return span.call
    call = Call()
    call.spans_begun = 1
    call.latest = span
    # Another thread may have done the same meanwhile. None can run between this test and the store.
    if span.call is None:
        span.call = call
    return span.call
