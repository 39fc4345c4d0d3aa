"""`pipeinstr ab`: launches two commands in pairs, until it is clear whether the second is slower."""

from __future__ import annotations

import argparse
import random
import re
import shlex
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from pipeinstr.analysis.compare.gate import Gate, Rules
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.wording import counted
from pipeinstr.cli.compare import add_gate_arguments, conclude
from pipeinstr.common import own_files, stderr
from pipeinstr.common.arguments import whole
from pipeinstr.experiment.launching import add_timing_arguments, environment_for
from pipeinstr.experiment.supervising import LOG, remove_launches, run_in, run_logged, show_progress
from pipeinstr.render.comparison import ratio_so_far

_SIDES = ("base", "new")
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "as one argument, split as a shell would split it but run without one"
    parser.add_argument("base", metavar="BASE_COMMAND", help=f"the command before the change, {about}")
    parser.add_argument("new", metavar="NEW_COMMAND", help="the command after it")
    parser.add_argument(
        "--max-pairs", type=lambda text: whole(text, 2), default=30, metavar="N", help="give up after N (default: 30)"
    )
    add_timing_arguments(parser)
    add_gate_arguments(parser)
    parser.set_defaults(trace=False)
    parser.epilog = f"{parser.epilog} A launch that fails gives 2."


def main(arguments: argparse.Namespace) -> int:
    commands = {side: _split(getattr(arguments, side)) for side in _SIDES}
    environment_for(arguments, None)  # refuses a mistake before anything runs
    with ExitStack() as stack:
        stack.callback(stderr.show_status, "")
        folder = Path(arguments.output or stack.enter_context(tempfile.TemporaryDirectory(prefix="pipeinstr-ab-")))
        gate = _launch_until_clear(commands, arguments, folder.expanduser().absolute())
    return conclude(gate, (arguments.base, arguments.new), arguments.format)


def _launch_until_clear(commands: dict[str, list[str]], arguments: argparse.Namespace, folder: Path) -> Gate:
    rules, started = Rules(arguments.threshold / 100, arguments.metric, arguments.max_pairs), time.monotonic()
    launches: dict[str, list[Launch]] = {side: [] for side in _SIDES}
    for side in _SIDES:
        remove_launches(folder / side)
    gate, order = None, list(_SIDES)
    try:
        for done in range(rules.max_pairs):
            label = "the first pair of launches" if gate is None else f"so far, {ratio_so_far(gate)}"
            show_progress(done, rules.max_pairs, time.monotonic() - started, label, at_most="at most ")
            # Each goes first once in every two pairs, since the second launch finds the caches warm.
            order = order[::-1] if done % 2 else random.sample(_SIDES, 2)
            for side in order:
                launches[side].append(_launch(side, commands[side], arguments, folder / side / f"launch-{done + 1}"))
            gate = Gate(launches["base"][:], launches["new"][:], rules)
            if gate.is_clear:
                break
    except KeyboardInterrupt:
        stderr.show_status("")
        pairs, so_far = (0, "") if gate is None else (len(gate.base), f" So far, {ratio_so_far(gate)}.")
        stderr.write(f"pipeinstr: interrupted after {counted(pairs, 'pair')}, so there is no verdict.{so_far}\n")
        raise
    assert gate is not None
    return gate


def _launch(side: str, command: list[str], arguments: argparse.Namespace, folder: Path) -> Launch:
    log, earlier = own_files.place_for(folder / LOG), run_in(folder)
    failure, _ = run_logged(command, environment_for(arguments, folder), log, None)
    where = f"Its output is in {log}" if arguments.output else "Pass -o DIR to keep its output"
    if failure is not None:
        raise ValueError(f"the {side} command failed, with {failure}. {where}.")
    if (run := run_in(folder, unless=earlier)) and (launch := Launch(run)).whole:
        return launch
    raise ValueError(
        f"nothing was measured in the {side} command. It must run a Python that has pipeinstr, and call a model, a "
        f"timed function or a --target. {where}."
    )


def _split(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"cannot split the command {text!r}: {error}") from None
    if not words:
        raise ValueError("a command is empty")
    # Inside a word, as in `--query a&b`, an operator is more likely meant as text.
    if operator := re.search(r"(?<!\S)\d?[&|;<>]+|&&|;(?!\S)", _QUOTED.sub("_", text)):
        raise ValueError(f"{text!r} is run without a shell, so {operator[0]} would be an argument; use sh -c '...'")
    if shutil.which(words[0]) is None:
        hint = "put `env` before a variable" if "=" in words[0] else 'write it as in "python predict.py"'
        raise ValueError(f"{words[0]}: no such program; {hint}")
    return words
