"""Quotas, in made-up copies of /proc and /sys."""

import pytest

from pipeinstr.launch.cpu_quota import core_quota

V2 = "30 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"
V1 = "30 1 0:1 {} /sys/fs/cgroup/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct"


def v1_files(folder, quota):
    return {f"cpu,cpuacct/{folder}cpu.cfs_quota_us": quota, f"cpu,cpuacct/{folder}cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("group", "mount", "files", "cores"),
    [
        ("0::/", V2, {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", V2, {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", V2, {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/a", V2, {"a/cpu.max": "max 100000"}, None),
        ("2:cpu,cpuacct:/a/b", V1.format("/"), v1_files("a/b/", "-1") | v1_files("a/", "400000"), 4),
        ("2:cpu,cpuacct:/docker/1", V1.format("/docker/1"), v1_files("", "100000"), 1),
        ("2:cpu,cpuacct:/", V1.format("/"), v1_files("", "-1"), None),
        ("nonsense", "", {}, None),
    ],
)
def test_the_least_quota_of_the_groups_above(tmp_path, group, mount, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group, "proc/self/mountinfo": mount}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert core_quota(tmp_path) == cores
