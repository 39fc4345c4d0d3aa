"""transformers tokenizers and processors that a script calls itself."""

from __future__ import annotations

from pipeinstr.adapters.batch_sizes import token_counts
from pipeinstr.hooks.hook import BuiltInHook as Hook
from pipeinstr.model.labels import PREPROCESSING

_TOKENIZER = "transformers.tokenization_utils_base:PreTrainedTokenizerBase"

HOOKS = [
    Hook(_TOKENIZER, name="tokenize", unless_staged=True, counters=lambda result, /, *_, **__: token_counts(result)),
    Hook(f"{_TOKENIZER}.decode", name="detokenize", unless_staged=True),
    Hook(f"{_TOKENIZER}.batch_decode", name="detokenize", unless_staged=True),
    Hook(
        "transformers.processing_utils:ProcessorMixin.__call__",
        name="process inputs",
        stage=PREPROCESSING,
        unless_staged=True,
        only_in_subclasses=True,
    ),
]
