"""One way to make the call: unchanged, or with some remedies."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from pipeinstr.tune.change import Change
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.replay import Replay

Context = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True, eq=False)
class Variant:
    replay: Replay
    model: Any
    change: Change  # the lines that make the program call it this way
    summaries: tuple[str, ...] = ()  # a few words on each remedy
    modes: tuple[Context, ...] = ()  # what a program sets once. They are entered for each turn, and not timed
    contexts: tuple[Context, ...] = ()  # around each call
    calls_joined: int = 1
    transforms: tuple[Callable[[Inputs], Inputs], ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    run: Callable[[Inputs], Any] | None = None  # takes the model's place
    setup_s: float = 0
    start_s: float = 0  # the part of that which the program pays at each start. A short script may never regain it

    @staticmethod
    def unchanged(replay: Replay) -> Variant:
        library = replay.library
        return Variant(replay, library.revived(), Change(replay.source), modes=library.modes())

    def but(self, summary: str = "", **changes: Any) -> Variant:
        summaries = (*self.summaries, summary) if summary else self.summaries
        return replace(self, summaries=summaries, **changes)

    def copy_of_network(self) -> Any:
        return copy.deepcopy(self.replay.library.network_of(self.model))

    def with_network(self, network: Any) -> Any:
        """A model like this one, around another torch module."""
        return self.replay.library.with_network(self.model, network)

    def prepared(self, samples: Sequence[Inputs]) -> Inputs:
        """What the model is given for these calls."""
        inputs = self.replay.library.joined(samples) if self.calls_joined > 1 else samples[0]
        for transform in self.transforms:
            inputs = transform(inputs)
        return inputs

    def call(self, samples: Sequence[Inputs]) -> tuple[Inputs, Any]:
        """Gives what the model was given, and its result."""
        inputs = self.prepared(samples)
        if self.run is not None:
            return inputs, self.run(inputs)
        method = self.replay.kept.method
        function = self.model if method == "__call__" else getattr(self.model, method)
        with ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context())
            return inputs, function(*inputs.args, **inputs.kwargs | self.keywords)
