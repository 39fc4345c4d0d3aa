"""`pipeinstr ab`: launches two commands in pairs, until it is clear whether the second is slower."""

from __future__ import annotations

import argparse

from pipeinstr.analysis.compare.gate import Rules
from pipeinstr.analysis.wording import counted
from pipeinstr.cli.compare import add_gate_arguments, conclude
from pipeinstr.cli.launch_arguments import add_timing_arguments, launch_options
from pipeinstr.cli.progress import ProgressLine
from pipeinstr.common import stderr
from pipeinstr.common.arguments import whole
from pipeinstr.experiment.ab import AbTest
from pipeinstr.experiment.commands import split_command
from pipeinstr.render.comparison import ratio_so_far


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
    commands = {"base": split_command(arguments.base), "new": split_command(arguments.new)}
    rules = Rules(arguments.threshold / 100, arguments.metric, arguments.max_pairs)
    test = AbTest(commands, launch_options(arguments), rules, arguments.output)
    progress = ProgressLine(rules.max_pairs, may_end_early=True)

    def show_progress() -> None:
        label = "the first pair of launches" if test.gate is None else f"so far, {ratio_so_far(test.gate)}"
        progress.show(test.pairs_done, label)

    try:
        gate = test.run(show_progress)
    except KeyboardInterrupt:
        progress.clear()
        _say_interrupted(test)
        raise
    finally:
        progress.clear()
    return conclude(gate, (arguments.base, arguments.new), arguments.format)


def _say_interrupted(test: AbTest) -> None:
    message = f"interrupted after {counted(test.pairs_done, 'pair')}, so there is no verdict."
    if test.gate is not None:
        message += f" So far, {ratio_so_far(test.gate)}."
    stderr.write(f"pipeinstr: {message}\n")
