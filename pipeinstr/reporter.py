"""Turns a live recorder into runs, rows and printed reports."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pipeinstr.launch.metadata import describe_process
from pipeinstr.launch.output import CALL_TREE, STAGES, Outlet, harmless, show
from pipeinstr.model.labels import get_inference_operations
from pipeinstr.model.run import Run
from pipeinstr.record.hot import is_real_clock
from pipeinstr.record.recorder import Recorder

if TYPE_CHECKING:
    from pipeinstr.analysis.overview import Overview


class Reporter:
    def __init__(self, recorder: Recorder, call_cost_ns: Callable[[], int]) -> None:
        self._call_cost_ns = call_cost_ns
        self.recorder = recorder
        self.outlet = Outlet()
        config = recorder.config
        self.settings = Run(
            launch=recorder.token,
            started_ns=time.time_ns(),
            stage_view=config.stage_view or not config.call_tree_view,
            call_tree_view=config.call_tree_view,
            auto=config.auto,
        )

    @property
    def prints(self) -> bool:
        return True

    def run(self) -> Run:
        self.recorder.watcher.before_report(final=False)
        shard = replace(self.recorder.snapshot(), process=describe_process())
        if shard.trees and is_real_clock(self.recorder.clock):
            shard.call_cost_ns = self._call_cost_ns()
        return replace(self.settings, inference_operations=get_inference_operations(), shards=[shard])

    def set_warming_up(self, warming_up: bool) -> None:
        self.recorder.warming_up = warming_up
        self.settings = replace(self.settings, warming_up=warming_up)

    def reset(self) -> None:
        self.recorder.reset()
        self.outlet.forget()

    def logs(self) -> dict[str, list[float]]:
        logs: dict[str, list[float]] = {}
        for op, durations in self.recorder.latest_calls().items():
            logs.setdefault(f"{op.name}@{op.location}", []).extend(duration / 1e6 for duration in durations)
        return logs

    def gather(self, batch_size: int | None) -> tuple[list[Any], list[Any], list[tuple[str, str]]]:
        from pipeinstr.analysis.pipelines import operation_rows

        for main in self._overview(batch_size).pipelines[:1]:
            return main.detail_rows(), main.summary_rows(), operation_rows(main.steps)
        return [], [], []

    def gather_call_tree(self) -> tuple[list[Any], list[Any], list[tuple[str, str]]]:
        from pipeinstr.analysis import call_tree
        from pipeinstr.analysis.pipelines import operation_rows

        for main in self._overview().call_trees[:1]:
            return call_tree.detail_rows(main), call_tree.summary_rows(main), operation_rows([main])
        return [], [], []

    def save_call_tree(self, folder: str | os.PathLike[str]) -> None:
        from pipeinstr.render.csv_text import call_tree_csvs
        from pipeinstr.render.files import write_files

        write_files(folder, call_tree_csvs(self._overview()))

    def collect(self, batch_size: int | None) -> None:
        self.settings = replace(self.settings, batch_size=batch_size or self.settings.batch_size)
        with harmless("make the report"):
            if self.prints:
                with_tree = self.settings.call_tree_view and not self.settings.warming_up
                self.outlet.put_out(self.run(), [STAGES, CALL_TREE] if with_tree else [STAGES])
            else:
                self.recorder.fold()  # passes the batch size on

    def print_call_tree(self, *parts: str) -> None:
        with harmless("print the call tree"):
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            if self.prints:
                overview = self._overview()
                show(report_blocks(overview, False, parts or TREE_PARTS))
                if parts != ("operations",):
                    self.outlet.mark_shown(CALL_TREE, overview.run)

    def print_profile(self) -> None:
        with harmless("print the profile"):
            from pipeinstr.render.views import profile_blocks

            if self.prints:
                show(profile_blocks(self._overview()))

    def _overview(self, batch_size: int | None = None) -> Overview:
        from pipeinstr.analysis.overview import Overview

        run = self.run()
        return Overview(replace(run, batch_size=batch_size or run.batch_size))
