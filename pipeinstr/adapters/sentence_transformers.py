"""sentence-transformers: embeddings and reranking."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import count_batch, remember_batch_size, token_counts
from pipeinstr.adapters.loading import constructor
from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.hooks.call import Call
from pipeinstr.hooks.installed import has_module
from pipeinstr.hooks.patch import Patch, Patches
from pipeinstr.hooks.timed_calls import timed
from pipeinstr.model.labels import INFERENCE, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_BASE = "sentence_transformers.base.model"  # since 5.4
_DEFAULT_BATCH_SIZE = 32
_names = ModelNames()


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    classes = ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
    return [*_model_calls(), *(constructor(f"sentence_transformers:{cls}") for cls in classes)]


def _model_calls() -> list[Patch]:
    if has_module(_BASE):
        model = f"{_BASE}:BaseModel"
        return [
            _entry_point(f"{model}.encode", _is_one_input, only_in_subclasses=True),
            _entry_point(f"{model}.predict", _is_one_input, only_in_subclasses=True),
            *_steps(f"{model}.preprocess", f"{model}.__call__"),
        ]
    # Here a CrossEncoder calls its tokenizer and its model directly, and those have hooks of their own.
    model = "sentence_transformers:SentenceTransformer"
    return [
        _entry_point(f"{model}.encode", lambda _, texts: isinstance(texts, str)),
        _entry_point("sentence_transformers:CrossEncoder.predict", _is_one_pair),
        *_steps(f"{model}.tokenize", f"{model}.forward"),
    ]


def _entry_point(target: str, is_one: Callable[[Any, Any], bool], *, only_in_subclasses: bool = False) -> Patch:
    method = target.rpartition(".")[2]

    def name(model: Any, /, *_: Any, **__: Any) -> str:
        return _names.by_source(f"{type(model).__qualname__}.{method}", _source(model)).text()

    def items(model: Any, /, *args: Any, **kwargs: Any) -> int:
        inputs: Any = args[0] if args else kwargs.get("inputs", kwargs.get("sentences"))
        return len(inputs) if hasattr(inputs, "__len__") and not is_one(model, inputs) else 1

    return timed(target, name=name, only_in_subclasses=only_in_subclasses, items=items, before=_remember_batch_size)


def _source(model: Any) -> str | None:
    """What tells two models apart. The older versions keep no model card."""
    if hasattr(model, "model_card_data"):
        return getattr(model.model_card_data, "base_model", None)
    return getattr(getattr(model, "tokenizer", None), "name_or_path", None)


def _is_one_input(model: Any, inputs: Any) -> bool:
    return bool(model.is_singular_input(inputs))


def _is_one_pair(_: Any, pairs: Any) -> bool:
    return len(pairs) > 0 and isinstance(pairs[0], str)


def _remember_batch_size(call: Call, /, *_: Any, **kwargs: Any) -> None:
    # The library passes its own default on by keyword, so that size is not known to be the user's wish.
    if kwargs.get("batch_size") != _DEFAULT_BATCH_SIZE:
        remember_batch_size(call, kwargs.get("batch_size"))


def _steps(preprocess: str, forward: str) -> list[Patch]:
    return [
        timed(
            preprocess,
            name="preprocess",
            stage=PREPROCESSING,
            counters=lambda features, /, *args, **kwargs: token_counts(features),
        ),
        timed(
            forward,
            name="forward",
            stage=INFERENCE,
            before=lambda call, _, /, *args, **kwargs: count_batch(call, [*args, kwargs]),
        ),
    ]
