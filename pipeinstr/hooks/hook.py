"""The public way to say what to time in code that is not the user's to edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

from pipeinstr.config import split_target
from pipeinstr.model.labels import check_stage


@dataclass(frozen=True)
class Hook:
    """Times `module:qualname` once the program imports `module`, with the overrides in all subclasses.

    A class means its `__call__`, and `Class.*` its public methods. `name` and `items` may be functions of the call's
    arguments. `counters` is a function of the result followed by the arguments, and returns amounts by name.
    """

    target: str
    _: KW_ONLY
    name: str | Callable[..., str] | None = None
    stage: str | None = None
    items: float | Callable[..., float] | None = None
    counters: Callable[..., Mapping[str, float]] | None = None

    def __post_init__(self) -> None:
        if split_target(self.target) is None:
            raise ValueError(f"a hook's target is module:qualname, not {self.target!r}")
        check_stage(self.stage)
