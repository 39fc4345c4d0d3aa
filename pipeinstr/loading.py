"""Reports from files, from other reports, and from other hosts."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeinstr.launch.output_folder import read_folder
from pipeinstr.model import runfile
from pipeinstr.model.run import Run, merge_runs
from pipeinstr.report import Report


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


def read_run(path: Path) -> Run:
    return read_folder(path) if path.is_dir() else runfile.read(path)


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
