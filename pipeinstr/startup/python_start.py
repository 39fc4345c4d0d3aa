"""Waits for Python to finish `sys.path`, when a .pth file imports us before it has.

Python reads each site directory's .pth files before it adds the next directory. So pipeinstr.pth cannot yet see what is
installed in a later one, or in a folder that a later .pth file adds: OpenTelemetry, say, or another package's adapter.
"""

from __future__ import annotations

import sys

from pipeinstr.common.stderr import warn_of_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def once_path_is_complete(start: Callable[[], None]) -> None:
    """Call `start` now, or if site directories are still being added, just before `sitecustomize` is imported."""
    site: Any = sys.modules.get("site")
    if not _is_adding_directories(site):
        start()
        return
    usual = site.execsitecustomize

    def execsitecustomize() -> None:
        site.execsitecustomize = usual
        try:
            start()
        except Exception as error:  # which here would keep Python from starting at all
            warn_of_fault("start", error)
        usual()

    site.execsitecustomize = execsitecustomize


def is_python_starting() -> bool:
    """Whether a start-up file has imported us, and not the program."""
    return bool(_running_in_site() & {"main", "execsitecustomize"})


def _is_adding_directories(site: Any) -> bool:
    running = _running_in_site()
    is_past = running & {"execsitecustomize", "execusercustomize"}
    return "main" in running and not is_past and hasattr(site, "execsitecustomize")


def _running_in_site() -> set[str]:
    """The functions of the module `site` that are on the stack."""
    site, running = sys.modules.get("site"), set()
    frame: Any = sys._getframe()
    while site is not None and frame is not None:
        if frame.f_globals is vars(site):
            running.add(frame.f_code.co_name)
        frame = frame.f_back
    return running
