"""Looks at whether `generate` uses its cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.untimed_calls import around
from pipeinstr.model.evidence import NoKvCache
from pipeinstr.record.recorder import Recorder


@contextmanager
def _decoding(call: Call, model: Any, /, *args: Any, **kwargs: Any) -> Iterator[None]:
    """By now the arguments, the generation config and the model's config have all had their say."""
    if kwargs.get("use_cache") is False:
        call.observe(NoKvCache(type(model).__name__))
    yield


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        around(f"transformers.generation.utils:GenerationMixin.{name}", _decoding)
        for name in ("_sample", "_beam_search")
    ]
