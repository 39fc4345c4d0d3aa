"""Starts a process that reports for a launch whose first process never imported pipeinstr.

The workers of such a launch (`uvicorn --workers`, say) are usually ended by a signal, so none of them can report.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from pipeinstr.launch.live_folder import LiveFolder
from pipeinstr.launch.membership import LAUNCH_VARIABLE, Launch


def start_stand_in(launch: Launch, live: LiveFolder) -> None:
    if os.name != "posix":
        return
    try:
        (live.path / "stand-in").touch(exist_ok=False)
    except FileExistsError:
        return
    ours = ("INFER_BENCHMARK", "PIPELINE_BENCHMARK", LAUNCH_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    package_home = str(Path(__file__).parents[2])
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), package_home]))
    command = [
        sys.executable,
        "-m",
        "pipeinstr.launch.late_report",
        launch.id,
        launch.output_dir or "",
        launch.temporary_dir,
    ]
    # Through a shell that exits at once, so that the program has no child that it did not start.
    subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *command],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        check=False,
    )
