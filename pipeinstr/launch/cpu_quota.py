"""The CPU quota of this process's control group, under cgroup v1 or v2."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from pipeinstr.common.interrupts import ignoring


@cache
def core_quota(root: Path = Path("/")) -> int | None:
    """In cores, rounded up. A group has no more than any group above it allows."""
    quotas = []
    with ignoring(OSError, ValueError, IndexError):
        for folder in _groups(root):
            with ignoring(OSError, ValueError, ZeroDivisionError):  # "max" is no number
                quota, period = _quota_and_period(folder)
                if quota > 0:
                    quotas.append(-(-quota // period))
    return min(quotas, default=None)


def _quota_and_period(folder: Path) -> tuple[int, int]:
    if (folder / "cpu.max").exists():
        quota, period = (folder / "cpu.max").read_text().split()
        return int(quota), int(period)
    return int((folder / "cpu.cfs_quota_us").read_text()), int((folder / "cpu.cfs_period_us").read_text())


def _groups(root: Path) -> Iterator[Path]:
    """The folders of the process's group and of those above it, as far as they are mounted."""
    yield root / "sys/fs/cgroup"  # a container's own, where /proc does not say
    own: dict[str, PurePosixPath] = {}  # by the type of file system
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            own["cgroup"] = PurePosixPath(path)
    for line in (root / "proc/self/mountinfo").read_text(errors="replace").splitlines():
        mount, _, details = line.partition(" - ")
        system = details.partition(" ")[0]
        if system not in own or (system == "cgroup" and "cpu" not in details.split()[-1].split(",")):
            continue
        # A container has only its own part of the tree mounted.
        mounted, mount_point = mount.split()[3:5]
        below = own[system].relative_to(mounted) if own[system].is_relative_to(mounted) else PurePosixPath()
        for group in (below, *below.parents):
            yield root / mount_point.lstrip("/") / group
