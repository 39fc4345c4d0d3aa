"""The folder through which a launch's processes share their journals. It is named after the launch's first process.

| File                                          | Holds                                                     |
| IDENTITY.SHARD.jsonl, .rows and .samples      | One process's journal                                     |
| first.json, earlier.json, ended.*.json        | Runs of processes that have ended                         |
| reset-*, lost-*, shown-*, ended-rank-*, other | Marks, by which one process tells the others of something |
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeinstr.common import atomic, own_files, stderr
from pipeinstr.common.interrupts import ignoring, raise_if_interrupt
from pipeinstr.common.private_imports import privately
from pipeinstr.common.unpatched import time
from pipeinstr.launch.identity import is_alive, is_identity, is_local, pid_of
from pipeinstr.launch.rows_file import set_reset_flag
from pipeinstr.model import runfile
from pipeinstr.model.run import Run, Shard, merge_runs, sum_shards

LIVE_FOLDER = ".live"
DISK_TOPIC = "disk"  # all failures to write share one warning
_ENDED_KEPT_APART = 32
_RANKS_START_WITHIN_NS = 5_000_000_000
_LOCK_WAIT_S, _LOCK_POLL_S = 30, 0.005


class LiveFolder:
    """One launch's folder, which may not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = os.fspath(path)

    def journal_path(self, identity: str, shard_id: str) -> Path:
        return self.path / f"{identity}.{shard_id}.jsonl"

    def create(self) -> None:
        """Raises OSError if the folder cannot be made, or cannot be trusted."""
        self.path.parent.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(3):  # another launch may remove the empty parent meanwhile
            self.path.parent.mkdir(0o777 if self.path.parent.name == LIVE_FOLDER else 0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                self.path.mkdir(exist_ok=True)
                break
        if not self.is_trusted():
            raise PermissionError(f"{self.path.parent} belongs to another user")

    def is_trusted(self) -> bool:
        """In the shared temporary folder, only one that this user made is used."""
        parent = self.path.parent
        if parent.name == LIVE_FOLDER or not hasattr(os, "getuid"):
            return True
        try:
            return parent.lstat().st_uid == os.getuid()
        except OSError:
            return False

    def read(self, skip_shard: str = "", totals_only: bool = False) -> list[Run]:
        """What each process has written since the last reset that concerns it."""
        if not self.is_trusted():
            return []
        others = [path for path in self._journals() if skip_shard not in path.name.split(".")]
        runs = [run for path in others for run, _ in self._read(path, totals_only)]
        for path in self._list("*.json"):  # last, since they may have taken in a journal meanwhile
            with ignoring(OSError):
                runs.append(runfile.read(path))
        if lost := len(self._list("lost-*")):
            note = f"{lost} of the processes could not write to disk, so calls may be missing. Free some space."
            runs.append(_lost_run(f"lost.{self.path.name}", note))
        return runs

    def keep(self, name: str, run: Run) -> None:
        """Add a run that is complete. `name` ends in .json."""
        atomic.write_text(self.path / name, runfile.dumps(run))

    def resume_from(self, output_dir: str) -> None:
        """A launch that was thought to be over goes on: a restarted job, or a child that outlived its parent."""
        for run in map(runfile.read, own_files.find(Path(output_dir, runfile.RUN_FILE))):
            if run.launch == self.path.name:
                self.keep("earlier.json", run)

    def mark_loss(self, identity: str) -> bool:
        """Mark that a process could not write its journal. An empty file may fit where that does not."""
        try:
            (self.path / f"lost-{identity}").touch()
        except OSError:
            return False
        return True

    def living(self) -> set[str]:
        """The processes that have a journal here and still run."""
        return set(filter(is_alive, map(_writer_of, self._journals())))

    def may_be_running(self) -> bool:
        """Its first process may have no journal, and another host's processes cannot be checked."""
        launch = self.path.name
        return not is_local(launch) or is_alive(launch) or bool(self.living())

    def mark(self, name: str, text: str = "") -> None:
        """Leave a small file for the other processes, if the folder exists and there is room."""
        with ignoring(OSError):
            if self.path.exists():
                atomic.write_text(self.path / name, text)

    def marks(self, prefix: str) -> list[str]:
        """The text of each mark whose name starts with `prefix`."""
        with ignoring(OSError):
            return [path.read_text() for path in self.path.glob(f"{prefix}*")]
        return []

    def mark_reset(self, identity: str) -> None:
        """Tell the processes below `identity` to discard what they have."""
        with ignoring(OSError):
            path, now = self.path / f"reset-{identity}", time.time_ns()
            path.touch()
            os.utime(path, ns=(now, now))
            for rows in self._list("*.rows"):
                set_reset_flag(rows)
            for summed in self._list(f"ended*.{identity}.*json"):
                summed.unlink()

    def last_reset(self, identity: str) -> int:
        """The Unix time of that process's latest reset, or 0."""
        path = f"{self._text}/reset-{identity}"
        return os.stat(path).st_mtime_ns if os.access(path, os.F_OK) else 0

    def sum_ended(self) -> None:
        """Keep the folder bounded when workers come and go: the journals of all but the latest become one shard."""
        if sum(name.endswith(".jsonl") for name in os.listdir(self.path)) <= 2 * _ENDED_KEPT_APART:
            return
        with locked(self.path):
            ended = [path for path in self._journals() if not is_alive(_writer_of(path))]
            if len(ended) <= 2 * _ENDED_KEPT_APART:
                return
            old = sorted(ended, key=lambda path: path.stat().st_mtime_ns)[:-_ENDED_KEPT_APART]
            groups: dict[str, list[Run]] = {}
            for path in old:
                for run, owners in self._read(path):
                    # Apart by the processes above them, so that one rank's reset can drop its own workers.
                    groups.setdefault(".".join(["ended", *owners[:2], "json"]), []).append(run)
            for name, runs in groups.items():
                total = merge_runs([*map(runfile.read, self.path.glob(name)), *runs])
                total.shards = [sum_shards(f"{name}.{self.path.name}", total.shards)]
                self.keep(name, total)
            for path in old:
                path.unlink()
                for suffix in (".rows", ".samples", ".samples.tmp"):
                    path.with_suffix(suffix).unlink(missing_ok=True)

    def remove(self) -> None:
        _remove_folder(self.path)
        with ignoring(OSError):
            self.path.parent.rmdir()

    def remove_earlier_launches(self, job: str) -> None:
        """Remove what this host's dead launches left beside this one, and warn of any that still runs there.

        Other ranks of `job` that were started one by one look like launches of their own, and are spared both.
        """
        if not self.is_trusted():
            return
        for other in live_folders_in(self.path.parent):
            name = other.path.name
            if name == self.path.name or not is_local(name):
                continue
            if is_alive(name) or other.living():
                self._warn_of_sharing(other, job)
            elif not (job and other._has_just_started(job)):
                _remove_folder(other.path)

    def _has_just_started(self, job: str) -> bool:
        runs = self.read(totals_only=True)
        return any(run.job == job and time.time_ns() - run.started_ns < _RANKS_START_WITHIN_NS for run in runs)

    def _warn_of_sharing(self, other: LiveFolder, job: str) -> None:
        if self.path.parent.name != LIVE_FOLDER:  # every launch has a place in the temporary folder
            return
        if job and all(run.job == job for run in other.read() if run.launch):  # a rank may not have written its job yet
            return
        with ignoring(OSError):
            (self.path / "warned").touch(exist_ok=False)  # one process says it for the whole launch
            stderr.warn(
                f"another launch (pid {pid_of(other.path.name)}) is using {self.path.parent.parent}, and the one that "
                "ends last will replace the other's files. Give each its own output folder."
            )

    def _journals(self) -> list[Path]:
        return self._list("*.jsonl")

    def _list(self, pattern: str) -> list[Path]:
        with ignoring(OSError):
            return sorted(self.path.glob(pattern))
        return []

    def _read(self, path: Path, totals_only: bool = False) -> list[tuple[Run, list[str]]]:
        """The journal's run, if it still counts, with the processes above it."""
        from pipeinstr.launch.journal_reading import read_journal  # late, since it brings all that reads source

        try:
            has_ended = not is_alive(_writer_of(path))
            run, resets_seen, _, may_lag = read_journal(path, totals_only, has_ended)
        except FileNotFoundError:
            return []
        except (OSError, runfile.BadFile) as error:
            raise_if_interrupt(error)
            note = f"One process's calls are missing. Run again to get them all. {error}"
            return [(_lost_run(path.name, note), [])]
        if may_lag:
            shard = run.shards[0]
            when = time.strftime("%H:%M:%S", time.localtime(shard.taken_ns // 1_000_000_000))
            shard.notes.append(
                f"Process {shard.process.pid} had not ended normally when this was read, so its figures may be "
                f"incomplete. They are whole up to {when}."
            )
        is_current = all(self.last_reset(owner) == seen for owner, seen in resets_seen.items())
        return [(run, list(resets_seen))] if is_current else []


def live_folders_of(launch_id: str, output_dir: str | None, temporary: str) -> list[LiveFolder]:
    """In the output folder if there is one; and a temporary one, for when there is none or it cannot be written."""
    live_folders = [] if output_dir is None else [LiveFolder(Path(output_dir, LIVE_FOLDER, launch_id))]
    user = os.getuid() if hasattr(os, "getuid") else ""
    return [*live_folders, LiveFolder(Path(temporary, f"pipeinstr-{user}", launch_id))]


def live_folders_in(folder: Path) -> list[LiveFolder]:
    """The launches' folders in `folder`. Anything else there is not ours to read or remove."""
    with ignoring(OSError):
        return [LiveFolder(path) for path in sorted(folder.iterdir()) if is_identity(path.name) and path.is_dir()]
    return []


def _writer_of(journal: Path) -> str:
    """The identity of its process."""
    return journal.name.partition(".")[0]


def _lost_run(shard_id: str, note: str) -> Run:
    """Stands for calls that could not be written or read."""
    return Run(stage_view=False, shards=[Shard(shard_id, notes=[note], is_lost=True)])


def _remove_folder(path: Path) -> None:
    with privately:
        import shutil  # late, since it loads three compression libraries
    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Exclude other processes, where the system and the file system allow it.

    `folder` must be one of our own, since people lock theirs too, as in `flock out python job.py`.
    """
    handle = None
    with ignoring(ImportError, OSError):
        with privately:
            import fcntl

        handle = os.open(folder, os.O_RDONLY)
        deadline = time.monotonic() + _LOCK_WAIT_S  # a process that is stopped while it holds it must not stop others
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_LOCK_POLL_S)
    try:
        yield
    finally:
        if handle is not None:
            with ignoring(OSError):  # closing would not unlock it, if a forked child holds a copy
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)


@contextmanager
def turn_to_save(output_dir: Path) -> Iterator[None]:
    """Exclude the other hosts that save to this folder."""
    shared = output_dir / LIVE_FOLDER
    mark = shared / f"saving-{os.urandom(4).hex()}"  # so that nobody removes the folder while we wait for it
    for _ in range(3):  # or just before
        with suppress(FileNotFoundError):
            mark.mkdir(parents=True)
            break
    try:
        with locked(shared):
            yield
    finally:
        with ignoring(OSError):
            mark.rmdir()
            shared.rmdir()
