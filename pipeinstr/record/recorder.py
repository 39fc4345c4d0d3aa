"""One recorder: the rules that the core asks for in rare cases, and snapshots of what it has recorded."""

from __future__ import annotations

import os
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary, ref

from pipeinstr.common import unpatched
from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.config import Config
from pipeinstr.model.amounts import as_amount
from pipeinstr.model.evidence import Backward, Evidence, Scope
from pipeinstr.model.run import FIRED, INTERRUPTED, MEASURED, TRACED, WARMUP, Probes, Shard
from pipeinstr.model.sample import KEY_BITS
from pipeinstr.model.stacks import NONE
from pipeinstr.record.core import Core, Span
from pipeinstr.record.evidence_log import EvidenceLog
from pipeinstr.record.paths import OVERFLOW, Operation, Path, Recording, Timed
from pipeinstr.record.rows import LATEST_CALLS, Pages, read_in_flight
from pipeinstr.record.schedule import UNRECORDED, Schedule
from pipeinstr.record.snapshot import Unfinished, build_trees

GLOBAL_TOKEN = "global"
NEVER = 1 << 62
_MAX_NOTES = 50
_MAX_NOTES_COUNTED = 1000
_LONG_CALL_NS = 2_000_000_000  # a running call counts once it is this old, so that a long one is not invisible
_NOT_TRACING_NS = 50_000  # starting a trace takes torch far longer than this
_NO_TORCH_NS = 5_000_000  # and so does importing it
_HEARTBEAT_NS = 1_500_000_000

_Result = TypeVar("_Result")
recorders: WeakValueDictionary[str, Recorder] = WeakValueDictionary()


class Publisher(Protocol):
    """Lets other processes read a recording."""

    def new_pages(self) -> Pages: ...

    def publish(self) -> None:
        """There are new paths, facts, iterations or notes."""

    def flush(self) -> None:
        """Write down the calls that are still running too."""

    def expect_call(self, path: Path) -> None:
        """The first call of an outermost path is about to start."""

    def look_for_reset(self) -> None: ...


class Probe:
    """Measures more than host time. It is told of every call while `sees_every_call`, and else of one now and then."""

    sees_every_call = False
    watch_at = NEVER  # it is told of the next call that ends from this time on

    def before_call(self, span: Span) -> None:
        """The span has its path, and its clock is about to start."""

    def after_call(self, span: Span, now: int) -> int:
        """Returns the call's end, which is later than `now` if this waited for a device."""
        return now

    def after_new_path(self, path: Path) -> None:
        """Called where the path's first call is about to start."""

    def describe(self, shard: Shard) -> None: ...

    def before_report(self, final: bool) -> None: ...

    def after_pause(self) -> None: ...

    def after_rest(self) -> None:
        """The recorder has begun or ceased to rest."""

    def after_reset(self) -> None: ...

    def after_discard(self) -> None: ...

    def after_fork(self) -> None: ...


class Recorder(Core):
    publisher: Publisher | None
    recording: Recording
    _beat_at: int
    # Asks torch whether it is running the code on stand-in tensors. Such calls are no samples.
    is_torch_tracing: Callable[[], bool] | None = None

    def __init__(self, config: Config, clock: Callable[[], int] | None = None, token: str | None = None) -> None:
        self.config = config
        self.clock = clock or time.perf_counter_ns
        self.token = token or os.urandom(8).hex()
        self.probes: list[Probe] = []
        self.watch_at, self.check_tracing_at = NEVER, -NEVER
        self.compiled: dict[str, None] = {}  # names of operations that torch traced
        self.targets: dict[str, str] = {}  # what became of each of INFER_BENCHMARK_TARGETS
        self.unattached: dict[str, str] = {}  # notes on hooks that are not in place, which outlast a reset
        self.warming_up = False
        self.rests_since: int | None = None
        self.forgetters: list[Callable[[], None]] = []  # each has an adapter look at its models afresh
        self.sites_with_items_function: WeakSet[Any] = WeakSet()
        self._evidence = EvidenceLog()
        self.outermost_paths_made = 0  # each is a new place for an adapter to look at its models in
        # Is told, after the probes, whether a call that stops has ended and whether it has raised.
        self.after_stop: Callable[[Span, bool, bool], None] | None = None
        self.watch_await: Callable[[Any], Any] | None = None  # gives what to await for an async generator's step
        self.keeper: Any = None  # keeps copies of models' inputs, under INFER_BENCHMARK_TUNE
        self.rewrap: Callable[..., Any] | None = None  # changes each wrapper, for the settings in compat/
        reading = self.clock()
        if not isinstance(reading, int):
            raise TypeError(f"clock must return integer nanoseconds, not {reading!r}")
        self._epoch_ns = unpatched.time.time_ns() - reading
        self._start_shard()
        recorders[self.token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return find_recorder, (self.token,)

    @property
    def has_real_clock(self) -> bool:
        return unpatched.is_real_clock(self.clock)

    # What the core asks.

    def look_for_reset(self) -> None:
        if self.publisher is not None:
            self.publisher.look_for_reset()

    def choose_top(self, span: Span) -> Path:
        """The tree for an outermost call. A generator keeps the phase that it began in."""
        recording, call_site = self.recording, span.call_site
        if call_site is not None and call_site.recording is not recording:  # another thread has reset meanwhile
            call_site = None
        span.site.before_outermost(span)
        if not span.site.is_request:
            self.latest_outermost = span.site
        phase = span.phase = span.phase or self.schedule.phase_of_next(span.site.op, call_site and call_site.loop)
        top = recording.top(phase, NONE if call_site is None else call_site.number)
        if (known := top.by_operation.get(span.site.op)) is not None:
            top.tree.place_newcomers(known)
        if recording is self.recording and not (self.config.warmup or self.config.iters) and phase == MEASURED:
            if call_site is not None:
                call_site.usual_top = top
            elif self.locator is not None or top.tree.unplaced is None:
                self.usual_top = top
        return top

    def new_path(self, under: Path, span: Span) -> Path | None:
        """The path for a site's first call under `under`. None makes the call part of its caller."""
        site = span.site
        if under.op is OVERFLOW or not site.is_timed_under(under):
            return None
        path = self.new_child(under, site, span)
        if path.op is not OVERFLOW:
            under.children[site.key] = path
        if under.tree.unplaced is not None:
            self.usual_top = None
        if self.probes and not self.watching:
            self.watch_at = -NEVER  # a new operation may be the first to use a device
        if not under.depth:
            self.outermost_paths_made += 1
            if self.publisher is not None:
                self.publisher.expect_call(path)
        return path

    def is_traced(self, site: Any, now: int) -> bool:
        is_tracing = Recorder.is_torch_tracing
        if is_tracing is not None and is_tracing():
            if site.route is None:
                self.compiled[site.op.name] = None
            return True
        if self._trusts_clock:
            self.check_tracing_at = now + (_NO_TORCH_NS if is_tracing is None else _NOT_TRACING_NS)
        return False

    def before_call(self, span: Span) -> None:
        for probe in self.probes:
            probe.before_call(span)

    def after_call(self, span: Span, now: int, ends: bool, raised: bool) -> int:
        if now >= self._beat_at:
            self._beat_at, self._is_beat_due, self.has_news = now + _HEARTBEAT_NS, True, True
        for probe in reversed(self.probes):
            now = probe.after_call(span, now)
        if self.after_stop is not None:
            self.after_stop(span, ends, raised)
        self.heed_probes()
        return now

    def settle_children(self, span: Span, now: int, stops: bool) -> None:
        """`span` stops or resumes while calls inside it still run. They are late for as long as it does not run."""
        for inner in _running_below(span):
            if (parent := inner.parent) is None:  # a generator that another thread has taken over
                continue
            self._cut(inner, now)
            inner.is_late = stops or parent.is_late
            with self.lock:  # a generator may have been resumed on another path, and takes them along
                inner.move(parent.path.child(inner.path, inner))

    def find_consumer(self, span: Span, parent: Span | None) -> Span | None:
        """The outermost running generator that was given the one about to resume as an argument."""
        consumer, above = None, parent
        while above is not None and above.is_running:
            if above.feeders is not None and above.feeders.is_drawing_on(span, above, directly=above is parent):
                consumer = span.feeds = above
            above = above.parent
        return consumer

    def find_counter(self, path: Path | None, name: object, amount: object) -> tuple[Path | None, float]:
        if not isinstance(name, str):
            raise TypeError(f"a counter's name must be a str, not {type(name).__name__}")
        amount = as_amount(amount, "n", signed=True)
        is_tracing = Recorder.is_torch_tracing
        if is_tracing is not None and is_tracing():
            return None, amount
        if path is None and not self.paused:
            self.note(
                f"count({name!r}) was called outside any timed operation, and was dropped there. Call it inside one."
            )
        return path and path.counter(str(name)), amount

    def publish(self, is_outermost: bool) -> None:
        """A call has ended. With no thread of our own, these are the only moments at which to write."""
        is_beat, self._is_beat_due = self._is_beat_due, False
        if not (is_outermost or is_beat):
            return
        self.has_news = False
        if self.publisher is not None:
            self.publisher.flush() if is_beat else self.publisher.publish()

    # What wrappers and probes ask.

    def heed_probes(self) -> None:
        """Call this after a probe has changed what it wants to be told."""
        watching, watch_at = False, self._beat_at
        for probe in self.probes:
            watching |= probe.sees_every_call
            watch_at = min(watch_at, probe.watch_at)
        self.watching, self.watch_at = watching, watch_at

    def as_own_time(self, function: Callable[..., _Result], /, *args: Any) -> _Result:
        """Call `function`, and leave its time out of the program's figures. The core does so for what it asks."""
        start = self.clock()
        try:
            return function(*args)
        finally:
            self.exclude(self.locator and self.locator.own_timeline(), start)

    def turn_window(self, now: int) -> None:
        """Close the open window if its time is over. Call this before adding to the rows."""
        with self.lock:
            recording = self.recording
            log, unix_ns = recording.windows, now + recording.epoch_ns
            if unix_ns < log.end_ns:
                return
            try:
                self.drain()
                turned = log.turned(unix_ns, recording.pages.copy(), recording.row_keys())
            except Exception as error:
                warn_of_fault("close a window of time", error)
                turned = log._replace(length_ns=2 * (unix_ns - log.start_ns))
            if recording.windows is log:  # or else a signal handler has come in between
                recording.windows, self.has_news = turned, True

    def set_paused(self, paused: bool) -> None:
        if self.rests_since is not None and not paused:
            self.begin_new_run()
        elif paused != self.paused:
            self.paused = paused
            for probe in self.probes:
                probe.after_pause()

    def rest(self) -> None:
        """End the run, and all work in the background. Its figures stay as they are until a new one begins."""
        if self.rests_since is None:
            self.set_paused(True)
            self.rests_since = self.clock()
            for probe in self.probes:
                probe.after_rest()

    def let_go_of_program(self) -> None:
        """As Python ends. Some classes, such as torch's, are never freed, and nor is what a hook on them leads to.

        Any function of the program's leads to its globals, where an open file would then lose what is in its buffer.
        """
        for forget in self.forgetters:
            forget()
        for site in list(self.sites_with_items_function):
            site.drop_items_function()

    def begin_new_run(self) -> None:
        """More than a reset: the code may be another, so what was seen of it and of its models goes too."""
        self.rest()
        self._evidence.keep_only(lambda piece: isinstance(piece, Backward))
        self.schedule = Schedule(self.config.warmup, self.config.iters)
        self.compiled.clear()
        for forget in self.forgetters:
            forget()
        self.rests_since, self.paused = None, False
        for probe in self.probes:
            probe.after_rest()
        self.reset()

    def move_to_phase(self, root: Span, phase: str) -> None:
        """File a running outermost call, with all that runs inside it, under another phase."""
        with self.lock:
            for span in (root, *_running_below(root)):
                is_current = root.path.tree.recording is self.recording  # or else its site's number is another's now
                top = self.recording.top(phase, root.path.parent.site if is_current else NONE)
                under = top if span is root or span.parent is None else span.parent.path
                span.move(under.child(span.path, span))
            root.path.parent.last_child = root.path

    def rename(self, root: Span, site: Any) -> None:
        """Make a running outermost call, with all that has run inside it, a call of `site`."""
        was = root.path
        top = was.parent
        if self.config.warmup and top.tree.phase in (MEASURED, WARMUP):
            root.phase = self.schedule.phase_of_next(site.op)
            top = self.recording.top(root.phase, top.site)

        renamed = top.by_operation.get(site.op) or self.new_child(top, site, root)

        def twin_of(path: Path) -> Path:
            if path is was:
                return renamed
            if path.parent is None:  # it is from before a reset
                return path
            under = twin_of(path.parent)
            if path.form is None:
                return under.counter(path.op.name)
            return under.by_operation.get(path.op) or self.new_child(under, path, root)

        root.refile(site, twin_of)
        root.move(renamed)
        if root.last_child is not None:
            root.last_child = twin_of(root.last_child)
            for span in _running_below(root):
                span.move(twin_of(span.path))

    def new_child(self, under: Path, like: Timed, span: Span) -> Path:
        with self.lock:
            path = under.child(like, span)
        for probe in self.probes:
            probe.after_new_path(path)
        return path

    def mark_as_model(self, op: Operation) -> None:
        """`op` has turned out to be a torch module with weights."""
        if not op.has_parameters:
            op.has_parameters = True
            self.recording.revise()

    def mark_fired(self, target: str | None) -> None:
        if target is not None and self.targets.get(target, FIRED) != FIRED:
            self.targets[target] = FIRED
            self.recording.revise()

    def follow(self, span: Span, owner: object) -> None:
        """End the call of a generator once `owner`, which resumes it, is gone.

        That happens at the next call of this or the next report. A finalizer could do it sooner, but a signal that was
        handled inside one would be lost.
        """
        self._close_abandoned()
        self._streams[ref(owner, self._abandoned.append)] = span

    def observe(self, piece: Evidence) -> None:
        """Keep a piece of evidence, about the outermost call that is running or else has just run."""
        if self.rests_since is not None and not isinstance(piece, Backward):
            return
        if piece.scope is not Scope.PROCESS:
            operation, site = self._latest_outermost_here()
            piece = replace(piece, operation=operation, site=site if piece.scope is Scope.CALL_SITE else NONE)
        self.has_news |= self._evidence.add(piece)

    def _latest_outermost_here(self) -> tuple[str, int]:
        """The name of its operation, and the number of its call site."""
        if (span := self.current_span()) is not None:
            root = span.root or span
            return root.site.op.name, root.path.parent.site
        call_site = self.locator and self.locator.own_timeline().call_site
        if call_site is not None and call_site.number != NONE and call_site.recording is self.recording:
            return call_site.operation, call_site.number
        return "" if self.latest_outermost is None else self.latest_outermost.op.name, NONE

    def note(self, sentence: str) -> None:
        if sentence not in self._notes:
            if len(self._notes) < _MAX_NOTES:
                self._notes[sentence] = None
                self.has_news = True
            elif len(self._notes_left_out) < _MAX_NOTES_COUNTED:
                self._notes_left_out.add(hash(sentence))

    # What reports ask.

    @property
    def note_count(self) -> int:
        return (
            len(self._notes)
            + len(self.unattached)
            + len(self.compiled)
            + len(self.recording.trees)
            + self._evidence.changes
        )

    def notes(self) -> list[str]:
        notes, trees = [*list(self.unattached.values()), *list(self._notes)], dict(self.recording.trees)
        if more := len(self._notes_left_out):
            notes.append(
                f"{more:,}{' or more' if more == _MAX_NOTES_COUNTED else ''} further notes are left out, since only "
                f"the first {_MAX_NOTES} are kept. Mend those above to see the rest."
            )
        if trees.pop(UNRECORDED, None):
            notes.append(
                "INFER_BENCHMARK_ITERS measures only the first call, so later ones are left out. Unset it to see them."
            )
        if self.compiled:
            recorded = {op.name for tree in trees.values() for op in list(tree.latest)}
            if unseen := [name for name in list(self.compiled) if name not in recorded]:
                notes.append(
                    f"Compiled away by torch, so nothing was recorded for: {', '.join(unseen)}. "
                    "Time the compiled model from outside, as in benchmark.timeit(torch.compile(model))."
                )
        return notes

    def catch_up(self, ends_paused: bool = True) -> Unfinished:
        """Put into the rows all that a report should hold. `ends_paused` takes the paused generators to be over."""
        self._close_abandoned()
        self.drain()
        running = [root for root in self.running_outermost() if root.path.tree.phase != UNRECORDED]
        counted = [root for root in running if self._counts_already(root) and (ends_paused or not _may_excuse(root))]
        now = self.clock()
        if counted:
            self.turn_window(now)
        for root in counted:
            for span in (root, *_running_below(root)):
                self._cut(span, now)
            root.flush()
        self.drain()
        unfinished = Unfinished(running_counted=len(counted), running_left_out=len(running) - len(counted))
        for span in self._open_spans():
            is_over = ends_paused and not (span.is_running or (span.root or span).is_running)
            if (home := span.home or span.settled_at) is not None:  # or else another thread has just ended it
                unfinished.calls.append((home.number, span.elapsed if is_over else None, span.home is not None))
            if is_over and (found := span.open_iteration()) is not None:
                path, *figures = found
                key = int.from_bytes(os.urandom(KEY_BITS // 8), "big")
                unfinished.iterations.append((path.number, path.as_iteration(key, *figures)))
        return unfinished

    def describe_shard(self, unfinished: Unfinished) -> Shard:
        """The shard, without its trees."""
        shard = Shard(
            self.shard_id,
            wall_ns=max((self.rests_since or self.clock()) - self._began, 0),
            peak_concurrency=self.peak_concurrency,
            running_counted=unfinished.running_counted,
            running_left_out=unfinished.running_left_out,
            notes=self.notes(),
            targets=dict(self.targets),
            probes=self.probe_results,
            evidence=self._evidence.pieces(),
        )
        for probe in self.probes:
            probe.describe(shard)
        return shard

    def snapshot(self, ends_paused: bool = True) -> Shard:
        with self.lock:
            unfinished, recording = self.catch_up(ends_paused), self.recording
            shard = self.describe_shard(unfinished)
            memory = recording.pages.copy()
            samples = {path.number: path.sample.copy() for path in recording.outermost() if path.sample is not None}
            names, windows, keys = recording.names(), recording.windows, recording.row_keys()
        shard.windows = windows.with_open_window(memory, keys)
        shard.taken_ns = unpatched.time.time_ns()
        shard.in_flight = read_in_flight(names, memory)
        shard.trees = build_trees(names, memory, samples, unfinished)
        return shard

    def latest_calls(self) -> dict[Operation, list[int]]:
        self.catch_up()
        trees = self.recording.trees
        tree = next((trees[phase] for phase in (MEASURED, INTERRUPTED) if phase in trees and trees[phase].size), None)
        if tree is None:
            return {}
        latest = {op: array("q", bytes(durations)).tolist() for op, durations in list(tree.latest.items())}
        for span in self._open_spans():
            if span.is_stream and (home := span.home) is not None and home.tree is tree:
                latest.setdefault(home.op, []).append(span.elapsed)
        return {op: durations[-LATEST_CALLS:] for op, durations in latest.items() if durations}

    def reset(self) -> None:
        for probe in self.probes:
            probe.after_reset()
        self.discard()
        self.schedule.allow_repeats_again()

    def discard(self) -> None:
        """Start a new recording. Calls that are running go on in it, from now."""
        with self.lock:
            now, running = self.clock(), self.running_outermost()
            for span in (span for root in running for span in (*_running_below(root), root)):
                span.cut(now)
            earlier, orphans = self.recording, self._orphans()
            self._start_recording()
            for span in orphans:
                self._cut_spans[span] = None
                self.note(
                    f"The recording was reset while {span.path.op.name} ran on after its caller had ended, so it and "
                    "the calls inside it are left out. Start it outside any timed call."
                )
            for root in running:
                for span in (root, *_running_below(root)):
                    span.forget()
                phase = root.path.tree.phase
                self.move_to_phase(root, INTERRUPTED if phase in (MEASURED, TRACED) else phase)
            earlier.retire()
            self.peak_concurrency = len(running)
            self._began = self.clock()
            for probe in self.probes:
                probe.after_discard()

    def start_wall_time(self, began: int) -> None:
        """The run began before there was a recorder. `began` is later than that by the time that making one took."""
        self._began = began
        if self.locator is not None:
            self.locator.count_from(began)

    def start_afresh_in_child(self) -> None:
        """After a fork, the calls that are running or recorded are the parent's to report."""
        self.recording.retire()
        for root in (*self.running_outermost(), *self._orphans()):
            for span in (*reversed(list(_running_below(root))), root):
                span.drop()
        self.compiled.clear()
        self.unattached.clear()
        self._start_shard()
        for probe in self.probes:
            probe.after_fork()

    def publish_to(self, publisher: Publisher, with_heartbeat: bool) -> None:
        """Call this before anything is recorded. A heartbeat has the calls that run long written down meanwhile."""
        self.publisher = publisher
        self._beat_at = self.clock() + _HEARTBEAT_NS if with_heartbeat else NEVER
        self._start_recording()
        for probe in self.probes:
            probe.after_discard()
        self.heed_probes()

    def _start_shard(self) -> None:
        self.lock = unpatched.thread.RLock()
        self.shard_id = os.urandom(6).hex()
        self.seed(int.from_bytes(os.urandom(8), "big"))
        self.publisher = None
        self._beat_at, self._is_beat_due = NEVER, False
        self.probe_results = Probes()
        self.schedule = Schedule(self.config.warmup, self.config.iters)
        self.peak_concurrency = 0
        self._trusts_clock = self.has_real_clock
        self._warm: set[int] = set()
        self._streams: dict[ref[Any], Span] = {}
        self._abandoned: list[ref[Any]] = []
        self._start_recording()

    def _start_recording(self) -> None:
        pages = Pages() if self.publisher is None else self.publisher.new_pages()
        # Call sites are numbered afresh, and looked at afresh.
        self._evidence.keep_only(lambda piece: piece.site == NONE and not piece.is_a_sum)
        self._began = self.clock()
        self._cut_spans: dict[Span, None] = {}
        self._notes: dict[str, None] = {}
        self._notes_left_out: set[int] = set()
        self.recording = Recording(self, pages, self.shard_id, self._epoch_ns, self._warm)
        self.usual_top = None

    def _cut(self, span: Span, now: int) -> None:
        span.cut(now)
        spans = self._cut_spans
        spans[span] = None
        if len(spans) % 1024 == 0:
            self._cut_spans = {span: None for span in list(spans) if not span.has_ended}

    def _orphans(self) -> list[Span]:
        """Those that still run after their parents have ended."""
        return [span for span in list(self._cut_spans) if span.is_running and span.parent and span.parent.has_ended]

    def _open_spans(self) -> list[Span]:
        """Those whose calls have begun to count in this recording, and have not ended."""
        spans = dict.fromkeys([*list(self._cut_spans), *list(self._streams.values())])
        for span in list(spans):
            while (span := span.paused_inside) is not None:  # type: ignore[assignment]
                spans[span] = None
        return [span for span in spans if (path := span.settled_at) and path.tree.recording is self.recording]

    def _close_abandoned(self) -> None:
        while self._abandoned:
            with suppress(IndexError):  # another thread took the last
                span = self._streams.pop(self._abandoned.pop(), None)
                while span is not None and not span.is_running:
                    span.close()
                    span = span.paused_inside

    def _counts_already(self, root: Span) -> bool:
        """Whether a running call goes into a report. Half a call skews the averages, so most do not."""
        if root.site.may_be_renamed:
            return False
        return not root.path.word("calls") or root.is_partly_added or self.clock() - root.start >= _LONG_CALL_NS


def _may_excuse(root: Span) -> bool:
    """Only a request's end shows whether a call in it has failed, and an error that is in the rows stays there."""
    failed: list[Path] = []
    if root.site.is_request:
        root.excuse(failed.append)
    return bool(failed)


def _running_below(span: Span) -> Iterator[Span]:
    """Callers come before the calls inside them."""
    spans = span.running_children()
    for inner in spans:
        yield inner
        spans += inner.running_children()


def find_recorder(token: str) -> Recorder:
    """The recorder that was pickled, or its counterpart in this process."""
    recorder = recorders.get(token)
    if recorder is None:  # nothing here could report it
        recorder = Recorder(Config())
        recorder.paused = True
    return recorder
