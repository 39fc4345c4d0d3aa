"""Launches a program with each combination of some settings, and keeps the sweep's files up to date."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pipeinstr.analysis.compare.settings import Setting, Sweep
from pipeinstr.analysis.overview import Overview
from pipeinstr.common import own_files
from pipeinstr.experiment.launching import LaunchOptions, launch_folder, numbered_folders
from pipeinstr.experiment.supervising import remove_launches, supervise
from pipeinstr.render.files import write_files
from pipeinstr.render.page.sweep import sweep_page
from pipeinstr.render.sweep import sweep_csv


def combinations(axes: dict[str, list[str]]) -> list[Setting]:
    """`axes` has the values to try for each name."""
    return [Setting(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]


@dataclass
class SweepRunner:
    """Call `prepare`, `run`, and then `finish` however `run` ended."""

    sweep: Sweep
    command: list[str]  # in which {NAME} stands for a setting's value
    options: LaunchOptions
    folder: Path
    timeout_s: float | None = None

    def prepare(self) -> None:
        """Refuse any mistake, and only then replace an earlier sweep's files."""
        for setting in self.sweep.settings:
            self.options.check(setting.values)
        for earlier in numbered_folders(self.folder, "setting"):
            remove_launches(earlier)
        self._write_files()

    def run(self, before_launch: Callable[[int, Setting], None]) -> None:
        """`before_launch` is told how many of the planned launches are past. A setting that has failed gets no more."""
        # Round by round, so that a machine that drifts affects every setting alike.
        plan = itertools.product(range(1, self.sweep.rounds + 1), enumerate(self.sweep.settings, 1))
        for done, (round_number, (number, setting)) in enumerate(plan):
            if setting.failure is None:
                before_launch(done, setting)
                self._launch(setting, launch_folder(self.folder / f"setting-{number}", round_number))
                self._write_files()

    def finish(self) -> None:
        self.sweep.has_ended = True
        self._write_files()

    def _launch(self, setting: Setting, folder: Path) -> None:
        command = [_filled_in(word, setting.values) for word in self.command]
        outcome = supervise(command, self.options.environment(folder, setting.values), folder, self.timeout_s)
        if outcome.peak_bytes:
            setting.peak_bytes = max(setting.peak_bytes or 0, outcome.peak_bytes)
        pipelines = [] if outcome.run is None else Overview(outcome.run).pipelines
        if pipelines:
            setting.add_launch(pipelines[0])
            latest = next(iter(own_files.find(folder / "report.html")), outcome.log)
        else:
            setting.failure = outcome.failure or f"nothing measured: see {outcome.log}"
            latest = outcome.log
        setting.latest_file = latest.relative_to(self.folder).as_posix()

    def _write_files(self) -> None:
        write_files(self.folder, {"sweep.csv": sweep_csv(self.sweep.settings), "sweep.html": sweep_page(self.sweep)})


def _filled_in(word: str, values: dict[str, str]) -> str:
    """A {NAME} that is no parameter stays as it is."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), word)
