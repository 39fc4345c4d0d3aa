"""transformers pipelines, for every task."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import (
    add_to_callers_items,
    count_batch,
    remember_batch_size,
    token_counts,
)
from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed, timed_result
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_BASE = "transformers.pipelines.base"
_names = ModelNames()


def _name(pipeline: Any, /, *_: Any, **__: Any) -> str:
    return _names.by_source(type(pipeline).__qualname__, getattr(pipeline.model, "name_or_path", None)).text()


def _remember_batch_size(call: Call, pipeline: Any, /, *_: Any, **kwargs: Any) -> None:
    remember_batch_size(call, kwargs.get("batch_size") or pipeline._batch_size)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        timed(f"{_BASE}:Pipeline", name=_name, before=_remember_batch_size),
        timed(f"{_BASE}:Pipeline.preprocess", name="preprocess", stage=PREPROCESSING),
        timed_result(f"{_BASE}:pad_collate_fn", name="collate", stage=PREPROCESSING),
        timed(
            f"{_BASE}:Pipeline.forward",
            name="forward",
            stage=INFERENCE,
            before=lambda call, _, model_inputs, /, *args, **kwargs: count_batch(call, model_inputs),
            counters=lambda result, _, model_inputs, /, *args, **kwargs: token_counts(model_inputs),
        ),
        # Inputs are counted here, since this runs once for each, in this process, however they are chunked.
        timed(
            f"{_BASE}:Pipeline.postprocess",
            name="postprocess",
            stage=POSTPROCESSING,
            before=lambda call, /, *args, **kwargs: add_to_callers_items(call, 1),
        ),
    ]
