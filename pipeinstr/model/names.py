"""What an operation's name says of it."""

from __future__ import annotations

import re


def words_in(name: str) -> str:
    """`predictProba` and `predict_proba` both give "predict proba"."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]", name)).lower()


def is_named_like_inference(name: str) -> bool:
    return words_in(name).rpartition(" ")[2] in ("forward", "infer", "inference")
