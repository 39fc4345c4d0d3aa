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
from pipeinstr.launch.store import Member
from pipeinstr.model.run import Run, merge_runs
from pipeinstr.record.forks import run_in_forked_child
from pipeinstr.record.recorder import Recorder
from pipeinstr.reporter import Reporter


class GlobalReporter(Reporter):
    def __init__(self, recorder: Recorder, call_cost_ns: Callable[[], int]) -> None:
        super().__init__(recorder, call_cost_ns)
        launch = join_launch(recorder.config.output_dir)
        self.settings = replace(self.settings, launch=launch.id, job=launch.job, started_ns=launch.started_ns)
        self.member = Member(recorder, launch, lambda: self.settings)
        self.outlet = Outlet(launch.output_dir, self.member.spools)
        self._was_reset = False
        run_in_forked_child(self._after_fork)
        atexit.register(self._at_exit)

    @property
    def speaks(self) -> bool:
        return self.member.launch.speaks

    def run(self) -> Run:
        return merge_runs([self._own_run(), *self.member.others()])

    def reset(self) -> None:
        super().reset()
        self._was_reset = True
        self.member.announce_reset()

    def _own_run(self) -> Run:
        own = super().run()
        self.member.describe(own.shards[0])
        return own

    def _after_fork(self) -> None:
        self.member = self.member.forked()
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
            member, launch = self.member, self.member.launch
            self.recorder.watcher.before_report(final=True)
            member.leave()
            if launch.is_rank and launch.headless:
                self._mark_rank_ended()
            others_run = any(spool.living() - {launch.me} for spool in member.spools)
            if launch.is_first:
                self._hand_over()
                member.spools[-1].remove_earlier_launches(launch.job)
                config = self.recorder.config
                explain = bool(config.auto or config.targets) and not self._was_reset
                self.outlet.close_launch(self.run, keep_journals=others_run, explain=explain)
            elif self._is_last_rank() if launch.headless else not (others_run or is_alive(launch.id)):
                self.outlet.close_launch(self.run)
        _keep_exit_by_interrupt()

    def _hand_over(self) -> None:
        """Leave this process's figures for the last of its children to report, if there is more to come."""
        for spool in self.member.spools:
            with suppress(OSError):
                if spool.living() - {self.member.launch.me}:
                    spool.keep("first.json", self._own_run())

    def _mark_rank_ended(self) -> None:
        for spool in self.member.spools:
            try:
                spool.create()
            except OSError:
                continue
            spool.mark(f"ended-rank-{self.member.launch.rank}")
            return

    def _is_last_rank(self) -> bool:
        """The last rank to end reports. If rank 0 waited instead, a job that had failed would hang."""
        ended = sum(len(spool.marks("ended-rank-")) for spool in self.member.spools)
        return self.member.launch.is_rank and ended >= self.member.launch.local_ranks


def _keep_exit_by_interrupt() -> None:
    """After Ctrl-C, Python ends by SIGINT. But it forgets to if any string is executed first, as imports do."""
    traceback = getattr(sys, "last_traceback", None)
    was_uncaught = traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")
    if was_uncaught and getattr(sys, "last_type", None) is KeyboardInterrupt:
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
