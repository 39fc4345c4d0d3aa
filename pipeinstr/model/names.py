"""What an operation's name says of it."""

from __future__ import annotations

import re


def is_named_like_inference(name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]", name)
    return bool(words) and words[-1].lower() in ("forward", "infer", "inference")
