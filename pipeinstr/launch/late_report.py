"""The stand-in's program: waits for a launch to end, and reports it unless one of its processes has."""

from __future__ import annotations

import sys
import time

from pipeinstr.launch.identity import is_alive
from pipeinstr.launch.live_folder import spools_of
from pipeinstr.launch.output import Outlet
from pipeinstr.model.run import merge_runs

_POLL_S = 0.1


def main(launch_id: str, output_dir: str | None, temporary_dir: str) -> None:
    spools = spools_of(launch_id, output_dir, temporary_dir)
    while is_alive(launch_id) or any(spool.living() for spool in spools):
        if not any(spool.path.exists() for spool in spools):
            return
        time.sleep(_POLL_S)
    Outlet(output_dir, spools).close_launch(lambda: merge_runs([run for spool in spools for run in spool.read()]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] or None, sys.argv[3])
