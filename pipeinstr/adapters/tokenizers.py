"""The tokenizers package, where a script calls it itself.

Its rows are named as those of transformers' tokenizers, and a hook directly under its own name gets no second row.
The class is written in Rust but allows changes, so its instances stay what they are.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed, timed_load
from pipeinstr.model.labels import PADDED_TOKENS, PAST_THE_LONGEST, REAL_TOKENS
from pipeinstr.record.recorder import Recorder

_TOKENIZER = "tokenizers:Tokenizer"


def _token_counts(result: Any, tokenizer: Any, /, *_: Any, **__: Any) -> dict[str, float]:
    encodings = result if isinstance(result, list) else [result]
    padded = sum(map(len, encodings))
    if not tokenizer.padding:
        return {REAL_TOKENS: padded, PADDED_TOKENS: padded}
    lengths = [len(encoding) - encoding.attention_mask.count(0) for encoding in encodings]
    counts: dict[str, float] = {REAL_TOKENS: sum(lengths), PADDED_TOKENS: padded}
    past_the_longest = padded - len(lengths) * max(lengths, default=0)
    if past_the_longest > 0:
        counts[PAST_THE_LONGEST] = past_the_longest
    return counts


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    encoding = partial(timed, name="tokenize", unless_staged=True, counters=_token_counts)
    decoding = partial(timed, name="detokenize", unless_staged=True)
    return [
        encoding(f"{_TOKENIZER}.encode"),
        encoding(f"{_TOKENIZER}.encode_batch"),
        encoding(f"{_TOKENIZER}.encode_batch_fast", is_optional=True),
        decoding(f"{_TOKENIZER}.decode"),
        decoding(f"{_TOKENIZER}.decode_batch"),
        timed_load(f"{_TOKENIZER}.from_pretrained", "Tokenizer.from_pretrained"),
        timed_load(f"{_TOKENIZER}.from_file", "Tokenizer.from_file"),
    ]
