"""`pipeinstr run`: starts a program under `auto`, once or several times."""

from __future__ import annotations

import argparse

from pipeinstr.cli.launch_arguments import add_launch_arguments, launch_options, program_command
from pipeinstr.common import stderr
from pipeinstr.experiment.launching import folder_for, run_once, run_repeatedly

add_arguments = add_launch_arguments


def main(arguments: argparse.Namespace) -> int:
    def announce(number: int) -> None:
        stderr.write(f"pipeinstr: launch {number} of {arguments.repeat}\n")

    command, options = program_command(arguments), launch_options(arguments)
    if arguments.repeat is None:
        return run_once(command, options, arguments.output)
    return run_repeatedly(command, options, folder_for(arguments.output), arguments.repeat, announce)
