"""Cuts off the columns in which every text has only padding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pipeinstr.tune.change import Change
from pipeinstr.tune.inputs import Inputs, is_tensor, real_columns
from pipeinstr.tune.libraries.sessions import Session
from pipeinstr.tune.libraries.tensors import TakesArrays
from pipeinstr.tune.remedy import CPU, GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.variant import Variant

_WORTH_TRYING = 0.95  # of the columns, or fewer, are left


def settings(replay: Replay) -> list[None]:
    library = replay.library
    masks = [sample.mask() for sample in replay.samples]
    if not isinstance(library, TakesArrays) or any(mask is None for mask in masks):
        return []
    left = sum(_trimmed(sample).mask().shape[1] for sample in replay.samples)
    if left > _WORTH_TRYING * sum(mask.shape[1] for mask in masks):
        return []
    if isinstance(library, Session) and library.has_fixed_size(1):
        raise Skip("the model's file fixes the length: export it with a dynamic second axis")
    return [None]


def apply(variant: Variant, _: None) -> Variant:
    change = _change(variant.change, variant.replay.samples[0])
    return variant.but("padded to the longest", transforms=(*variant.transforms, _trimmed), change=change)


def _trimmed(inputs: Inputs) -> Inputs:
    mask = inputs.mask()
    columns = real_columns(mask)

    def trim(_: str, array: Any) -> Any:
        if array.shape[:2] != mask.shape:
            return array
        part = array[:, columns]
        return part.contiguous() if is_tensor(part) else np.ascontiguousarray(part)

    return inputs.mapped(trim)


def _change(change: Change, sample: Inputs) -> Change:
    tokenizing = change.source.tokenizing
    if tokenizing is not None and "padding" in tokenizing.call.keywords:
        keywords = tokenizing.call.keywords | {"padding": "'longest'"}
        keywords.pop("pad_to_multiple_of", None)
        return change.but(tokenizing=replace(tokenizing, call=replace(tokenizing.call, keywords=keywords)))
    mask = sample.mask()
    arrays = sample.arrays()
    mask_name = next(name for name, array in arrays.items() if array is mask)
    with_tokens = tuple(name for name, array in arrays.items() if array.shape[:2] == mask.shape)
    return change.with_feed(sample).with_before(
        f"is_used = (feed[{mask_name!r}] != 0).any(0)",
        f"feed = {{**feed, **{{name: feed[name][:, is_used] for name in {with_tokens!r}}}}}",
    )


REMEDY = Remedy("trim-padding", settings, apply, runs_on=(CPU, GPU))
