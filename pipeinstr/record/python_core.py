"""The core in Python: starts and stops spans, and works out their times. The compiled twin is _core.c.

A call's figures are final when it ends. They wait as an entry in the buffer of its outermost call, and go into the rows
when that ends or the buffer is full, so that a report holds whole iterations. Whatever is rare is a rule of the
subclasses in recorder.py, paths.py and instrument/sites.py, which both twins call. There are no locks:
python_rows.py says why.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dis import opname
from functools import partial
from random import Random
from types import CodeType, CoroutineType, FrameType
from typing import Any
from weakref import ref

from pipeinstr.common.unpatched import thread
from pipeinstr.model.sample import KEY_BITS
from pipeinstr.record import python_gaps as gaps
from pipeinstr.record import python_rows as rows
from pipeinstr.record.python_rows import Entry, Path, Summary
from pipeinstr.record.rows import MAX_PENDING
from pipeinstr.record.variable import Variable, collecting

_NEW, _RUNNING, _SUSPENDED, _ENDED = range(4)
# How a stretch of a call ends. A call is PAUSED while a generator that it is inside or is fed by changes hands, and
# CREATED if it returned lazy work. CUT settles the time so far, and the stretch goes on.
_RETURNED, _RAISED, _YIELDED, _PAUSED, _CREATED, _CUT = range(6)
_get_ident, _new_span = thread.get_ident, object.__new__
_MAX_TYPES = 1000
_eager_types: set[type] = set()


class Core:
    """The state that all sites of a recorder share."""

    __slots__ = (
        *("_random", "_reset_flag", "_running", "_undrained", "_variable", "check_tracing_at", "clock", "current"),
        *("has_news", "paused", "peak_concurrency", "usual_top", "watch_at", "watching", "is_resetting"),
        *("locator", "callers", "this_thread", "latest_outermost"),
    )
    clock: Callable[[], int]
    usual_top: Any  # the tree for outermost calls, or None to ask `choose_top` each time
    paused: bool
    watching: bool  # tell `before_call` and `after_call` of every call
    is_resetting: bool  # a thread is taking up another process's reset, so the others must wait for it
    watch_at: int  # tell `after_call` of the next call that ends from then on
    check_tracing_at: int  # likewise, for `is_traced` and the next call that starts
    has_news: bool  # call `publish` when a call ends that is outermost, or that `after_call` is told of
    peak_concurrency: int
    # For python_gaps.py. Without a locator, calls have no call sites.
    locator: Any
    callers: dict[object, Any]
    this_thread: Any  # has this thread's `timeline`, or None
    latest_outermost: Any  # its site

    def __new__(cls, *_: Any, **__: Any) -> Any:
        self = super().__new__(cls)
        self.paused = self.watching = self.is_resetting = self.has_news = False
        self.locator = self.this_thread = self.latest_outermost = None
        self.callers = {}
        self.current = Variable()
        self._variable = self.current.variable
        self._running = {}
        self._undrained = {}
        self._random = Random()
        self._reset_flag = None
        return self

    current: Variable
    _variable: ContextVar[Any]
    _running: dict[Span, None]
    _undrained: dict[Path, None]
    _random: Random
    _reset_flag: memoryview | None

    # The rules, which recorder.py explains.
    look_for_reset: Callable[[], None]
    choose_top: Callable[..., Any]
    new_path: Callable[..., Any]
    is_traced: Callable[..., bool]
    before_call: Callable[..., None]
    after_call: Callable[..., int]
    settle_children: Callable[..., None]
    find_consumer: Callable[..., Span | None]
    find_counter: Callable[..., tuple[Any, float]]
    publish: Callable[..., None]

    def current_span(self) -> Span | None:
        """The span that a call made here would be a child of."""
        return _living(self.current.get())

    def running_outermost(self) -> list[Span]:
        return list(self._running)

    def count(self, name: str, amount: float) -> None:
        span = None if self.paused else self.current_span()
        path = span and (span.home if span.home and span.home.tree is span.path.tree else span.path)
        counter, amount = self.find_counter(path, name, amount)
        if span is not None and counter is not None:
            span._emit((None, 0, 0, 0, 0, 0, (rows.COUNTS, counter, 0, 0, amount, 0)))

    def drain(self) -> None:
        """Bring the rows up to date with all outermost calls that have ended."""
        rows.drain(self._undrained)

    def seed(self, seed: int) -> None:
        self._random.seed(seed)

    def share_memory(self, memory: Any) -> None:
        """Other processes read the rows from now on. While the first word of `memory` is set, ask `look_for_reset`.

        If it is a mapped chunk, the compiled twin also keeps its RUNNING_WORD.
        """
        self._reset_flag = memoryview(memory).cast("B").cast("q")

    def exclude(self, timeline: Any, start: int) -> None:
        """The time since `start` was our own. `timeline` is the one to take it from outside any call."""
        gaps.exclude(self, self.current_span(), timeline, start, self.clock())

    def find_top(self, span: Span) -> Any:
        """The parent path of an outermost call."""
        if self.is_resetting or (self._reset_flag is not None and self._reset_flag[0]):
            self.look_for_reset()
        if self.locator is not None and not span.site.is_request:
            self.latest_outermost = span.site
            gaps.locate(self, span)
        return (span.call_site or self).usual_top or self.choose_top(span)


class Site:
    """A place where calls are timed."""

    __slots__ = ("_core", "_usual_path", "_usual_under")
    key: object = None  # sites with equal keys share their paths
    items: float = 0
    items_function: Callable[..., Any] | None = None
    prepare: Callable[..., None] | None = None  # sees the span and the arguments before the clock starts
    route: Callable[..., Any] | None = None  # picks the real site from the arguments, or None
    by_class: dict[type, Any] | None = None  # its answers, where the first argument's class decides
    method: object = None  # a call inside one of the same method on the same instance is a super() call
    is_request = False  # an entry point wherever it is called from, so it has no call site
    needs_parent = False  # it is not timed outside any call
    sees_results = False  # ask `take_result` for all results, not only for lazy ones

    def __new__(cls, core: Core, *_: Any, **__: Any) -> Any:
        self = super().__new__(cls)
        self._core = core
        self._usual_under = self._usual_path = None  # of the latest call, if none of the above applies
        return self

    _core: Core
    _usual_under: Any
    _usual_path: Any
    take_items: Callable[..., None]
    take_result: Callable[..., Any]

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span | None:
        """Start a call. None means that it is not timed. `kwargs` also identifies the call to `end`."""
        core = self._core
        if core.paused:
            return None
        parent = core._variable.get()
        clock = core.clock
        now = clock()
        if now >= core.check_tracing_at and core.is_traced(self, now):
            return None
        # The usual cases are spelled out, since each call of a Python function adds a twentieth to their cost.
        if parent is None:
            is_usual = core.usual_top is self._usual_under is not None and not core._running and not core._reset_flag
        else:
            is_usual = parent.is_usual and parent.path is self._usual_under and not parent.children
        if not is_usual or core.watching or collecting:
            return self._enter(args, kwargs, now)
        span = _new_span(Span)
        span.site = self
        span.parent = parent
        span.path = self._usual_path
        span.token = kwargs
        span.children = {}
        span.own = 0
        span.last_child = None
        span.start = span.mark = now
        span.thread = _get_ident()
        span.is_usual = False
        span.state = _NEW
        if parent is None:
            span.root = None
            span.pending = []
            core._variable.set(span)
            self._usual_under.last_child = span.path
            core._running[span] = None
        else:
            span.root = parent.root or parent
            core._variable.set(span)
            if parent.children or not parent.is_usual or now < parent.mark:  # another thread came between
                span._start(now, False)
                return span
            parent.own += now - parent.mark
            parent.mark = now
            parent.last_child = span.path
            parent.children[span] = None
        span.is_usual = True
        span.state = _RUNNING
        return span

    def leave(self, span: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """End a call that returned, and give back what its caller is to get."""
        if type(result) not in _eager_types or not span.is_usual:
            result = span._take_result(result, args, kwargs)
        core = self._core
        parent = span.parent
        root = span.root
        clock = core.clock
        now = clock()
        if now >= core.watch_at or core.watching or collecting:
            span.is_usual = False
        else:
            core._variable.set(parent)
        siblings = core._running if parent is None else parent.children
        is_alone = len(siblings) == 1 and (span.call_site is None if parent is None else parent.is_usual)
        if not (is_alone and span.is_usual and now >= span.mark and not span.children):
            span._end(_CREATED if span.goes_on else _RETURNED, True, now)
            return result
        took = now - (span.settled_until or span.start)
        entry = (span.path, took, span.own + now - span.mark, span.start, now, span.thread, None)
        span.state = _ENDED
        span.is_usual = False
        span.token = None
        del siblings[span]
        if root is None:
            span._end_usual_iteration(entry)
            return result
        parent.mark = now  # type: ignore[union-attr]
        root.pending.append(entry)
        if len(root.pending) >= MAX_PENDING or root.state != _RUNNING:
            root.flush()
        return result

    def end(self, span: Span | None, token: object, error: BaseException | None) -> None:
        """End a call that raised, or a coroutine. `span` is None if an interrupt came before the wrapper had it."""
        current = self._core.current.get()
        if span is None:
            span = current
            while span is not None and span.token is not token:
                span = span.parent
        if span is not None and span.token is token:
            span._end(_how_it_ended(error), _is_within(current, span), self._core.clock())

    def open(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span | None:
        """The span for a generator, which has not started yet."""
        span = self._open(self._core.current_span(), args, kwargs)
        if span is not None:
            span._look_at_arguments(args, kwargs)
        return span

    def new_span(self) -> Span:
        span = _new_span(Span)
        span.site, span.children, span.state, span.is_usual = self, {}, _NEW, False
        span.path = span.parent = span.root = span.token = span.last_child = None
        span.pending = []
        span.start = span.own = span.thread = 0
        span.mark = -(1 << 62)
        return span

    def _open(self, parent: Span | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span | None:
        site, instance = self, id(args[0]) if args else None
        if self.route is not None:
            site = (args and self.by_class and self.by_class.get(type(args[0]))) or self.route(args, kwargs)
            if site is None:
                return None
        if site.method is not None and parent and parent.site.method is site.method and parent.instance == instance:
            return None
        span = site.new_span()
        span.parent, span.instance = parent, instance
        return span

    def _enter(self, args: tuple[Any, ...], kwargs: dict[str, Any], asked_at: int) -> Span | None:
        core = self._core
        parent = core.current_span()
        span = self._open(parent, args, kwargs)
        if span is None or not span._place(parent):
            return None
        if not (self.route or self.items or self.items_function or self.prepare or self.sees_results or span.call_site):
            self._usual_under, self._usual_path = span.path.parent, span.path
        span.token = kwargs
        span._look_at_arguments(args, kwargs)
        span._start(span._after_our_time(asked_at), False)
        span.is_usual = not (span.is_late or span.is_in_consumer or span.items or span.site.prepare or core.watching)
        span.is_usual &= not (span.site.sees_results or span.tally or span.listener)
        return span


class Span:
    """One call. A generator's span stops at each yield, and starts again under whichever call resumes it."""

    __slots__ = (
        *("__dict__", "children", "is_usual", "last_child", "mark", "own", "parent", "path", "pending", "root"),
        *("site", "start", "state", "thread", "token"),
    )
    site: Any
    path: Any
    parent: Span | None
    root: Span | None  # the outermost span, or None if this is it
    children: dict[Span, None]  # those that are running
    last_child: Any  # the path of the latest
    state: int
    token: object  # identifies the wrapper's call or step that is to stop it
    thread: int
    start: int  # of this stretch
    mark: int  # its time up to here is in `own`, `late` and `overlap`
    own: int
    is_usual: bool  # it is running, and none of the fields below has come into play
    pending: list[Entry]  # the buffer of an outermost span

    instance: int | None = None
    late = overlap = 0
    is_late = False  # a caller has stopped, so its time is no part of that one's
    left_out_of_order = False  # it ended while it was not current, so a context may still point to it
    memo: Any = None  # for hooks
    block: ref[Block] | None = None  # that is to end it
    phase: Any = None
    listener: Any = None  # is told `child_starts(child, now)` and `stops(span, how, now)`: see mirrors.py
    is_passive = False  # no code runs in it, so it is never the current span, and probes are not told of it

    # A call that is settled in several entries.
    home: Any = None  # the path where it is counted
    settled_at: Any = None  # the path of its latest entry
    settled_until: int | None = None
    elapsed = since_yield = 0
    items: float = 0
    items_counted: float = 0
    is_stream = has_yielded = False
    goes_on = False  # it returned lazy work, which is part of it
    feeders: Any = None  # the generators that it was given
    feeds: Any = None  # the span that it was last found to feed
    is_in_consumer = False
    paused_inside: Span | None = None  # the next span inward that carries on when this does
    waiting_consumer: Span | None = None

    # Outermost spans.
    call_site: Any = None  # these three are for its present stretch: see python_gaps.py
    timeline: Any = None
    survivor = 0
    tally: Any = None  # the path among whose running calls it is counted
    iteration_path: Any = None
    iteration_start = iteration_ns = resume_start = resume_ns = 0
    earlier_resumes: Summary | None = None
    this_resume: Summary | None = None
    ran_operation = may_open_iteration = is_partly_added = False

    @property
    def is_running(self) -> bool:
        return self.state == _RUNNING

    @property
    def has_ended(self) -> bool:
        return self.state == _ENDED

    def running_children(self) -> list[Span]:
        return list(self.children)

    # Generators.

    def resume(self, token: object) -> None:
        """Start the next step. If this feeds a running generator, that one waits, and this becomes its sibling."""
        core = self.site._core
        if core.paused or self.token is not None or self.state in (_RUNNING, _ENDED):
            return
        self.token = token  # first, so that another thread which steps the same iterator leaves the span alone
        now, parent = core.clock(), core.current_span()
        consumer = core.find_consumer(self, parent) if parent and (parent.is_in_consumer or parent.feeders) else None
        if parent is not None and consumer is not None:
            self.waiting_consumer = consumer
            now = _pause(parent, consumer, True, now)
            parent = _living(consumer.parent)
        if (parent is self.parent or not _is_within(parent, self)) and self._place(parent):
            now = self._after_our_time(now)
            self._start(now, False)
            inner, self.paused_inside = self.paused_inside, None
            _carry_on(inner, self, now)
        else:
            self._carry_on_consumer(now)
            self.token = None

    def suspend(self, token: object, yielded: bool, error: BaseException | None) -> None:
        """Stop the step that `token` began. Blocks that are open inside it wait with it."""
        if self.token is not token:
            return
        core = self.site._core
        now, current = core.clock(), core.current.get()
        is_here = _is_within(current, self)
        if is_here:
            now = now if current is self else _pause(current, self, False, now)
            core.current.set(self.parent)
        is_here = is_here or self.state != _RUNNING
        now = self._stop(_YIELDED if yielded else _how_it_ended(error), now)
        if is_here:
            self._carry_on_consumer(now)
        self.token = None

    def add_item(self, wait: int) -> None:
        """Count an item that was ready after `wait`, as if the call had yielded it."""
        self._emit((None, 0, 0, 0, 0, 0, (self._next_item_flag(), self.home or self.path, 0, 0, 0, wait)))

    def own_until(self, now: int) -> int:
        """Its own time since it was last settled."""
        return self.own + (max(now - self.mark, 0) if self.state == _RUNNING and not self.children else 0)

    # Passive spans.

    def begin(self, parent: Span | None, path: Any, now: int) -> bool:
        """Start or resume from any thread, unless `parent` has stopped."""
        if (parent is not None and parent.state != _RUNNING) or self.state in (_RUNNING, _ENDED):
            return False
        self.is_passive, self.parent, self.path, self.timeline = True, parent, path, None
        if parent is not None:
            parent.is_usual, parent.last_child = False, path
        self._start(now, False)
        return True

    def finish(self, how: int, now: int) -> None:
        self._stop(how, now)

    # What the recorder's rules need.

    def cut(self, now: int) -> None:
        """Settle the time so far."""
        if self.state == _RUNNING:
            self._close_if_moved()
            self._emit(self._settle(self._advance(now), _CUT))

    def flush(self) -> None:
        """Add the buffer of an outermost call to the rows."""
        self.is_partly_added = True
        self.this_resume = (self.this_resume or Summary()).add(self._add_pending())

    def close(self) -> None:
        """End a generator that was dropped between two steps."""
        self._stop(_RETURNED, self.mark)

    def forget(self) -> None:
        """Carry on as a new call, after a reset."""
        self.home = self.settled_at = self.iteration_path = self.earlier_resumes = self.this_resume = None
        self.elapsed = self.since_yield = self.iteration_ns = self.resume_ns = 0
        self.may_open_iteration = self.is_partly_added = False
        self.start = self.resume_start = self.mark
        self.pending = []
        if not self.is_stream:  # a stream's items were for the whole of it
            self.items_counted = 0

    def drop(self) -> None:
        """End without a trace: in a forked child, the calls that are running are the parent's."""
        (self.parent.children if self.parent else self.site._core._running).pop(self, None)
        self._untally()
        self.state, self.is_usual = _ENDED, False
        self.forget()

    def move(self, path: Any) -> None:
        self.is_usual = False
        self.path, self.root = path, self.parent and (self.parent.root or self.parent)
        if self.tally is not None:
            self._untally()
            self._tally()

    def refile(self, site: Any, twin_of: Callable[[Any], Any]) -> None:
        """Take another site, and give each entry that waits in the buffer the twin of its path."""
        self.site = site
        for at, (path, *times, more) in enumerate(pending := self.pending):
            more = more and (more[0], more[1] and twin_of(more[1]), *more[2:])
            pending[at] = (path and twin_of(path), *times, more)  # type: ignore[assignment]

    def excuse(self, is_excused: Callable[[Any], bool | None]) -> None:
        """Ask about the path of each failed call in the buffer, the latest first. True takes its error back."""
        pending = self.pending
        for at in reversed(range(len(pending))):
            more = pending[at][-1]
            if more and more[0] & rows.FAILED and is_excused(more[1]):
                pending[at] = (*pending[at][:-1], (more[0] & ~rows.FAILED, *more[1:]))

    def open_iteration(self) -> tuple[Any, int, int, tuple[bytes, bytes, int]] | None:
        """The path, start, time and words of the iteration that this has begun and not ended."""
        if (path := self.iteration_path) is None:
            return None
        summary = Summary().extend(self.earlier_resumes or Summary()).extend(self.this_resume or Summary())
        took = self.iteration_ns + self.resume_ns
        return path, self.iteration_start, took, summary.words(self.iteration_start, True)

    # Starting and stopping.

    def _look_at_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        site = self.site
        self.items = site.items
        if site.items_function is not None:
            try:
                items = site.items_function(*args, **kwargs)
            except BaseException as error:
                site.take_items(self, None, error)
            else:
                site.take_items(self, items, None)
        if site.prepare is not None:
            site.prepare(self, args, kwargs)

    def _take_result(self, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kind = type(result)
        is_lazy = kind is CoroutineType or hasattr(kind, "__next__") or hasattr(kind, "__anext__")
        if not is_lazy and len(_eager_types) < _MAX_TYPES:
            _eager_types.add(kind)
        if is_lazy or self.site.sees_results:
            result = self.site.take_result(self, result, args, kwargs)
            self.is_usual &= not self.goes_on
        return result

    def _place(self, parent: Span | None) -> bool:
        """Find its path. False means that it is not to be timed here."""
        core = self.site._core
        if parent is None and self.site.needs_parent:
            return False
        self.parent = parent
        under = core.find_top(self) if parent is None else parent.path
        path = under.children.get(self.site.key) or core.new_path(under, self)
        if path is not None:
            self.path = (parent or under).last_child = path
        if path is None:
            self.timeline = None
        elif parent is None and self.timeline is not None:
            self.timeline.claim(self)
        return path is not None

    def _after_our_time(self, since: int) -> int:
        core = self.site._core
        now: int = core.clock()
        gaps.exclude(core, self.parent, self.timeline, since, now)
        return now

    def _start(self, now: int, carries_on: bool) -> None:
        core, parent = self.site._core, self.parent
        self.root = parent and (parent.root or parent)
        if core.watching and not self.is_passive:
            core.before_call(self)
            now = core.clock()
        self.thread = _get_ident()
        now = max(now, self.mark)
        if not self.is_passive:
            core.current.set(self)
        if parent is None:
            if not carries_on:
                self.resume_start = now
                self.last_child = None if self.may_open_iteration else self.last_child
            self.is_late = self.is_in_consumer = False
            siblings = core._running
        else:
            self.root.ran_operation |= not carries_on  # type: ignore[union-attr]
            self.is_late = parent.is_late or parent.state != _RUNNING
            self.is_in_consumer = parent.is_in_consumer or parent.feeders is not None
            siblings = parent.children
            now = parent._advance(now)
        self.start = self.mark = self.settled_until = now
        siblings[self] = None
        self.state = _RUNNING
        if parent is None and self.timeline is not None:
            self.timeline.close_gap(self, now)
        if parent is None and len(siblings) > core.peak_concurrency:
            core.peak_concurrency, core.has_news = len(siblings), True
        if parent is None and len(siblings) > 1:  # a call that runs alone is counted only once another joins it
            (list(siblings) if len(siblings) == 2 else [self])[0]._tally()
            self._tally()
        if parent is not None and parent.listener is not None:
            parent.listener.child_starts(self, now)
        if self.children:
            core.settle_children(self, now, False)

    def _tally(self) -> None:
        if self.tally is None and self in self.site._core._running:
            path = self.tally = self.path.tally or self.path
            self.is_usual = False
            path.running += 1
            if path.running > path.peak_running:
                path.peak_running = path.running

    def _untally(self) -> None:
        if self.tally is not None:
            self.tally.running -= 1
            self.tally = None

    def _advance(self, now: int) -> int:
        """Share out the time since `mark`: its own if no child ran, and overlap for each child past the first."""
        if self.state != _RUNNING:
            return max(now, self.mark)
        children = len(self.children)
        passed = now - self.mark
        passed *= passed > 0  # another thread may have read the clock later, and come here sooner
        self.mark += passed
        if not children:
            self.own += passed
            self.late += passed * self.is_late
        elif children > 1 and not self.is_late:
            self.overlap += (children - 1) * passed
            self.is_usual = False
        return self.mark

    def _end(self, how: int, is_here: bool, now: int) -> None:
        """`is_here` says that the current span is this one's to give back."""
        if is_here:
            self.site._core.current.set(self.parent)
        else:
            self.left_out_of_order = True
        self._stop(how, now)
        self.token = None

    def _stop(self, how: int, now: int) -> int:
        """Returns the time, which has moved on if a probe waited. Whatever is raised on the way, the span stops."""
        core = self.site._core
        if self.state != _RUNNING:
            if how <= _RAISED and self.state != _ENDED:
                self.state = _ENDED
                self._close_call(how)
                if self.listener is not None:
                    self.listener.stops(self, how, now)
            return now
        self.is_usual = False
        is_watched = (core.watching or now >= core.watch_at) and not self.is_passive
        try:
            if is_watched:
                now = core.after_call(self, now, how <= _RAISED, how == _RAISED)
            if self.listener is not None:
                self.listener.stops(self, how, now)
            self._close_if_moved()
            if self.children:
                core.settle_children(self, now, True)
        finally:
            self._settle_and_stop(how, now, is_watched)
        return now

    def _settle_and_stop(self, how: int, now: int, is_watched: bool) -> None:
        core, parent = self.site._core, self.parent
        siblings = core._running if parent is None else parent.children
        end = self._advance(now if parent is None else parent._advance(now))
        entry = self._settle(end, how)
        state = _ENDED if how <= _RAISED else _SUSPENDED
        if self not in siblings:
            return
        self.state = state
        del siblings[self]
        self._untally()
        if parent is not None:
            self._emit(entry)
        elif state == _ENDED and not self.may_open_iteration:
            self.pending += (entry,)
        else:
            self.pending += (entry,)
            self._end_resume(how)
        if state == _ENDED:
            self._end_last_iteration()
        if parent is None or is_watched:
            self._finish_stopping(parent, end)

    def _finish_stopping(self, parent: Span | None, end: int) -> None:
        core, timeline, self.timeline = self.site._core, self.timeline, None
        if timeline is not None:
            timeline.open_next_gap(self, end)
        self.call_site = None
        if parent is None and core._reset_flag is not None:
            core.drain()
        if core.has_news:
            core.publish(parent is None)
        if timeline is not None or parent is not None:
            gaps.exclude(core, parent, timeline, end, core.clock())

    # Settling.

    def _settle(self, now: int, how: int) -> Entry:
        self.is_usual = False
        path, flags, home, items, value = self.path, 0 if how == _CUT else rows.IS_EVENT, None, 0.0, 0
        took = now - (self.start if self.settled_until is None else self.settled_until)
        own, late, overlap = self.own, self.late, self.overlap
        self.own = self.late = self.overlap = 0
        self.settled_until, self.settled_at = now, path
        self.elapsed += took
        self.since_yield += took
        if how == _CREATED:  # it is counted where it is first resumed
            self.since_yield = 0
        else:
            counts, home, items = self._count_in(path)
            flags |= counts
        if how == _YIELDED:
            flags |= self._next_item_flag()
            value, self.since_yield = self.since_yield, 0
        elif how <= _RAISED:
            flags |= rows.ENDS | (rows.FAILED if how == _RAISED else 0)
            value, self.settled_at = self.elapsed, None
        if self.root is None:
            flags |= rows.OUTERMOST
            self.resume_ns += took
            if self.iteration_path is None:
                self.iteration_path, self.iteration_start = path, self.resume_start or self.start
                flags |= rows.OPENS_ITERATION
        is_plain = flags == rows.PLAIN and not (late or overlap or items)
        more = None if is_plain else (flags, home, late, overlap, items, value)
        return path, took, own, self.start, now, self.thread, more

    def _count_in(self, path: Any) -> tuple[int, Any, float]:
        flags = rows.IS_STREAM if self.is_stream else 0
        if self.home is None:
            self.home = path
            flags |= rows.COUNTS
        items, self.items_counted = self.items - self.items_counted, self.items
        return flags, self.home, items

    def _next_item_flag(self) -> int:
        flag = rows.YIELDS_AGAIN if self.has_yielded else rows.YIELDS_FIRST
        self.has_yielded = True
        return flag | rows.IS_STREAM

    def _emit(self, entry: Entry) -> None:
        root = self.root or self
        if root.state != _RUNNING or root.root is not None:
            rows.add_entry(entry)
            return
        root.pending += (entry,)
        if len(root.pending) >= MAX_PENDING or root.state != _RUNNING:
            root.flush()

    def _close_if_moved(self) -> None:
        if self.settled_at is not None and self.settled_at.tree is not self.path.tree:
            self._close_call(_RETURNED)

    def _close_call(self, how: int) -> None:
        """End the call with the time that it has so far. If it goes on, in another tree, that is a new call."""
        if self.settled_at is not None:
            flags, home, items = self._count_in(self.settled_at)
            flags |= rows.ENDS | (rows.FAILED if how == _RAISED else 0)
            entry = (None, 0, 0, 0, 0, 0, (flags, home, 0, 0, items, self.elapsed))
            self.home = self.settled_at = None
            self.elapsed = self.since_yield = 0
            if not self.is_stream:
                self.items_counted = 0
            rows.add_entry(entry)
            self._end_last_iteration()

    # Iterations.

    def _add_pending(self) -> list[Entry]:
        undrained, empty = self.site._core._undrained, []  # type: ignore[var-annotated]
        added, self.pending = self.pending, empty
        rows.add_entries(added, undrained)
        if added and (len(added) >= MAX_PENDING or self.site._core._random.getrandbits(6) == 0):
            rows.drain_full(undrained)
        return added

    def _end_usual_iteration(self, entry: Entry) -> None:
        core, entries, path = self.site._core, self.pending, self.path
        self.pending = []
        if entries:
            rows.add_entries(entries, core._undrained)
        rows.add_outermost(entry, core._undrained)
        key = core._random.getrandbits(KEY_BITS)
        if key < path.key_bar or entry[1] > path.slow_bar:
            entries.append(entry)
            _keep(path, key, entry[3], entry[1], self.this_resume, entries)
        if core._reset_flag is not None:
            core.drain()
        elif not key & 63:
            rows.drain_full(core._undrained)
        if core.has_news:
            core.publish(True)

    def _end_resume(self, how: int) -> None:
        """A generator's first resume opens an iteration, as does a later one that runs an operation and yields."""
        ran_operation = self.ran_operation
        resume = self.this_resume = (self.this_resume or Summary()).add(self._add_pending())
        if how == _PAUSED:
            return
        if self.may_open_iteration and ran_operation:
            if how == _YIELDED:
                self._end_iteration(self.earlier_resumes or Summary(), [])
                self.iteration_start, self.iteration_ns = self.resume_start, 0
                rows.add_entry((self.iteration_path, 0, 0, 0, 0, 0, (rows.OPENS_ITERATION, None, 0, 0, 0, 0)))
            elif self.has_yielded:
                self.path.ran_after_last_yield(resume.words(0, False))
        self.earlier_resumes = resume if self.earlier_resumes is None else self.earlier_resumes.extend(resume)
        self.iteration_ns += self.resume_ns
        self.this_resume, self.resume_ns, self.ran_operation = None, 0, False
        self.may_open_iteration = how != _CREATED

    def _end_last_iteration(self) -> None:
        if self.iteration_path is None:
            return
        summary, entries = self.earlier_resumes, []
        if self.state != _RUNNING or self.root is not None:  # or else this resume belongs to the new call
            entries = self._add_pending()
            if self.this_resume is not None:
                summary, self.this_resume = (summary or Summary()).extend(self.this_resume), None
        self.iteration_ns += self.resume_ns
        self._end_iteration(summary, entries)
        self.iteration_path, self.iteration_ns, self.resume_ns, self.may_open_iteration = None, 0, 0, False

    def _end_iteration(self, summary: Summary | None, entries: list[Entry]) -> None:
        path, start, took = self.iteration_path, self.iteration_start, self.iteration_ns
        self.earlier_resumes = None
        if path is None:  # another thread has reset
            return
        rows.add_entry((None, 0, 0, 0, 0, 0, (rows.ENDS_ITERATION, path, 0, 0, 0, took)))
        key = self.site._core._random.getrandbits(KEY_BITS)
        if key < path.key_bar or took > path.slow_bar:
            _keep(path, key, start, took, summary, entries)

    def _carry_on_consumer(self, now: int) -> None:
        consumer = self.waiting_consumer
        if consumer is not None:
            _carry_on(consumer, _living(consumer.parent), now)
            self.waiting_consumer = None


def _keep(path: Any, key: int, start: int, took: int, summary: Summary | None, entries: list[Entry]) -> None:
    with_events = took > path.slow_bar or key < path.timeline_bar
    path.keep_iteration(key, start, took, (summary or Summary()).add(entries, with_events).words(start, with_events))


def _pause(innermost: Span, outermost: Span, stops_outermost: bool, now: int) -> int:
    """Stop the spans from `innermost` outward. Each remembers the one inside it, for `_carry_on`."""
    span: Span | None = innermost
    inner = None
    while span is not None:
        if span.state == _RUNNING:
            span.paused_inside, inner = inner, span
            if span is not outermost or stops_outermost:
                now = span._stop(_PAUSED, now)
        span = None if span is outermost else span.parent
    return now


def _carry_on(span: Span | None, parent: Span | None, now: int) -> None:
    while span is not None:
        if span.state == _SUSPENDED and span._place(parent):
            span._start(now, True)
            parent = span
        span.paused_inside, span = None, span.paused_inside


def _living(span: Span | None) -> Span | None:
    """A call that starts after its parent has ended is outermost."""
    while span is not None and span.state == _ENDED:
        span = span.parent if span.left_out_of_order else None
    return span


def _is_within(span: Span | None, ancestor: Span) -> bool:
    while span is not None and span is not ancestor:
        span = span.parent
    return span is not None


def _how_it_ended(error: Any) -> int:
    """`error` is an exception or its class. The end of an iteration is no error."""
    kind = error if isinstance(error, type) else type(error)
    return (
        _RETURNED if error is None or issubclass(kind, StopIteration | StopAsyncIteration | GeneratorExit) else _RAISED
    )


class Block:
    """Times a `with` block. One object may be open several times over: nested, or in several threads or tasks."""

    def __init__(self, site: Any) -> None:
        self.site = site
        self._spans: list[Span] = []
        self._untimed = 0

    # Where and how the program asked for it.
    code: Any
    offset: int
    stage: object
    items: object

    def again(self, caller: FrameType, stage: object, items: object) -> Block | None:
        """A block like this one, if that is what `caller` asks for."""
        is_same = caller.f_code is self.code and caller.f_lasti == self.offset
        return type(self)(self.site) if is_same and stage is self.stage and items is self.items else None

    def __enter__(self) -> None:
        token: dict[str, Any] = {}
        try:
            caller = sys._getframe(1)
            span = self.site.enter((), token)
            if span is None:
                self._untimed += 1
            else:
                # Not `__del__`, which would run for every block, and lose any signal that was handled inside it.
                span.block = ref(self, partial(_end_if_cut_short, span, caller.f_code, caller.f_lasti))
                self._spans += (span,)
        except BaseException as error:
            self.site.end(None, token, error)
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._untimed:
            self._untimed -= 1
        elif self._spans:
            core = self.site._core
            current = core.current_span()
            span = current if current in self._spans else self._spans[-1]
            span._end(_how_it_ended(kind), span is current, core.clock())
            span.block = None
            self._spans.remove(span)


def _end_if_cut_short(span: Span, code: CodeType, offset: int, _: object) -> None:
    """The span's block is gone. An interrupt can cut `__exit__` short at its first line, where no `try` reaches."""
    span.block = None
    steps = [opname[code.co_code[at]] for at in range(offset, max(offset - 14, -1), -2)]
    if steps[0].endswith("WITH") or "LOAD_SPECIAL" in steps:  # not a bare call of __enter__
        core = span.site._core
        span._end(_RAISED, span is core.current_span(), core.clock())


class Stepper:
    """Drives an iterator, and times each step."""

    span: Span
    iterator: Any

    def __next__(self) -> Any:
        return self.step(next, self.iterator)  # type: ignore[attr-defined]
