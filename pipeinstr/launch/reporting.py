"""The global benchmark's reporter: it speaks for a whole launch, and reports when the launch ends."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pipeinstr.launch.identity import is_alive
from pipeinstr.launch.membership import join_launch
from pipeinstr.launch.output import Outlet, harmless
from pipeinstr.launch.store import Store
from pipeinstr.model.run import Run, merge_runs
from pipeinstr.record.forks import run_in_forked_child
from pipeinstr.record.recorder import Recorder
from pipeinstr.reporter import Reporter


class GlobalReporter(Reporter):
    def __init__(self, recorder: Recorder, call_cost_ns: Callable[[], int]) -> None:
        super().__init__(recorder, call_cost_ns)
        launch = join_launch(recorder.config.output_dir)
        self.settings = replace(self.settings, launch=launch.id, job=launch.job, started_ns=launch.started_ns)
        self.store = Store(recorder, launch, lambda: self.settings)
        self.outlet = Outlet(launch.output_dir, self.store.live_folders)
        self._was_reset = False
        run_in_forked_child(self._after_fork)
        atexit.register(self._at_exit)

    @property
    def prints(self) -> bool:
        return self.store.launch.prints

    def run(self) -> Run:
        return merge_runs([self._own_run(), *self.store.others()])

    def reset(self) -> None:
        super().reset()
        self._was_reset = True
        self.store.announce_reset()

    def _own_run(self) -> Run:
        own = super().run()
        self.store.describe(own.shards[0])
        return own

    def _after_fork(self) -> None:
        self.store = self.store.forked()
        self.outlet.forget()

    def _at_exit(self) -> None:
        util, process = sys.modules.get("multiprocessing.util"), sys.modules.get("multiprocessing.process")
        if util is not None and process is not None and not util.is_exiting() and process.active_children():
            # multiprocessing's own exit hook is still to come. It waits for the children, then runs this.
            util.Finalize(None, self._end, exitpriority=-1000)
        else:
            self._end()

    def _end(self) -> None:
        with harmless("report at exit"):
            store, launch = self.store, self.store.launch
            self.recorder.watcher.before_report(final=True)
            store.leave()
            if launch.is_rank and launch.first_is_untimed:
                self._mark_rank_ended()
            others_run = any(live.living() - {launch.me} for live in store.live_folders)
            if launch.is_first:
                self._hand_over()
                store.live_folders[-1].remove_earlier_launches(launch.job)
                config = self.recorder.config
                explain = bool(config.auto or config.targets) and not self._was_reset
                self.outlet.close_launch(self.run, keep_journals=others_run, explain=explain)
            elif self._is_last_rank() if launch.first_is_untimed else not (others_run or is_alive(launch.id)):
                self.outlet.close_launch(self.run)
        _keep_exit_by_interrupt()

    def _hand_over(self) -> None:
        """Leave this process's figures for the last of its children to report, if there is more to come."""
        for live in self.store.live_folders:
            with suppress(OSError):
                if live.living() - {self.store.launch.me}:
                    live.keep("first.json", self._own_run())

    def _mark_rank_ended(self) -> None:
        for live in self.store.live_folders:
            try:
                live.create()
            except OSError:
                continue
            live.mark(f"ended-rank-{self.store.launch.rank}")
            return

    def _is_last_rank(self) -> bool:
        """The last rank to end reports. If rank 0 waited instead, a job that had failed would hang."""
        ended = sum(len(live.marks("ended-rank-")) for live in self.store.live_folders)
        return self.store.launch.is_rank and ended >= self.store.launch.local_ranks


def _keep_exit_by_interrupt() -> None:
    """After Ctrl-C, Python ends by SIGINT. But it forgets to if any string is executed first, as imports do."""
    traceback = getattr(sys, "last_traceback", None)
    was_uncaught = traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")
    if was_uncaught and getattr(sys, "last_type", None) is KeyboardInterrupt:
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
