"""Turns a live recorder into reports, and remembers which have been shown."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pipeinstr import stderr
from pipeinstr.labels import get_inference_operations
from pipeinstr.model.run import Run
from pipeinstr.record.recorder import Recorder

if TYPE_CHECKING:
    from pipeinstr.analysis.overview import Overview
    from pipeinstr.render.table import Block


class Reporter:
    """Imports the reporting code only when it is needed, to keep a timed program's start quick."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.batch_size: int | None = None
        self.warming_up = False
        config = recorder.config
        self._stage_view = config.stage_view or not config.call_tree_view
        self._started_ns = time.time_ns()
        self._pid = os.getpid()
        # The recorder's revision when each was last put out.
        self._stages_shown = self._tree_shown = self._files_written = 0

    def run(self, batch_size: int | None = None) -> Run:
        return Run(
            [self.recorder.snapshot()],
            get_inference_operations(),
            self._started_ns,
            batch_size or self.batch_size,
            self._stage_view,
            self.recorder.config.call_tree_view,
            self.warming_up,
        )

    def overview(self, batch_size: int | None = None) -> Overview:
        from pipeinstr.analysis.overview import Overview

        return Overview(self.run(batch_size))

    def logs(self) -> dict[str, list[float]]:
        logs: dict[str, list[float]] = {}
        for op, durations in self.recorder.latest_calls().items():
            logs.setdefault(f"{op.name}@{op.location}", []).extend(duration / 1e6 for duration in durations)
        return logs

    def gather(self, batch_size: int | None) -> tuple[list[Any], list[Any], list[tuple[str, str]]]:
        from pipeinstr.analysis.pipelines import operation_rows

        for main in self.overview(batch_size).pipelines[:1]:
            return main.detail_rows(), main.summary_rows(), operation_rows(main.steps)
        return [], [], []

    def gather_call_tree(self) -> tuple[list[Any], list[Any], list[tuple[str, str]]]:
        from pipeinstr.analysis import call_tree
        from pipeinstr.analysis.pipelines import operation_rows

        for main in self.overview().call_trees[:1]:
            return call_tree.detail_rows(main), call_tree.summary_rows(main), operation_rows([main])
        return [], [], []

    def save_call_tree(self, folder: str | os.PathLike[str]) -> None:
        from pipeinstr.render.csv_text import call_tree_csvs
        from pipeinstr.render.files import write_files

        write_files(folder, call_tree_csvs(self.overview()))

    def collect(self, batch_size: int | None) -> None:
        self.batch_size = batch_size or self.batch_size
        self._put_out(stages=True, tree=self.recorder.config.call_tree_view and not self.warming_up)

    def print_call_tree(self, *parts: str) -> None:
        with _harmless("print the call tree"):
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            revision = self.recorder.revision()
            _show(report_blocks(self.overview(), False, parts or TREE_PARTS))
            if parts != ("operations",):
                self._tree_shown = revision

    def print_profile(self) -> None:
        with _harmless("print the profile"):
            from pipeinstr.render.views import profile_blocks

            _show(profile_blocks(self.overview()))

    def reset(self) -> None:
        self.recorder.reset()
        self._stages_shown = self._tree_shown = self._files_written = 0

    def report_at_exit(self) -> None:
        if os.getpid() != self._pid:  # a forked child inherits the exit hook
            return
        with _harmless("report at exit"):
            revision = self.recorder.revision()
            stages = self._stage_view and revision > self._stages_shown
            tree = self.recorder.config.call_tree_view and revision > self._tree_shown
            if stages or tree or revision > self._files_written:
                self._put_out(stages, tree)
                if self.warming_up and stages:
                    stderr.warn("the program ended during warm-up: call benchmark.stop_warmup() to start measuring")

    def _put_out(self, stages: bool, tree: bool) -> None:
        with _harmless("make the report"):
            from pipeinstr.render.files import write_report
            from pipeinstr.render.views import TREE_PARTS, report_blocks

            revision = self.recorder.revision()
            overview = self.overview()
            if stages or tree:
                _show(report_blocks(overview, stages, TREE_PARTS if tree else ()))
            if stages:
                self._stages_shown = revision
            if tree:
                self._tree_shown = revision
            self._files_written = revision
            folder = self.recorder.config.output_dir
            if folder and not self.warming_up and (overview.roots or overview.warmup_pipelines):
                with _harmless(f"write the files in {folder}"):
                    write_report(folder, overview)


def _show(blocks: list[Block]) -> None:
    from pipeinstr.render.console import to_text

    stderr.write(f"\n{to_text(blocks)}\n")


@contextmanager
def _harmless(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        stderr.warn_of_fault(action, error)
