"""The global benchmark's reporter: it speaks for a whole launch, and reports when the launch ends."""

from __future__ import annotations

import atexit
import sys
from dataclasses import replace

from pipeinstr.model.run import Run, merge_runs
from pipeinstr.outlet import Outlet, harmless
from pipeinstr.processes.identity import is_alive
from pipeinstr.processes.launch import join_launch
from pipeinstr.processes.member import Member
from pipeinstr.record.forks import run_in_forked_child
from pipeinstr.record.recorder import Recorder
from pipeinstr.reporter import Reporter


class GlobalReporter(Reporter):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        launch = join_launch(recorder.config.output_dir)
        self.settings = replace(self.settings, launch=launch.id, job=launch.job, started_ns=launch.started_ns)
        self.member = Member(recorder, launch, lambda: self.settings)
        self.outlet = Outlet(launch.output_dir, self.member.spools)
        run_in_forked_child(self._after_fork)
        atexit.register(self._at_exit)

    @property
    def speaks(self) -> bool:
        return self.member.launch.speaks

    def run(self) -> Run:
        own = super().run()
        self.member.describe(own.shards[0])
        return merge_runs([own, *self.member.others()])

    def reset(self) -> None:
        super().reset()
        self.member.announce_reset()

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
            member.leave()
            if launch.is_rank and launch.headless:
                self._mark_rank_ended()
            others_run = any(spool.living() - {launch.me} for spool in member.spools)
            if launch.is_first:
                self.outlet.close_launch(self.run, keep_journals=others_run)
            elif launch.is_rank and self._all_ranks_ended():
                self.outlet.close_launch(self.run)
            elif not launch.headless and not others_run and not is_alive(launch.id):  # it outlived the first process
                self.outlet.close_launch(self.run, quietly=self.outlet.has_shown_anything())

    def _mark_rank_ended(self) -> None:
        for spool in self.member.spools:
            try:
                spool.create()
            except OSError:
                continue
            spool.mark(f"ended-rank-{self.member.launch.rank}")
            return

    def _all_ranks_ended(self) -> bool:
        """The last rank to end reports. If rank 0 waited instead, a job that had failed would hang."""
        ended = sum(len(spool.marks("ended-rank-")) for spool in self.member.spools)
        return self.member.launch.headless and ended >= self.member.launch.local_ranks
