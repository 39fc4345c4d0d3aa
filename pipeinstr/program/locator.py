"""Captures where each outermost call is made from, the gaps between them, and samples of both. It reads no source.

The core walks the stack of each outermost call, and looks it up among its `callers`. That gives the call's site. The
timeline of its thread or task then gives the row for the gap that the call ends, and tells the sampler which bucket
that gap's samples go to. Python is asked only for a stack, a site or a gap that is new, and this writes each down as a
fact. source/whole_run.py makes a WholeRun of the facts, the rows and the samples.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.common.unpatched import time
from pipeinstr.imports import source_files
from pipeinstr.model.facts import REQUEST_AWAITS, CallerFact, FileFact, HoldFact, ProcessFact, SiteFact
from pipeinstr.model.frames import Frames, Shortened, handed_from
from pipeinstr.model.roles import form_as_text
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import NONE
from pipeinstr.program.gap_rows import SiteRow, new_bucket
from pipeinstr.program.jobs import job_class
from pipeinstr.program.origins import frames_in_caller, origins_here
from pipeinstr.program.timelines import KINDS, Timeline, Timelines
from pipeinstr.record.core import Span
from pipeinstr.record.marks import find_survivor, live_frames
from pipeinstr.record.paths import Operation, Path
from pipeinstr.record.recorder import Probe, Recorder
from pipeinstr.sampling.frames import frame_of
from pipeinstr.sampling.start import Sampling

if TYPE_CHECKING:
    from pipeinstr.sampling.start import Sampler

_MAX_SITES, _MAX_CALLERS = 100, 2000


class Caller(NamedTuple):
    """One stack of live frames, with one operation called from it. The compiled core reads the first four by place."""

    our_frames: int  # how many of the innermost are ours
    depths: tuple[int, ...]  # for each frame, innermost first, its depth in the stack that is kept
    is_in_task: bool
    sites: list[SiteRow | None]  # by the kind of timeline
    stack: Shortened
    handed_from: int | None
    kept_alive: tuple[object, ...]  # the objects whose addresses are in its key


class Locator(Probe):
    sampler: Sampler | None
    _stopped_at: int | None

    def __init__(self, recorder: Recorder, sampling: Sampling | None) -> None:
        """`sampling` is the process's own, if that began before there was a recorder."""
        self._recorder = recorder
        self._origins = origins_here(recorder.config.own_code)
        source_files.watch()
        sampling = sampling or self._new_sampling()
        self._began_unix_ns = sampling.began_unix_ns
        self.use(sampling)

    def use(self, sampling: Sampling) -> None:
        recorder = self._recorder
        self._sampling, self.sampler, self._stopped_at = sampling, sampling.sampler, None
        sampling.on_note = recorder.note
        self._began, self._own_ns_before = recorder.clock(), 0
        self._start_facts()
        self._timelines = Timelines(recorder.recording, recorder.clock, self.sampler, sampling.main_id, self._began)
        recorder.this_thread = self._timelines.this_thread

    def count_from(self, began: int) -> None:
        """Call this before any timed call. All of our own time so far is left out of `began` already."""
        main = self._timelines.main
        self._began, self._own_ns_before, main.last_end = began, main.own_ns, began - main.own_ns

    # What the core asks. None means that it failed, and the call then has no site.

    def new_caller(self, key: object, frames: list[FrameType], span: Span) -> Caller | None:
        """`frames` are innermost first."""
        try:
            return self._add_caller(key, frames, span.site.key, span.is_stream)
        except Exception as error:
            warn_of_fault("find where a call was made from", error)
            return None

    def timeline_here(self) -> Timeline | None:
        try:
            return self._timelines.here()
        except Exception as error:
            warn_of_fault("follow a task", error)
            return None

    def thread_timeline(self) -> Timeline:
        return self._timelines.of_this_thread()

    def site_for(self, caller: Caller, timeline: Timeline, span: Span) -> SiteRow:
        key = caller.stack.frames, caller.handed_from, span.site.op, timeline.where
        with self._recorder.lock:
            site = self._sites.get(key)
            if site is None and len(self._sites) < _MAX_SITES:
                form = form_as_text(span.site.role, span.site.form)
                site = self._sites[key] = self._new_site(caller, timeline.where, span.site.op.name, form)
            elif site is None:
                site = self._timelines.nowhere[timeline.kind]
                self._recorder.note(
                    f"Timed calls were made from over {_MAX_SITES} places, and those from the rest are in no loop. "
                    "Put @benchmark.timeit on the function that makes them."
                )
            caller.sites[timeline.kind] = site
        return site

    # What the recorder, the adapters and the journal ask.

    def own_timeline(self) -> Timeline:
        """The one whose gap our own time falls in, outside any call."""
        return self._timelines.known_here()

    def follow_task(self, task: Any) -> None:
        """A task has just been made, so its first gap can be measured too."""
        coroutine = task.get_coro() if hasattr(task, "get_coro") else None  # a task factory may give any future
        code, recorder = getattr(coroutine, "cr_code", None), self._recorder
        if code is None or recorder.paused:
            return
        is_yours, job = self._origins.is_yours(code.co_filename), None
        # A task that one of the user's starts, itself or through a library, is a job like a pool's.
        if self._timelines.of_running_task() is not None and recorder.current.get() is None:
            job = recorder.as_own_time(self._site_of_job)
        if is_yours or job is not None:
            self._timelines.follow(task, recorder.clock(), job)

    def hand_over(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A job is being given to a pool of threads, outside any timed call. Returns what to give it instead."""
        site = None if self._recorder.paused else self._site_of_job()
        return function if site is None else job_class(site)(function)

    def count_hold(self, route: Path, start: int, end: int, is_long: bool) -> None:
        """A request has kept its event loop to itself, a moment ago and on this thread."""
        if self.sampler is not None and route.is_measured:
            if (route.id, is_long) not in self._holds:
                self._holds[route.id, is_long] = bucket = new_bucket()
                self._recorder.recording.add_fact(HoldFact(bucket, route.id, is_long))
            self.sampler.add_recent(start, end, self._holds[route.id, is_long])

    def count_await(self, coroutine: Any, waited_ns: int) -> None:
        """A request's coroutine is at an await, which stands for so much of its calls' own time."""
        if self.sampler is not None:
            self.sampler.add_await(coroutine, waited_ns, REQUEST_AWAITS)

    def add_file_facts(self) -> None:
        """For what has been imported since this was last called."""
        changes = source_files.changes[self._files_seen :]
        self._files_seen += len(changes)
        for file, digest in changes:
            self._recorder.recording.add_fact(FileFact(file, digest))

    def sums(self) -> bytes:
        return b"" if self.sampler is None else self.sampler.sums()

    def open_times(self) -> list[tuple[int, int]]:
        return [] if self._recorder.paused else self._timelines.open_times(self._stopped_at or self._recorder.clock())

    # As a probe.

    def after_new_path(self, path: Path) -> None:
        if self.sampler is None or path.parent is None:
            return
        if not path.parent.depth:
            self.sampler.hurry()
        elif not path.parent.is_staged:
            frames = frames_in_caller(self._origins)
            fact = CallerFact(path.id, path.parent.op.location, self.sampler.stacks_seen(), frames)
            self._recorder.recording.add_fact(fact)

    def describe(self, shard: Shard) -> None:
        shard.wall_ns = max(shard.wall_ns - (self._timelines.main.own_ns - self._own_ns_before), 0)

    def before_report(self, final: bool) -> None:
        if final and self.sampler is not None:
            self.sampler.stop()
            self._stopped_at = self._stopped_at or self._recorder.clock()

    def after_pause(self) -> None:
        """Recording has been paused or resumed. What came in between belongs to no gap."""
        is_paused, now = self._recorder.paused, self._recorder.clock()
        if self.sampler is not None:
            self.sampler.set_paused(is_paused)
        if is_paused:
            self._timelines.pause(now)
        else:
            self._timelines.resume(now)

    def after_rest(self) -> None:
        if self._recorder.rests_since is not None:
            self.before_report(final=True)
        else:
            self._began_unix_ns = time.time_ns()
            self.after_fork()

    def after_discard(self) -> None:
        if self._recording is self._recorder.recording:  # it has only just begun
            return
        if self.sampler is not None:
            self.sampler.clear()
        self._began, self._own_ns_before = self._recorder.clock(), self._timelines.main.own_ns
        self._start_facts()
        self._timelines.start_recording(self._recorder.recording, self._began)

    def after_fork(self) -> None:
        self.use(self._new_sampling())

    def _new_sampling(self) -> Sampling:
        recorder = self._recorder
        return Sampling(recorder.config.samples and recorder.has_real_clock and recorder.rests_since is None)

    def _start_facts(self) -> None:
        self._recording = self._recorder.recording
        for sentence in self._sampling.notes[:]:
            self._recorder.note(sentence)
        self._recorder.callers.clear()
        self._sites: dict[tuple[Frames, int | None, Operation, str], SiteRow] = {}
        self._hand_overs: dict[tuple[Frames, int | None, str], SiteRow] = {}
        self._holds: dict[tuple[int, bool], int] = {}
        self._files_seen = 0
        if self.sampler is not None:
            self.sampler.set_epoch(self._recording.epoch_ns)
        method = "" if self.sampler is None else self.sampler.method
        origins = self._origins
        arguments = origins.own_folder, origins.library_folders, origins.runs_a_command, origins.timing_lines
        self._recorder.recording.add_fact(ProcessFact(method, self._began_unix_ns, (*arguments, origins.own_packages)))

    def _add_caller(self, key: object, frames: list[FrameType], site_key: object, is_stream: bool) -> Caller:
        origins = self._origins
        is_ours = [origins.is_ours(frame.f_code.co_filename) for frame in frames]
        our_frames = is_ours.index(False) if False in is_ours else len(frames)
        above = our_frames
        if is_stream:  # its feeders are resumed from inside it
            wrappers = (at for at in range(our_frames, len(frames)) if is_ours[at])
            above = max((at + 1 for at in wrappers if origins.is_timing(frame_of(frames[at]))), default=above)
        theirs = [at for at in reversed(range(above, len(frames))) if not is_ours[at]]
        stack = origins.shorten([frame_of(frames[at]) for at in theirs])
        depth_at, depth, depths = dict(zip(theirs, stack.depths, strict=True)), NONE, []
        for at in reversed(range(len(frames))):
            depth = depth_at.get(at, depth)
            depths.append(depth)
        depths.reverse()
        job = handed_from(frame.f_code.co_name for frame in frames)
        if job is None:
            job = self._job_here()
        kept_alive = site_key, *(frame.f_code for frame in frames)
        caller = Caller(our_frames, tuple(depths), stack.is_in_task, [None] * len(KINDS), stack, job, kept_alive)
        callers = self._recorder.callers
        if len(callers) >= _MAX_CALLERS:
            callers.clear()
        callers[key] = caller
        return caller

    def _site_of_job(self) -> int | None:
        """Note that a job is handed over here. One that a library's job starts belongs to the same site as that."""
        recorder = self._recorder
        if self.sampler is None or recorder.config.warmup:  # which is counted in timed calls
            return None
        frames = live_frames()
        key = self._job_here(), *[(id(frame.f_code), frame.f_lasti) for frame in frames]
        caller = recorder.callers.get(key) or self._add_caller(key, frames, None, False)
        if not any(self._origins.is_yours(frame.file) for frame in caller.stack.frames):
            return caller.handed_from
        timeline = self._timelines.here() if caller.is_in_task else self._timelines.of_this_thread()
        site = caller.sites[timeline.kind] or self._hand_over_site(caller, timeline)
        if site is None or timeline.call is not None:
            return None
        timeline.pass_through(site, find_survivor(frames, caller), recorder.clock())
        return site.number

    def _job_here(self) -> int | None:
        task = self._timelines.of_running_task()
        return None if task is None else task.handed_from

    def _hand_over_site(self, caller: Caller, timeline: Timeline) -> SiteRow | None:
        key = caller.stack.frames, caller.handed_from, timeline.where
        with self._recorder.lock:
            if key not in self._hand_overs and len(self._hand_overs) < _MAX_SITES:
                self._hand_overs[key] = self._new_site(caller, timeline.where)
            site = caller.sites[timeline.kind] = self._hand_overs.get(key)
        return site

    def _new_site(self, caller: Caller, where: str, operation: str = "", form: str = "") -> SiteRow:
        recording, stack = self._recorder.recording, caller.stack
        number = len(self._sites) + len(self._hand_overs)
        site = SiteRow(recording, where, number, operation, self._loop_for_warm_up(stack.frames))
        first_ns = max(self._recorder.clock() - self._began, 0)
        rank = 0 if self.sampler is None else self.sampler.stacks_seen()
        origin = where, stack.is_job, first_ns, caller.handed_from, rank, stack.frames
        recording.add_fact(SiteFact(site.page_number, site.id, number, operation, form, *origin))
        return site

    def _loop_for_warm_up(self, frames: Frames) -> object:
        """Each loop has warm-up calls of its own, which cannot wait. So only with warm-up is the source read now."""
        if not self._recorder.config.warmup:
            return None
        try:
            from pipeinstr.source.places import outermost_loop

            return outermost_loop(frames, self._origins, self._began_unix_ns)
        except Exception as error:
            warn_of_fault("find the loop that a call is in", error)
            return None
