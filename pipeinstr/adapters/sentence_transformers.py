"""sentence-transformers: embeddings and reranking."""

from __future__ import annotations

from typing import Any

from pipeinstr.adapters.common import count_batch, model_name, remember_batch_size, token_counts
from pipeinstr.instrument.hook import BuiltInHook as Hook
from pipeinstr.instrument.hook import Call
from pipeinstr.model.labels import INFERENCE, PREPROCESSING

_MODEL = "sentence_transformers.base.model:BaseModel"
_DEFAULT_BATCH_SIZE = 32


def _entry_point(method: str) -> Hook:
    def name(model: Any, /, *_: Any, **__: Any) -> str:
        source = getattr(getattr(model, "model_card_data", None), "base_model", None)
        return model_name(f"{type(model).__qualname__}.{method}", source)

    return Hook(
        f"{_MODEL}.{method}",
        name=name,
        only_in_subclasses=True,
        items=_inputs,
        before=_remember_batch_size,
    )


def _remember_batch_size(call: Call, /, *_: Any, **kwargs: Any) -> None:
    # The library passes its own default on by keyword, so that size is not known to be the user's wish.
    if kwargs.get("batch_size") != _DEFAULT_BATCH_SIZE:
        remember_batch_size(call, kwargs.get("batch_size"))


def _inputs(model: Any, /, *args: Any, **kwargs: Any) -> int:
    inputs = args[0] if args else kwargs.get("inputs", kwargs.get("sentences"))
    return len(inputs) if hasattr(inputs, "__len__") and not model.is_singular_input(inputs) else 1  # type: ignore[arg-type]


HOOKS = [
    _entry_point("encode"),
    _entry_point("predict"),
    Hook(
        f"{_MODEL}.preprocess",
        name="preprocess",
        stage=PREPROCESSING,
        counters=lambda features, /, *args, **kwargs: token_counts(features),
    ),
    Hook(
        f"{_MODEL}.__call__",
        name="forward",
        stage=INFERENCE,
        before=lambda call, _, /, *args, **kwargs: count_batch(call, [*args, kwargs]),
    ),
]
