"""The stand-in's program: waits for a launch to end, and reports it unless one of its processes has."""

from __future__ import annotations

import sys
import time

from pipeinstr.launch.identity import is_alive
from pipeinstr.launch.live_folder import live_folders_of
from pipeinstr.launch.output import PrintedViews, close_launch
from pipeinstr.model.run import merge_runs

_POLL_S = 0.1


def main(launch_id: str, output_dir: str | None, temporary_dir: str) -> None:
    live_folders = live_folders_of(launch_id, output_dir, temporary_dir)
    while is_alive(launch_id) or any(live.living() for live in live_folders):
        if not any(live.path.exists() for live in live_folders):
            return
        time.sleep(_POLL_S)
    close_launch(
        lambda: merge_runs([run for live in live_folders for run in live.read()]),
        output_dir,
        live_folders,
        PrintedViews(live_folders),
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] or None, sys.argv[3])
