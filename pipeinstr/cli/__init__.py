"""The `pipeinstr` command. Each subcommand is a module with `add_arguments` and `main`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import pipeinstr
from pipeinstr.common import stderr
from pipeinstr.config import checked_config
from pipeinstr.record.core import RECORDER

BAD_USAGE = 2
_INTERRUPTED = 130
_COMMANDS = {
    "run": "run a program, timing the libraries that it uses",
    "tune": "run a program, then measure what would make its model faster",
    "report": "show a saved or running launch",
    "serve": "serve a launch's page and Prometheus metrics over HTTP",
    "merge": "join the output folders of several hosts",
    "ab": "launch two commands in turn, until it is clear whether the second is slower",
    "compare": "tell whether one set of saved launches is slower than another, and where",
    "sweep": "try every combination of some settings, and find the best",
    "bench": "run operator micro-benchmarks",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    stderr.stop_copying()
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, ValueError, ImportError) as error:
        stderr.write(f"pipeinstr: {stderr.printable(_cause_of(error))}\n")
        return BAD_USAGE
    except KeyboardInterrupt:
        return _INTERRUPTED


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _dispatch(argv: list[str]) -> int:
    parser = _Parser(prog="pipeinstr", allow_abbrev=False, description="Shows where an inference pipeline's time goes.")
    parser.add_argument(
        "--version", action="version", version=f"pipeinstr {pipeinstr.__version__} ({RECORDER} recorder)"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, allow_abbrev=False, description=description)
        if argv[:1] == [name]:  # only the chosen one is imported
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    arguments = parser.parse_args(argv)
    checked_config(os.environ)
    return int(arguments.main(arguments))
