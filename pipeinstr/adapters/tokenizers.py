"""The tokenizers package, where a script calls it itself.

Its rows are named as those of transformers' tokenizers, and a hook directly under its own name gets no second row.
The class is written in Rust but allows changes, so its instances stay what they are.
"""

from __future__ import annotations

from typing import Any

from pipeinstr.hooks.hook import BuiltInHook as Hook
from pipeinstr.hooks.hook import LoadingHook
from pipeinstr.model.labels import PADDED_TOKENS, REAL_TOKENS

_TOKENIZER = "tokenizers:Tokenizer"


def _token_counts(result: Any, tokenizer: Any, /, *_: Any, **__: Any) -> dict[str, float]:
    encodings = result if isinstance(result, list) else [result]
    padded = sum(map(len, encodings))
    real = padded - sum(encoding.attention_mask.count(0) for encoding in encodings) if tokenizer.padding else padded
    return {REAL_TOKENS: real, PADDED_TOKENS: padded}


HOOKS = [
    *(
        Hook(f"{_TOKENIZER}.{method}", name="tokenize", unless_staged=True, counters=_token_counts, is_optional=is_new)
        for method, is_new in {"encode": False, "encode_batch": False, "encode_batch_fast": True}.items()
    ),
    *(Hook(f"{_TOKENIZER}.{method}", name="detokenize", unless_staged=True) for method in ("decode", "decode_batch")),
    *(LoadingHook(f"{_TOKENIZER}.{method}", name=f"Tokenizer.{method}") for method in ("from_pretrained", "from_file")),
]
