"""What the hot path writes: spans, grouped by the outermost call that they ran under."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import RLock
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from pipeinstr.record.native import native

if TYPE_CHECKING:
    from pipeinstr.record.drafts import Draft
    from pipeinstr.record.tally import Tally

# A generator, or a call that waits while a generator runs, is one Call made of several spans.
# These flags say what part a span plays in its Call.
CREATION = 1  # a function that went on to return a generator
CONTINUATION = 2  # carries on from a PAUSED span
YIELDED = 4
PAUSED = 8
MORE_TO_COME = CREATION | YIELDED | PAUSED


class Operation:
    """One name at one source location. Made by `operation`, so that equal ones are the same object."""

    __slots__ = ("__weakref__", "has_parameters", "label", "location", "name")

    def __init__(self, name: str, location: str, label: str | None) -> None:
        self.name = name
        self.location = location
        self.label = label and sys.intern(str(label))  # the hot path compares it by identity
        self.has_parameters = False

    def __reduce__(self) -> tuple[Any, ...]:
        return operation, (self.name, self.location, self.label)


# Weak, so that a name per request does not pile up.
_operations: WeakValueDictionary[tuple[str, str, str | None], Operation] = WeakValueDictionary()
_operations_lock = RLock()


def renew_lock() -> None:
    """After a fork, the thread that held it may be gone."""
    global _operations_lock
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
        "thread",
    )

    op: Operation
    parent: Span | None
    root: Span | None  # the outermost span, or None if this is it
    start: int
    end: int | None
    thread: int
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


if native is not None and not TYPE_CHECKING:
    Span = native.Span  # the same fields, with the times unboxed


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
    late_ends = 0
    was_traced = False  # in its latest iteration
    items_are_given = False
    item_waits: list[int] | None = None  # of a call that produces items without being a generator
    last_item_at: int | None = None
    observer: object = None  # these three are the hooks'
    hooked: object = None
    state: object = None

    # Written by the ledger.
    spans_folded = 0
    spans_carried = 0  # still running at the last fold; folding again too soon would take quadratic time
    last_folded: Span | None = None
    home: Tally | None = None  # where it is counted
    steady_at: Tally | None = None  # its home, while a resume there adds nothing but an item and its time
    catch_up: Callable[[Call], None] | None = None  # for the compiled recorder, after it has folded such resumes
    items_counted: float = 0
    elapsed = 0
    since_yield = 0
    has_yielded = False
    outermost: Tally | None = None  # where its iterations are counted
    iteration: Draft | None = None  # the latest, which later resumes may still add to
    resume: Draft | None = None
    resume_ran_operation = False
    awaits_first_resume = False

    def forget_figures(self) -> None:
        """Carry on as a new call, after a reset or in another phase."""
        if not self.is_stream:  # a stream's items were for the whole of it
            self.items_counted = 0
        self.counters = self.last_folded = self.home = self.outermost = self.iteration = self.resume = None
        self.steady_at = self.catch_up = None
        self.elapsed = self.since_yield = 0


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
