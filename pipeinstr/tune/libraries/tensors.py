"""Calls that take arrays with one row for each input: torch modules, and the base of `generate` and onnxruntime."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeinstr.tune.call_source import CallText
from pipeinstr.tune.change import Change
from pipeinstr.tune.inputs import Inputs, concatenated, is_tensor, on_host, padded
from pipeinstr.tune.libraries.library import Library, loop_over
from pipeinstr.tune.outputs import Leaf, Output, leaves_of


class TakesArrays(Library):
    pads_on_left = False

    def rows(self, inputs: Inputs) -> int:
        first = next(iter(inputs.arrays().values()), None)
        return len(first) if first is not None and first.ndim > 1 else 1

    def why_not_joined(self, samples: Sequence[Inputs]) -> str | None:
        if len({sample.settings() for sample in samples}) > 1:
            return "its calls differ in more than their arrays"
        for sample in samples:
            arrays = sample.arrays().values()
            if not arrays or any(array.ndim < 2 or len(array) != self.rows(sample) for array in arrays):
                return "its arguments do not all have one row for each input"
        if len({_shapes_past_tokens(sample) for sample in samples}) > 1:
            return "its inputs differ in shape, and have no attention mask to allow padding"
        return None

    def joined(self, samples: Sequence[Inputs]) -> Inputs:
        arrays = [sample.arrays() for sample in samples]
        masks = [sample.mask() for sample in samples]
        longest = 0 if masks[0] is None else max(mask.shape[1] for mask in masks)

        def join(name: str, _: Any) -> Any:
            parts = [one[name] for one in arrays]
            if len({part.shape[1] for part in parts}) > 1:
                filler = self.pad_token() if name == "input_ids" else 0
                parts = [padded(part, longest, filler, self.pads_on_left) for part in parts]
            return concatenated(parts)

        return samples[0].mapped(join)

    def pad_token(self) -> int:
        """Some models find a text's end, or its positions, by this token and not by the mask."""
        token = getattr(getattr(self.kept.model, "config", None), "pad_token_id", None)
        return token if isinstance(token, int) else 0

    def joined_change(self, change: Change, samples: Sequence[Inputs], calls: int) -> Change:
        sample, tokenizing = samples[0], change.tokenizing or change.source.tokenizing
        if tokenizing is not None and sample.mask() is not None:
            change, call = self._tokenizing_batches(change, tokenizing.call, samples, calls)
            return change.but(tokenizing=replace(tokenizing, call=call))
        arrays = sample.arrays()
        is_torch = is_tensor(next(iter(arrays.values())))
        if _needs_padding(samples):
            made_up = CallText("tokenizer", ("text",), {"return_tensors": "'pt'" if is_torch else "'np'"})
            change, call = self._tokenizing_batches(change, made_up, samples, calls)
            return change.with_feed(sample).but(feed=f"dict({call})")
        change = change.importing("import torch" if is_torch else "import numpy as np")
        join = "torch.cat" if is_torch else "np.concatenate"
        if len(arrays) == 1 and sample.args and next(iter(arrays.values())) is sample.args[0] and change.call.args:
            change, batch = loop_over(change, change.call.args[0], calls)
            return change.but(new_call=change.call.with_first(f"{join}({batch})"))
        change = change.with_feed(sample)
        change, batch = loop_over(change, str(change.feed), calls)
        first = batch.partition("[")[0]
        return change.but(feed=f"{{name: {join}([one[name] for one in {batch}]) for name in {first}[0]}}")

    def _tokenizing_batches(
        self, change: Change, call: CallText, samples: Sequence[Inputs], calls: int
    ) -> tuple[Change, CallText]:
        """With the loop, and the tokenizer's call for one batch."""
        rows = max(map(self.rows, samples))
        is_flat = rows > 1 or call.args[0].startswith("[")
        change, batch = loop_over(change, call.args[0], calls * rows, "all_texts", is_flat)
        args = [batch]
        for pair in call.args[1:2]:
            if not pair.startswith("**"):
                change = change.with_remark(f"pairs is a list of what each pass had as: {pair}")
                args.append(f"pairs[batch_start : batch_start + {calls * rows}]")
        call = replace(call, args=(*args, *call.args[len(args) :]))
        if call.keywords.get("padding", "False") == "False":
            call = call.with_keywords(padding="'longest'")
        return change, call

    def outputs(self, result: Any, given: Inputs, samples: Sequence[Inputs]) -> list[Output]:
        leaves = list(leaves_of(result))
        mask = None if given.mask() is None else on_host(given.mask())
        if len(samples) == 1:
            return [Output(leaves, mask)]
        return split_by_rows(leaves, [self.rows(sample) for sample in samples], mask)


class Module(TakesArrays):
    def parameter_names(self) -> tuple[str, ...]:
        model = getattr(self.kept.model, "_orig_mod", self.kept.model)
        method = "forward" if self.kept.method == "__call__" else self.kept.method
        try:
            parameters = inspect.signature(getattr(model, method)).parameters.values()
        except (TypeError, ValueError):
            return ()
        return tuple(one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD)


def split_by_rows(leaves: list[Leaf], counts: list[int], mask: np.ndarray | None = None) -> list[Output]:
    """A leaf that has no row for each input goes whole to each, where it is then found to differ."""
    outputs, start = [], 0
    for count in counts:
        rows = slice(start, start + count)
        parts = []
        for name, values in leaves:
            has_rows = values is not None and values.shape[:1] == (sum(counts),)
            parts.append(Leaf(name, values[rows] if values is not None and has_rows else values))
        outputs.append(Output(parts, None if mask is None else mask[rows]))
        start += count
    return outputs


def _needs_padding(samples: Sequence[Inputs]) -> bool:
    return len({tuple(array.shape[1] for array in sample.arrays().values()) for sample in samples}) > 1


def _shapes_past_tokens(sample: Inputs) -> tuple[tuple[int, ...], ...]:
    """What has to be the same in calls that are joined."""
    mask = sample.mask()
    shapes = []
    for array in sample.arrays().values():
        has_tokens = mask is not None and array.shape[:2] == mask.shape
        shapes.append(tuple(array.shape[2 if has_tokens else 1 :]))
    return tuple(shapes)
