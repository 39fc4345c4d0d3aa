"""transformers tokenizers and processors that a script calls itself."""

from __future__ import annotations

from types import ModuleType

from pipeinstr.adapters.batch_sizes import token_counts
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed
from pipeinstr.model.labels import PREPROCESSING
from pipeinstr.record.recorder import Recorder

_TOKENIZER = "transformers.tokenization_utils_base:PreTrainedTokenizerBase"


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        timed(
            _TOKENIZER, name="tokenize", unless_staged=True, counters=lambda result, /, *_, **__: token_counts(result)
        ),
        timed(f"{_TOKENIZER}.decode", name="detokenize", unless_staged=True),
        timed(f"{_TOKENIZER}.batch_decode", name="detokenize", unless_staged=True),
        timed(
            "transformers.processing_utils:ProcessorMixin.__call__",
            name="process inputs",
            stage=PREPROCESSING,
            unless_staged=True,
            only_in_subclasses=True,
        ),
    ]
