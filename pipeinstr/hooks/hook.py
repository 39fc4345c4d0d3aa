"""Declarations of what to time in code that is not the user's to edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any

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


@dataclass(frozen=True, kw_only=True)
class BuiltInHook(Hook):
    """What the built-in adapters need besides. The functions get a Call first, then the call's arguments."""

    only_in_subclasses: bool = False  # the base class need not have the method
    unless_staged: bool = False  # not inside an operation that has a stage
    times_result: bool = False  # time the function that the target returns, not the target
    is_optional: bool = False  # a version that lacks the target is no misfit
    before: Callable[..., None] | None = None
    after: Callable[..., None] | None = None  # gets the result after the Call


@dataclass(frozen=True, kw_only=True)
class LoadingHook(Hook):
    """Times what loads a model. Such a call is no iteration, and a version that lacks the target is no misfit."""

    name: str | Callable[..., Any] | None = None  # a function gives None for a call that is not to be timed
    in_subclasses: bool = True
    is_optional: bool = True


@dataclass(frozen=True)
class Surround:
    """Runs the target inside `manager(Call, *arguments)`, untimed. A function that this gives sees the result."""

    target: str
    manager: Callable[..., AbstractContextManager[Any]]
    in_subclasses: bool = False
    is_optional: bool = False
