"""What the trials need to know of a library's call."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from pipeinstr.tune.call_source import CALL_MARK
from pipeinstr.tune.change import Change
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.keeper import KeptCall, KeptInputs
from pipeinstr.tune.outputs import Output


class Library(ABC):
    batch_sizes: tuple[int, ...] = (4, 8, 16, 32)
    is_batched_from = 16  # inputs in each call
    makes_batches = False  # it takes a list of inputs and a `batch_size`
    path_to_network = ""  # what follows the model's name to reach its torch module

    def __init__(self, kept: KeptCall) -> None:
        self.kept = kept

    @abstractmethod
    def rows(self, inputs: Inputs) -> int:
        """How many inputs one call has."""

    @abstractmethod
    def why_not_joined(self, samples: Sequence[Inputs]) -> str | None: ...

    @abstractmethod
    def joined(self, samples: Sequence[Inputs]) -> Inputs:
        """One call in the place of these."""

    @abstractmethod
    def joined_change(self, change: Change, samples: Sequence[Inputs], calls: int) -> Change:
        """With the loop that joins every `calls` calls."""

    @abstractmethod
    def outputs(self, result: Any, given: Inputs, samples: Sequence[Inputs]) -> list[Output]:
        """The result of one call with `given`, split among the samples that went into it."""

    def inputs(self, kept: KeptInputs) -> Inputs:
        return Inputs(kept.args, kept.kwargs, self.parameter_names(), kept.number)

    def parameter_names(self) -> tuple[str, ...]:
        return ()

    def network_of(self, model: Any) -> Any:
        return model if self.kept.modes is not None else None

    def with_network(self, model: Any, network: Any) -> Any:
        return network

    def is_on_cpu(self) -> bool:
        network = self.network_of(self.kept.model)
        return network is None or all(parameter.is_cpu for parameter in network.parameters())

    def is_on_one_gpu(self) -> bool:
        gpu = self.kept.gpu
        return gpu is not None and all(weight.device == gpu for weight in self.network_of(self.kept.model).parameters())

    def revived(self) -> Any:
        """The model, fit to run in a forked process and in the mode that it was called in."""
        network, modes = self.network_of(self.kept.model), self.kept.modes
        if modes is not None and getattr(network, "training", False) != modes.is_training:
            network.train(modes.is_training)
        if modes is not None:
            sys.modules["torch"].set_num_threads(modes.threads)
        return self.kept.model

    def modes(self) -> tuple[Callable[[], AbstractContextManager[Any]], ...]:
        modes = self.kept.modes
        if modes is None:
            return ()
        torch = sys.modules["torch"]
        gradients = partial(torch.set_grad_enabled, modes.has_gradients)
        contexts = [torch.inference_mode if modes.is_inference_mode else gradients]
        if modes.autocast is not None:
            contexts.append(partial(torch.autocast, "cpu" if modes.gpu is None else "cuda", dtype=modes.autocast))
        return tuple(contexts)


def loop_over(
    change: Change, written: str, step: int, name: str = "all_inputs", is_flat: bool = False
) -> tuple[Change, str]:
    """Adds a loop over all that the passes gave as `written`, and gives an expression for one batch of that.

    `is_flat` says that each pass gave a list, and that the loop is over their elements.
    """
    loop = change.source.loop
    if loop is None or not loop.gives(written):
        what = "one list of all that the passes had in" if is_flat else "a list of what each pass had as"
        change = change.with_remark(f"{name} is {what}: {written}")
    elif is_flat and written != f"[{loop.target}]":
        change = change.but(gathering=f"{name} = [one for {loop.target} in {loop.iterable} for one in {written}]")
    elif is_flat or written == loop.target:
        change = change.but(gathering=f"{name} = list({loop.iterable})")
    else:
        change = change.but(gathering=f"{name} = [{written} for {loop.target} in {loop.iterable}]")
    header = f"for batch_start in range(0, len({name}), {step}):"
    return change.but(loop=header, statement=f"outputs = {CALL_MARK}"), f"{name}[batch_start : batch_start + {step}]"
