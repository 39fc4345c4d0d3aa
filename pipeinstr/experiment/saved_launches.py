"""Finds the launches that `compare` is to judge."""

from __future__ import annotations

from pathlib import Path

from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.compare.whole_work import is_measured
from pipeinstr.common import own_files, stderr
from pipeinstr.launch.output_folder import run_file_in
from pipeinstr.model.runfile import BadFile
from pipeinstr.report import read_run


def saved_launches(path: Path, other_side: Path) -> list[Launch]:
    """Each saved launch under `path`, but for those of the other side, if that lies inside it."""
    path = path.expanduser()
    files = _run_files(path, other_side.expanduser().resolve())
    by_shards: dict[frozenset[str], Launch] = {}  # a copy is no second sample
    for file in files or [path]:
        try:
            launch = Launch(read_run(file))
        except BadFile:
            if own_files.is_ours(file) or not any(map(own_files.is_ours, files)):
                raise
            stderr.warn(f"{file} is left out, since pipeinstr did not write it.")
            continue
        if not is_measured(launch):
            raise BadFile(file, "it holds no measured calls")
        by_shards[frozenset(shard.id for shard in launch.run.shards)] = launch
    return list(by_shards.values())


def _run_files(folder: Path, other_side: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    found = {run_file_in(file.parent) for file in folder.rglob("run*.json")}
    files = sorted(file for file in found if file.exists())
    if folder.resolve() in other_side.parents:
        return [file for file in files if not file.resolve().is_relative_to(other_side)]
    return files
