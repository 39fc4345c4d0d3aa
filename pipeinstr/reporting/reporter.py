"""Turns a live recorder into a Run, and that into rows, printed tables and files, on request and at exit."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.imports.finder import after_import
from pipeinstr.launch.endings import watch_servers
from pipeinstr.launch.identity import is_alive
from pipeinstr.launch.live_folder import LiveFolder
from pipeinstr.launch.membership import Membership
from pipeinstr.launch.metadata import describe_process
from pipeinstr.launch.store import Store
from pipeinstr.model.labels import get_inference_operations
from pipeinstr.model.run import Run, Shard, merge_runs
from pipeinstr.record.forks import run_in_forked_child
from pipeinstr.record.recorder import Recorder
from pipeinstr.reporting.apart import close_apart
from pipeinstr.reporting.closing import Closing
from pipeinstr.reporting.output import (
    CALL_TREE,
    STAGES,
    PrintedViews,
    print_and_save,
    print_blocks,
    warning_on_fault,
)
from pipeinstr.startup.process import process

if TYPE_CHECKING:
    from pipeinstr.analysis.overview import Overview


class Reporter:
    """Makes a Benchmark's reports. `costs_ns` measures what each form of timing adds.

    The global benchmark's reporter joins a launch: its reports hold the other processes' calls too, go to the output
    folder, and are made at exit. Any other has no `store`, and reports its own recorder when asked.
    """

    def __init__(self, recorder: Recorder, costs_ns: Callable[[], dict[str, int]], *, is_global: bool = False) -> None:
        self.recorder = recorder
        self._costs_ns = costs_ns
        self._was_reset = False
        self._reports_at_exit = True
        config = recorder.config
        self.settings = Run(  # all of a run but its figures
            launch=recorder.token,
            started_ns=time.time_ns(),
            stage_view=config.stage_view or not config.call_tree_view,
            call_tree_view=config.call_tree_view,
            auto=config.auto,
            prints_in_full=config.report == "full",
            repeats=bool(config.iters),
        )
        self.store: Store | None = None
        if is_global and (launch := process.launch) is not None:
            self.settings = replace(self.settings, launch=launch.id, job=launch.job, started_ns=launch.started_ns)
            self.store = Store(recorder, launch, lambda: self.settings)
            run_in_forked_child(self._after_fork)
            process.leave = self._at_exit
            watch_servers(self._before_signal, lambda: bool(self.store and self.store.launch.is_first))
        self._printed = PrintedViews(self.store.live_folders if self.store else ())

    @property
    def output_dir(self) -> str | None:
        return self.store.launch.output_dir if self.store else None

    def watch_workers(self) -> None:
        """Call this once the recorder has its probes."""
        if self.store is not None and self.recorder.locator is not None:
            after_import("multiprocessing.util", self._watch_workers)

    def run(self, totals_only: bool = False) -> Run:
        """Everything so far, from every process of the launch.

        Metrics need only the totals, which are read sooner. They count for good, so they wait for a generator's end.
        """
        if self.store is None:
            return self._own_run(ends_paused=not totals_only)
        return merge_runs([self._own_run(ends_paused=not totals_only), *self.store.others(totals_only)])

    def set_warming_up(self, warming_up: bool) -> None:
        self.recorder.warming_up = warming_up
        self.settings = replace(self.settings, warming_up=warming_up)

    def reset(self) -> None:
        self.recorder.reset()
        self._printed.clear()
        self._was_reset = True
        if self.store:
            self.store.announce_reset()

    def logs(self) -> dict[str, list[float]]:
        logs: dict[str, list[float]] = {}
        for op, durations in self.recorder.latest_calls().items():
            logs.setdefault(f"{op.name}@{op.location}", []).extend(duration / 1e6 for duration in durations)
        return logs

    def gather(self, batch_size: int | None) -> tuple[list[Any], list[Any], list[tuple[str, str]]]:
        from pipeinstr.analysis.entries.pipelines import operation_rows

        pipelines = self._overview(batch_size).pipelines
        if not pipelines:
            return [], [], []
        main = pipelines[0]
        return main.detail_rows(), main.summary_rows(), operation_rows(main.steps)

    def gather_call_tree(self) -> tuple[list[Any], list[Any], list[tuple[str, str]]]:
        from pipeinstr.analysis import call_tree
        from pipeinstr.analysis.entries.pipelines import operation_rows

        trees = self._overview().call_trees
        if not trees:
            return [], [], []
        main = trees[0]
        return call_tree.detail_rows(main), call_tree.summary_rows(main), operation_rows([main])

    def save_call_tree(self, folder: str | os.PathLike[str]) -> None:
        from pipeinstr.render.csv_text import call_tree_csvs
        from pipeinstr.render.files import write_files

        write_files(folder, call_tree_csvs(self._overview()))

    def collect(self, batch_size: int | None) -> None:
        self.settings = replace(self.settings, batch_size=batch_size or self.settings.batch_size)
        with warning_on_fault("make the report"):
            if self._prints():
                with_tree = self.settings.call_tree_view and not self.settings.warming_up
                views = [STAGES, CALL_TREE] if with_tree else [STAGES]
                run = self.run()
                print_and_save(run, run.fingerprint(), views, self.output_dir, self._printed, is_collected=True)
            elif self.store:
                self.store.flush()  # passes the batch size on

    def print_call_tree(self, *parts: str) -> None:
        with warning_on_fault("print the call tree"):
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            if self._prints():
                overview = self._overview()
                print_blocks(report_blocks(overview, False, parts or TREE_PARTS))
                if parts != ("operations",):
                    self._printed.add([CALL_TREE], overview.run.fingerprint())

    def print_profile(self) -> None:
        with warning_on_fault("print the profile"):
            from pipeinstr.render.views import profile_blocks

            if self._prints():
                print_blocks(profile_blocks(self._overview()))

    def report_for_workers(self) -> None:
        """Close the launch without this process, whose own run began too late to mean anything."""
        self._reports_at_exit = False  # Python 3.14 runs an exit hook even if an earlier one unregisters it
        store = self.store
        if store and store.launch.is_first:
            with warning_on_fault("report at exit"):
                store.leave()
                if any(live.path.exists() for live in store.live_folders):
                    closing = self._closing()
                    closing.keep_journals = any(live.living() - {store.launch.me} for live in store.live_folders)
                    close_apart(closing)
            _keep_exit_by_interrupt()

    def _overview(self, batch_size: int | None = None) -> Overview:
        from pipeinstr.analysis.overview import Overview

        run = self.run()
        return Overview(replace(run, batch_size=batch_size or run.batch_size))

    def _own_run(self, ends_paused: bool = True) -> Run:
        """What this process has recorded."""
        for probe in self.recorder.probes:
            probe.before_report(final=False)
        shard = self.recorder.snapshot(ends_paused)
        if self.recorder.locator is not None:
            self._add_whole_run(shard)
        shard = self.store.describe(shard) if self.store else replace(shard, process=describe_process())
        shard.set_costs(self._form_costs_ns())
        return replace(self.settings, inference_operations=get_inference_operations(), shards=[shard])

    def _form_costs_ns(self) -> dict[str, int]:
        has_calls = any(tree.size for tree in list(self.recorder.recording.trees.values()))
        return self._costs_ns() if has_calls and self.recorder.has_real_clock else {}

    def _add_whole_run(self, shard: Shard) -> None:
        recording, locator = self.recorder.recording, self.recorder.locator
        with self.recorder.lock:
            locator.add_file_facts()
            open_times = locator.open_times()
            sums = locator.sums()
            memory = recording.pages.copy()
            facts = recording.facts[:]
            paths = recording.names()
        # Only now, so that the open gaps do not hold the time of these imports.
        from pipeinstr.source.sums import read_sums
        from pipeinstr.source.whole_run import Captured, add_whole_run

        add_whole_run(shard, Captured(facts, paths, memory, read_sums(sums), open_times))

    def _watch_workers(self, util: Any) -> None:
        """`util` is that of multiprocessing, whose workers may end without running atexit."""
        util.register_after_fork(self, Reporter._begin_as_worker)
        if "--multiprocessing-fork" in sys.orig_argv:  # it was spawned
            self._begin_as_worker()

    def _begin_as_worker(self) -> None:
        if self.store is not None and not self.store.launch.is_first:
            self.store.keep_samples()
            sys.modules["multiprocessing.util"].Finalize(None, self.store.flush, (True,), exitpriority=0)

    def _prints(self) -> bool:
        return self.store is None or self.store.launch.prints

    def _after_fork(self) -> None:
        assert self.store
        self.store = self.store.forked()
        self._printed.clear()

    def _at_exit(self) -> None:
        try:
            if self._reports_at_exit:
                self._report_at_exit()
        finally:
            self.recorder.let_go_of_program()

    def _report_at_exit(self) -> None:
        util = sys.modules.get("multiprocessing.util")
        children = sys.modules.get("multiprocessing.process")
        if util is not None and children is not None and not util.is_exiting() and children.active_children():
            # multiprocessing's own exit hook is still to come. It waits for the children, then runs this.
            util.Finalize(None, process.at_the_end, (self._leave_launch,), exitpriority=-1000)
        else:
            self._leave_launch()

    def _before_signal(self, is_fatal: bool) -> None:
        """A server has been told to stop by a signal, and will run no exit hook."""
        assert self.store
        if is_fatal:
            self._leave_launch()
            return
        with warning_on_fault("make the report"):  # it goes on until it is killed outright
            for probe in self.recorder.probes:
                probe.before_report(final=False)
            self._close_with_own_run(self._closing(keep_journals=True))

    def _leave_launch(self) -> None:
        """The first process reports as it ends. So does the last, if it outlives the first or that one is untimed."""
        assert self.store
        launch, live_folders, config = self.store.launch, self.store.live_folders, self.recorder.config
        with warning_on_fault("report at exit"):
            for probe in reversed(self.recorder.probes):
                probe.before_report(final=True)
            self.store.leave()
            in_use = [live for live in live_folders if live.living() - {launch.me}]
            if launch.is_first:
                live_folders[-1].remove_earlier_launches(launch.job)
                # A user who asked for hooks is told why they recorded nothing.
                explain = bool(config.auto or config.targets) and not self._was_reset
                closing = self._closing(keep_journals=bool(in_use), even_if_empty=explain)
                closing.keep_own_run_in = [str(live.path) for live in in_use]
                if explain or self._has_anything_to_report():
                    self._close_with_own_run(closing, has_ended=True)
            elif launch.first_is_untimed:
                if _end_rank(launch, live_folders):
                    self._close_with_own_run(self._closing())
            elif not in_use and not is_alive(launch.id):
                self._close_with_own_run(self._closing(only_if_timed=True))
        _keep_exit_by_interrupt()

    def _has_anything_to_report(self) -> bool:
        assert self.store
        recorder = self.recorder
        is_recorded = recorder.recording.paths or recorder.notes() or recorder.locator is not None
        return bool(is_recorded) or any(live.path.exists() for live in self.store.live_folders)

    def _closing(self, **choices: Any) -> Closing:
        assert self.store
        launch = self.store.launch
        closing = Closing(launch.id, launch.output_dir, launch.temporary_dir, **choices)
        closing.own_shard = self.recorder.shard_id
        closing.printed = dict(self._printed.here)
        return closing

    def _close_with_own_run(self, closing: Closing, has_ended: bool = False) -> None:
        assert self.store
        closing.own_files = self.store.hand_over(self._form_costs_ns())
        # After the figures are taken, so that they hold none of the trials' time.
        if has_ended and self.recorder.keeper is not None:
            with warning_on_fault("try the remedies"), self.recorder.keeper.for_trials() as kept:
                from pipeinstr.tune.session import run_trials

                trials = run_trials(self.recorder, kept, closing.own_files)
                closing.trials = [asdict(trial) for trial in trials]
        close_apart(closing)


def _end_rank(launch: Membership, live_folders: list[LiveFolder]) -> bool:
    """Mark this rank as ended, if it is one, and say whether it is the host's last.

    The last rank to end reports. If rank 0 waited instead, a job that had failed would hang.
    """
    if not launch.is_rank:
        return False
    for live in live_folders:
        with ignoring(OSError):
            live.create()
            live.mark(f"ended-rank-{launch.rank}")
            break
    return sum(len(live.marks("ended-rank-")) for live in live_folders) >= launch.local_ranks


def _keep_exit_by_interrupt() -> None:
    """After Ctrl-C, Python ends by SIGINT. But it forgets to if any string is executed first, as imports do."""
    traceback = getattr(sys, "last_traceback", None)
    was_uncaught = traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")
    if was_uncaught and getattr(sys, "last_type", None) is KeyboardInterrupt:
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
