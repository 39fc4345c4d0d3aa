"""transformers tokenizers that a script calls itself. Their position decides their stage."""

from __future__ import annotations

from pipeinstr.adapters.common import token_counts
from pipeinstr.instrument.hook import BuiltInHook as Hook

_TOKENIZER = "transformers.tokenization_utils_base:PreTrainedTokenizerBase"

HOOKS = [
    Hook(_TOKENIZER, name="tokenize", unless_staged=True, counters=lambda result, /, *_, **__: token_counts(result)),
    Hook(f"{_TOKENIZER}.decode", name="detokenize", unless_staged=True),
    Hook(f"{_TOKENIZER}.batch_decode", name="detokenize", unless_staged=True),
]
