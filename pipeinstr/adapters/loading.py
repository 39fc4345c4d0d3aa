"""The usual ways to load a model. Only the outermost such call gets a row, and no hook inside it does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pipeinstr.adapters.nested_models import is_training
from pipeinstr.hooks.patch import Patch
from pipeinstr.hooks.timed_calls import timed_load


def from_pretrained(class_target: str) -> Patch:
    def name(cls: type, /, *_: Any, **__: Any) -> str:
        return f"{cls.__name__}.from_pretrained"

    return timed_load(f"{class_target}.from_pretrained", name)


def constructor(class_target: str) -> Patch:
    def name(instance: Any, /, *_: Any, **__: Any) -> str:
        return f"{type(instance).__name__}()"

    return timed_load(f"{class_target}.__init__", name)


def load_unless_training(target: str, name: str, applies: Callable[..., bool] | None = None) -> Patch:
    """Training reloads its own model, to go on from it or to free its data. `applies` gets a call's arguments."""

    def name_unless_training(*args: Any, **kwargs: Any) -> str | None:
        if applies is not None and not applies(*args, **kwargs):
            return None
        return None if is_training() else name

    return timed_load(target, name_unless_training)
