"""CTranslate2: the calls that wait for the model. Its constructors are in its row of the table."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import first_argument
from pipeinstr.adapters.nested_models import networks
from pipeinstr.adapters.predictions import prediction
from pipeinstr.hooks.patch import Patch, Patches
from pipeinstr.record.recorder import Recorder

_BATCH_METHODS = (
    "Translator.translate_batch",
    "Translator.score_batch",
    "Generator.generate_batch",
    "Generator.score_batch",
    "Generator.forward_batch",
    "Encoder.forward_batch",
    "Whisper.encode",
    "Whisper.generate",
    "Whisper.detect_language",
    "Whisper.align",
)
_ITERABLE_METHODS = (
    "Translator.translate_iterable",
    "Translator.score_iterable",
    "Generator.generate_iterable",
    "Generator.score_iterable",
)
_FILE_METHODS = ("Translator.translate_file", "Translator.score_file")
_TOKEN_METHODS = ("Translator.generate_tokens", "Generator.generate_tokens")
_INPUT_KEYWORDS = ("source", "start_tokens", "tokens", "inputs", "features", "prompt")


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        *(_prediction(method, _examples) for method in _BATCH_METHODS + _ITERABLE_METHODS),
        *(_prediction(method, _prompts) for method in _TOKEN_METHODS),
        *(_prediction(method, None) for method in _FILE_METHODS),
    ]


def _prediction(method: str, items: Callable[..., int] | None) -> Patch:
    return prediction(f"ctranslate2._ext:{method}", family=networks, items=items, applies=_waits_for_the_model)


def _waits_for_the_model(*_: Any, **kwargs: Any) -> bool:
    """An asynchronous call only queues its batch. The methods that yield are made of such calls."""
    return not kwargs.get("asynchronous")


def _examples(_: Any, /, *args: Any, **kwargs: Any) -> int:
    """0 for an iterator, which only reading would count."""
    inputs = first_argument(args, kwargs, *_INPUT_KEYWORDS)
    if isinstance(inputs, list | tuple):
        return len(inputs)
    shape = inputs.shape if type(inputs).__name__ == "StorageView" else ()
    return int(shape[0]) if shape else 0


def _prompts(_: Any, /, *args: Any, **kwargs: Any) -> int:
    """`generate_tokens` takes the tokens of one prompt, or a list of prompts."""
    prompt = first_argument(args, kwargs, *_INPUT_KEYWORDS)
    return len(prompt) if isinstance(prompt, list) and prompt and isinstance(prompt[0], list) else 1
