"""Launches two commands in pairs, until it is clear whether the second is slower."""

from __future__ import annotations

import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pipeinstr.analysis.compare.gate import Gate, Rules
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.compare.whole_work import is_measured
from pipeinstr.experiment.launching import LaunchOptions, launch_folder
from pipeinstr.experiment.supervising import remove_launches, supervise

_SIDES = ("base", "new")


@dataclass
class AbTest:
    commands: dict[str, list[str]]  # by side: "base" and "new"
    options: LaunchOptions
    rules: Rules
    output: Path | None = None  # where the launches' files are kept, if they are
    gate: Gate | None = None  # of the pairs so far

    @property
    def pairs_done(self) -> int:
        return 0 if self.gate is None else len(self.gate.base)

    def run(self, before_pair: Callable[[], None]) -> Gate:
        """Raises ValueError for a launch that fails or measures nothing."""
        self.options.check()
        if self.output is not None:
            return self._run_in(self.output.expanduser().absolute(), before_pair)
        with tempfile.TemporaryDirectory(prefix="pipeinstr-ab-") as folder:
            return self._run_in(Path(folder).absolute(), before_pair)

    def _run_in(self, folder: Path, before_pair: Callable[[], None]) -> Gate:
        for side in _SIDES:
            remove_launches(folder / side)
        launches: dict[str, list[Launch]] = {side: [] for side in _SIDES}
        order = list(_SIDES)
        for number in range(1, self.rules.max_pairs + 1):
            before_pair()
            # Each goes first once in every two pairs, since the second launch finds the caches warm.
            if number % 2:
                random.shuffle(order)
            else:
                order.reverse()
            for side in order:
                launches[side].append(self._launch(side, launch_folder(folder / side, number)))
            self.gate = Gate(launches["base"][:], launches["new"][:], self.rules)
            if self.gate.is_clear:
                break
        assert self.gate is not None
        return self.gate

    def _launch(self, side: str, folder: Path) -> Launch:
        outcome = supervise(self.commands[side], self.options.environment(folder), folder, hashes_output=True)
        where = f"Its output is in {outcome.log}" if self.output else "Pass -o DIR to keep its output"
        if outcome.failure is not None:
            raise ValueError(f"the {side} command failed, with {outcome.failure}. {where}.")
        if outcome.run is not None:
            launch = Launch(outcome.run, outcome.printed)
            if is_measured(launch):
                return launch
        raise ValueError(
            f"nothing was measured in the {side} command. It must run a Python that has pipeinstr, and call a model, a "
            f"timed function or a --target, or else work for a few seconds. {where}."
        )
