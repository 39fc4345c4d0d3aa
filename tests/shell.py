"""Keeps the variables of the shell from the tests. It must not import pipeinstr, which reads them."""

import fnmatch
import os

# All that the tests inherit: where things are, how to download, and how this run was asked for.
INHERITED = [
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "XDG_CACHE_HOME", "LD_*", "DYLD_*", "CC", "*_VISIBLE_DEVICES"),
    *("*_PROXY", "*SSL_*", "*_CA_BUNDLE", "PIP_*", "HF_HOME", "HF_ENDPOINT", "HF_TOKEN", "HF_HUB_*"),
    *("PIPEINSTR_PURE_PYTHON", "PYTEST_*", "ASAN_OPTIONS", "PYTHONMALLOC", "TERM", "NO_COLOR"),
]
FIXED = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "LANG": "C.UTF-8",
    "OMP_NUM_THREADS": "1",  # the tests already run side by side, and a process with a thread pool is unsafe to fork
}


def clean_environment(**variables):
    """The environment for a program under test."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in INHERITED)
    }
    return inherited | FIXED | {name: str(value) for name, value in variables.items()}


def clean_own_environment():
    clean = clean_environment()
    os.environ.clear()
    os.environ.update(clean)
