"""`pipeinstr run`: starts a program under `auto`, once or several times."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess

from pipeinstr.common import stderr
from pipeinstr.experiment.launching import (
    add_launch_arguments,
    command_of,
    environment_for,
    folder_for,
    numbered_folders,
)
from pipeinstr.render.files import remove_report

add_arguments = add_launch_arguments


def main(arguments: argparse.Namespace) -> int:
    command = command_of(arguments)
    environment = environment_for(arguments, arguments.output)
    if arguments.repeat is None:
        if os.name == "posix":  # becoming the program leaves it its signals, stdin and exit code
            for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and a command would inherit that
                signal.signal(ignored, signal.SIG_DFL)
            os.execve(command[0], command, environment)
        return _wait_for(command, environment)
    folder = folder_for(arguments)
    for earlier in (folder, *numbered_folders(folder, "launch")):  # they would be taken for samples of this run
        remove_report(earlier)
    for number in range(1, arguments.repeat + 1):
        stderr.write(f"pipeinstr: launch {number} of {arguments.repeat}\n")
        if code := _wait_for(command, environment_for(arguments, folder / f"launch-{number}")):
            return code
    return 0


def _wait_for(command: list[str], environment: dict[str, str]) -> int:
    """The exit code as a shell gives it. Ctrl-C reaches the program by itself, and ends the launches after it."""
    signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        signals.append(number)
        if number != signal.SIGINT:
            process.send_signal(number)

    with subprocess.Popen(command, env=environment) as process:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
    code = process.returncode or -max(signals, default=0)
    return code if code >= 0 else 128 - code
