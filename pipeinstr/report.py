"""Report, the public view of a run, and the ways to get one: from files, from other reports and from other ranks."""

from __future__ import annotations

import html
import os
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeinstr.analysis.costs import costs_of
from pipeinstr.analysis.over_time import window_records
from pipeinstr.analysis.overview import Overview
from pipeinstr.launch.output_folder import read_folder
from pipeinstr.model import runfile
from pipeinstr.model.run import Run, merge_runs
from pipeinstr.render.console import to_text
from pipeinstr.render.files import write_report
from pipeinstr.render.report_page import report_page
from pipeinstr.render.views import whole_report


class Report:
    """Everything that was recorded up to one moment. `str()` gives the tables."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def notes(self) -> list[str]:
        """A sentence for each guess that was made and each sample that was left out."""
        return [note.text for note in self._overview.notes()]

    def operations(self) -> list[dict[str, Any]]:
        """One dict per call path, fit for `pandas.DataFrame`."""
        return self._overview.operations()

    @property
    def findings(self) -> list[dict[str, Any]]:
        """Why it is slow, largest first: dicts of `code`, `text`, `share` and `location`."""
        return [finding.as_dict() for finding in self._overview.findings]

    @property
    def trials(self) -> list[dict[str, Any]]:
        """What `tune` measured: a dict for each remedy and call. Empty for a run without it."""
        return self._overview.trials()

    @property
    def verdict(self) -> str:
        """A few sentences: the largest cost with its share and place, and what to do next."""
        return self._overview.verdict

    def breakdown(self, entry: str | None = None) -> list[dict[str, Any]]:
        """Where an entry point's time goes, largest first: the main one's, or that of the one named.

        `"(program)"` is the user's code outside all entry points. Raises ValueError for any other unknown name.
        """
        overview = self._overview
        if entry == "(program)" or (entry is None and not overview.pipelines):
            return [cost.as_dict() for cost in overview.program]
        pipelines = [pipeline for pipeline in overview.pipelines if entry in (None, pipeline.name)]
        if entry is not None and not pipelines:
            known = ", ".join(map(repr, [*(pipeline.name for pipeline in overview.pipelines[:10]), "(program)"]))
            raise ValueError(f"there is no entry point {entry!r}: choose from {known}")
        return [cost.as_dict() for pipeline in pipelines[:1] for cost in costs_of(pipeline)]

    def background(self) -> list[dict[str, Any]]:
        """What the threads and worker processes that feed the entry points were doing."""
        return [cost.as_dict() for cost in self._overview.background]

    def wall(self) -> dict[str, float]:
        """The first process's run in ms: `imports`, `loading`, `work`, `idle`, `other`, and their sum `total`."""
        wall = self._overview.wall
        return {name: time / 1e6 for name, time in (*wall._asdict().items(), ("total", sum(wall)))}

    def windows(self) -> list[dict[str, Any]]:
        """One dict for each window of time and each call path that ran in it, oldest first.

        The latest windows are 10 seconds long, and older ones are joined.
        """
        return window_records(self._run, self._overview.roots)

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Write the files into the folder `dir`, creating it if need be."""
        write_report(dir, self._overview)

    def __str__(self) -> str:
        return to_text(whole_report(self._overview))

    def _repr_html_(self) -> str:
        """For notebooks. In a frame, so that the page's styles and the notebook's leave each other alone."""
        page = html.escape(report_page(self._overview))
        style = "width:100%;height:720px;border:0"
        return f'<iframe title="pipeinstr report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self._run,)

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self._run)


def load(path: str | os.PathLike[str]) -> Report:
    """The report in a `run.json` or an output folder, whose program may still be running or have been killed.

    Raises OSError if there is nothing to read, and ValueError if it is not a run.
    """
    return Report(read_run(Path(path).expanduser()))


def merge(reports: Iterable[Report]) -> Report:
    """One report from several. A process that is in more than one counts once."""
    listed = list(reports)
    for report in listed:
        if not isinstance(report, Report):
            raise TypeError(f"merge takes reports, not {type(report).__name__}: get one with pipeinstr.load(path)")
    return Report(merge_runs([report._run for report in listed]))


def read_run(path: Path, totals_only: bool = False) -> Run:
    return read_folder(path, totals_only) if path.is_dir() else runfile.read(path)


def gather_from_ranks(report: Report, group: Any) -> Report | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return report
    first = 0 if group is None else distributed.get_global_rank(group, 0)
    texts: list[Any] | None = [None] * distributed.get_world_size(group) if distributed.get_rank() == first else None
    distributed.gather_object(runfile.dumps(report._run), texts, dst=first, group=group)
    if texts is None:
        return None
    sources = {f"rank {rank}": text for rank, text in enumerate(texts)}
    return Report(merge_runs([runfile.from_document(runfile.parse_json(t, s), s) for s, t in sources.items()]))
