"""transformers' `generate`. Its outputs are the new tokens of each sequence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeinstr.tune.call_source import CALL_MARK, CallText, Tokenizing
from pipeinstr.tune.change import Change
from pipeinstr.tune.inputs import Inputs, is_tensor
from pipeinstr.tune.keeper import KeptCall
from pipeinstr.tune.libraries.tensors import TakesArrays
from pipeinstr.tune.outputs import TOKENS, Leaf, Output, leaves_of


class Generate(TakesArrays):
    def __init__(self, kept: KeptCall) -> None:
        super().__init__(kept)
        self.pads_on_left = not kept.model.config.is_encoder_decoder

    def parameter_names(self) -> tuple[str, ...]:
        return (getattr(self.kept.model, "main_input_name", "input_ids"),)

    def why_not_joined(self, samples: Sequence[Inputs]) -> str | None:
        if self.pads_on_left and self._setting(samples[0], "max_new_tokens") is None:
            return "without max_new_tokens, padding would change how many tokens are generated"
        return super().why_not_joined([_with_mask(sample) for sample in samples])

    def joined(self, samples: Sequence[Inputs]) -> Inputs:
        return super().joined([_with_mask(sample) for sample in samples])

    def pad_token(self) -> int:
        config = self.kept.model.generation_config
        tokens = [*_as_list(config.pad_token_id), *_as_list(config.eos_token_id), 0]
        return tokens[0]

    def joined_change(self, change: Change, samples: Sequence[Inputs], calls: int) -> Change:
        sample, tokenizing = samples[0], change.tokenizing or change.source.tokenizing
        if "input_ids" not in sample.arrays():
            return super().joined_change(change, samples, calls)
        call = CallText("tokenizer", ("prompt",), {"return_tensors": "'pt'"}) if tokenizing is None else tokenizing.call
        call = replace(call, function=call.function.removesuffix(".encode"))
        if tokenizing is None or sample.mask() is None:
            settings = {name: text for name, text in change.call.keywords.items() if name not in sample.arrays()}
            spread = [arg for arg in change.call.args if arg.startswith("**") and "input_ids" not in sample.kwargs]
            new_call = CallText(change.call.function, ("**tokens", *spread), settings)
            change = change.but(tokenizing=Tokenizing(call, (f"tokens = {CALL_MARK}",)), new_call=new_call)
            change = change.but(feed=None, before=())
        if self.pads_on_left:
            tokenizer = call.function
            pad_token = f"{tokenizer}.pad_token = {tokenizer}.pad_token or {tokenizer}.eos_token"
            change = change.with_once(f"{tokenizer}.padding_side = 'left'", pad_token)
        change = change.with_remark("The rows of outputs are padded: decode them with skip_special_tokens=True.")
        return super().joined_change(change, [_with_mask(one) for one in samples], calls)

    def outputs(self, result: Any, given: Inputs, samples: Sequence[Inputs]) -> list[Output]:
        sequences = getattr(result, "sequences", result)
        if not is_tensor(sequences):
            return [Output(list(leaves_of(result))) for _ in samples]
        prompt = given.arrays().get("input_ids") if self.pads_on_left else None
        rows = sequences[:, 0 if prompt is None else prompt.shape[1] :].tolist()
        ends = _as_list(self._setting(given, "eos_token_id"))
        leaves = [Leaf(TOKENS, np.array(_up_to_the_end(row, ends, int(not self.pads_on_left)))) for row in rows]
        for_each_input = len(leaves) // self.rows(given)
        outputs = []
        for sample in samples:
            count = self.rows(sample) * for_each_input
            outputs.append(Output(leaves[:count]))
            del leaves[:count]
        return outputs

    def _setting(self, inputs: Inputs, name: str) -> Any:
        for config in (inputs.kwargs.get("generation_config"), self.kept.model.generation_config):
            if (value := inputs.kwargs.get(name, getattr(config, name, None))) is not None:
                return value
        return None


def _with_mask(sample: Inputs) -> Inputs:
    tokens = sample.arrays().get("input_ids")
    if tokens is None or sample.mask() is not None:
        return sample
    return replace(sample, kwargs=sample.kwargs | {"attention_mask": tokens.new_ones(tokens.shape)})


def _as_list(tokens: Any) -> list[int]:
    if tokens is None:
        return []
    return [int(token) for token in np.ravel(tokens)]


def _up_to_the_end(row: list[int], ends: list[int], first: int) -> list[int]:
    """What follows the end token is padding. A decoder may also start with it, so the search begins at `first`."""
    for at in range(first, len(row)):
        if row[at] in ends:
            return row[: at + 1]
    return row
