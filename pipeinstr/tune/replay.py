"""A kept call, made ready to be replayed."""

from __future__ import annotations

from functools import cached_property
from random import Random
from typing import Any

from pipeinstr.tune.call_source import CallSource, read_call
from pipeinstr.tune.copies import OTHER_DEVICE
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.keeper import KeptCall
from pipeinstr.tune.libraries import library_for
from pipeinstr.tune.plan import Plan
from pipeinstr.tune.skip import Skip

_NOT_PLAIN = ("torch.jit", "torch._dynamo", "torch.ao", "torchao")


class Replay:
    def __init__(self, kept: KeptCall, plan: Plan) -> None:
        self.kept = kept
        self.plan = plan
        self.library = library_for(kept)
        self.is_cut = kept.is_cut
        if not (self.library.is_on_cpu() if kept.gpu is None else self.library.is_on_one_gpu()):
            raise Skip(OTHER_DEVICE)
        samples = [self.library.inputs(one) for one in kept.inputs]
        # There may be time for only the first few, and those must stand for the whole run.
        Random(0).shuffle(samples)
        self.samples: list[Inputs] = samples[: plan.samples]
        self.shorten_lists()

    @property
    def network(self) -> Any:
        """The torch module that does the work, or None."""
        return self.library.network_of(self.kept.model)

    @property
    def network_name(self) -> str:
        """As the user would write it."""
        return self.source.model + self.library.path_to_network

    @property
    def is_plain(self) -> bool:
        """Whether its torch module is neither compiled, scripted nor quantized."""
        for layer in self.network.modules():
            is_compiled = getattr(layer, "_compiled_call_impl", None) or "forward" in vars(layer)
            if is_compiled or type(layer).__module__.startswith(_NOT_PLAIN):
                return False
        return True

    @property
    def is_plain_float32(self) -> bool:
        return self.is_plain and {str(weight.dtype) for weight in self.network.parameters()} == {"torch.float32"}

    @property
    def longest_list(self) -> int:
        """Of inputs in one call, where the library makes its own batches of them."""
        return max(map(self.library.rows, self.samples)) if self.library.makes_batches else 0

    @cached_property
    def source(self) -> CallSource:
        return read_call(self.kept, self.samples[0], self.plan.began_ns)

    def shorten_lists(self) -> None:
        length = self.plan.list_length
        if length is not None and self.longest_list > length:
            self.samples = [sample.shortened(length) for sample in self.samples]
            self.is_cut = True
