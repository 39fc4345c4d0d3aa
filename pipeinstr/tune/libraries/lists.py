"""Calls that take one input or a list, and make their own batches: pipelines and sentence-transformers."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from pipeinstr.tune.change import Change
from pipeinstr.tune.inputs import Inputs, is_array
from pipeinstr.tune.libraries.library import Library, loop_over
from pipeinstr.tune.outputs import Output, leaves_of


class TakesLists(Library):
    makes_batches = True
    sorts_by_length = False
    result_name = ""

    @abstractmethod
    def batch_size(self, inputs: Inputs) -> int: ...

    def is_list(self, inputs: Inputs) -> bool:
        first = inputs.args[0] if inputs.args else None
        if not isinstance(first, list) or not first:
            return False
        return not (isinstance(first[0], dict) and "role" in first[0])  # a chat is one input

    def elements(self, inputs: Inputs) -> list[Any]:
        return list(inputs.args[0]) if self.is_list(inputs) else [inputs.args[0]]

    def rows(self, inputs: Inputs) -> int:
        return len(inputs.args[0]) if self.is_list(inputs) else 1

    def why_not_joined(self, samples: Sequence[Inputs]) -> str | None:
        if not all(sample.args for sample in samples):
            return "its inputs are given by keyword"
        if len({repr((sample.args[1:], sample.kwargs)) for sample in samples}) > 1:
            return "its calls differ in more than their inputs"
        return None

    def joined(self, samples: Sequence[Inputs]) -> Inputs:
        return samples[0].with_first([element for sample in samples for element in self.elements(sample)])

    def joined_change(self, change: Change, samples: Sequence[Inputs], calls: int) -> Change:
        step = calls * max(map(self.rows, samples))
        change, batch = loop_over(change, change.call.args[0], step, is_flat=self.is_list(samples[0]))
        return change.but(new_call=change.call.with_first(batch))

    def allow_batches(self, model: Any, change: Change) -> Change:
        """Sets what the model needs to pad a batch, and adds those lines. It does not matter to a single input."""
        return change

    def outputs(self, result: Any, given: Inputs, samples: Sequence[Inputs]) -> list[Output]:
        has_an_element_each = isinstance(result, list) or is_array(result)
        if not (self.is_list(given) and has_an_element_each and len(result) == self.rows(given)):
            return [Output(list(leaves_of(result, self.result_name))) for _ in samples]
        outputs, start = [], 0
        for sample in samples:
            elements = list(result[start : start + self.rows(sample)])
            outputs.append(Output(list(leaves_of(elements, self.result_name))))
            start += self.rows(sample)
        return outputs


class Pipeline(TakesLists):
    path_to_network = ".model"

    def batch_size(self, inputs: Inputs) -> int:
        return int(inputs.kwargs.get("batch_size") or self.kept.model._batch_size or 1)

    def network_of(self, model: Any) -> Any:
        return super().network_of(model.model)

    def with_network(self, model: Any, network: Any) -> Any:
        pipeline = copy.copy(model)
        pipeline.model = network
        return pipeline

    def allow_batches(self, model: Any, change: Change) -> Change:
        if getattr(model, "task", "") != "text-generation":
            return change
        model.tokenizer.padding_side = "left"
        model.tokenizer.pad_token = model.tokenizer.pad_token or model.tokenizer.eos_token
        tokenizer = f"{change.source.model}.tokenizer"
        pad_token = f"{tokenizer}.pad_token = {tokenizer}.pad_token or {tokenizer}.eos_token"
        return change.with_once(f"{tokenizer}.padding_side = 'left'", pad_token)


class Encoder(TakesLists):
    sorts_by_length = True
    result_name = "embedding"

    def batch_size(self, inputs: Inputs) -> int:
        return int(inputs.kwargs.get("batch_size", 32))

    def is_list(self, inputs: Inputs) -> bool:
        """A cross-encoder's one input is a pair, which may be written as a list."""
        is_list = super().is_list(inputs)
        return is_list and not (self.kept.method == "predict" and isinstance(inputs.args[0][0], str))
