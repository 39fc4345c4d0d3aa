"""Reads the sequences of tokens that a model is given: how much of them is padding, and whether they grow."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pipeinstr.adapters.batch_sizes import token_counts
from pipeinstr.model.evidence import Tokens
from pipeinstr.model.labels import PADDED_TOKENS, PAST_THE_LONGEST, REAL_TOKENS

_STEPS_IN_A_ROW = 2
_MAX_TOKENS = 8192
_NO_TOKENS = re.compile(r"mask|pos|type_ids|label|target")
_CACHE = re.compile(r"past|cache|mems|^kv")


def tokens_in(model: str, inputs: Mapping[str, Any]) -> Tokens | None:
    """`inputs` are by the names of the model's parameters."""
    ids: Any = inputs.get("input_ids")
    if not _is_array(ids) or len(ids.shape) != 2:
        return None
    texts, length = ids.shape
    mask = inputs.get("attention_mask")
    if mask is None:
        return Tokens(model, texts * length, texts * length, 0, texts)
    # With a cache, the mask covers the earlier tokens too.
    counts = token_counts(inputs) if _is_array(mask) and mask.shape == ids.shape else {}
    if not counts:
        return None
    padded, real, past = (int(counts.get(name, 0)) for name in (PADDED_TOKENS, REAL_TOKENS, PAST_THE_LONGEST))
    return Tokens(model, padded, real, past, texts)


class _Sequence(NamedTuple):
    length: int
    # Hashes of its tokens, and of all but the last. Both are None on a device, where reading them would wait.
    whole: int | None
    without_last: int | None
    steps: int = 0  # the calls in a row at which it has grown


class SequenceWatcher:
    """Is shown one model's inputs call after call. It keeps no token."""

    def __init__(self) -> None:
        self._latest: dict[str, _Sequence] = {}

    def has_grown(self, inputs: Mapping[str, Any]) -> bool:
        """Whether an input has been that of the call before and one more token, several times in a row."""
        earlier, self._latest = self._latest, {}
        if any(_CACHE.search(name) and _holds_a_cache(value) for name, value in inputs.items()):
            return False
        sequences = {name: _sequence(value) for name, value in inputs.items() if not _NO_TOKENS.search(name)}
        # Beside a single new token, what grows is its mask or its positions.
        if any(sequence and sequence.length == 1 for sequence in sequences.values()):
            return False
        for name, sequence in sequences.items():
            if sequence is None:
                continue
            before = earlier.get(name)
            if before and sequence.length == before.length + 1 and sequence.without_last == before.whole:
                sequence = sequence._replace(steps=before.steps + 1)
            self._latest[name] = sequence
        return any(sequence.steps >= _STEPS_IN_A_ROW for sequence in self._latest.values())


def _holds_a_cache(value: Any) -> bool:
    return value is not None and not isinstance(value, bool)


def _is_array(value: Any) -> bool:
    """A torch tensor or a NumPy array itself. A subclass may run code of the program's."""
    kind = type(value)
    return (kind.__module__, kind.__name__) in (("torch", "Tensor"), ("numpy", "ndarray"))


def _sequence(value: Any) -> _Sequence | None:
    """The first of a batch. One column is a sequence that comes before its batch, as torch's own layers take it."""
    if not _is_array(value) or not str(value.dtype).endswith(("int32", "int64")):
        return None
    shape = tuple(value.shape)
    if len(shape) not in (1, 2) or 0 in shape:
        return None
    is_row = len(shape) == 2 and shape[1] > 1
    length = shape[1] if is_row else shape[0]
    if not getattr(value, "is_cpu", True) or length > _MAX_TOKENS:
        return _Sequence(length, None, None)
    tokens = (value[0] if is_row else value.reshape(-1)).tolist()
    return _Sequence(length, hash(tuple(tokens)), hash(tuple(tokens[:-1])))
