"""Work given to a ThreadPoolExecutor keeps its parent. Outside any timed call, it is tied to the place that gave it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [Patch("concurrent.futures.thread:ThreadPoolExecutor.submit", _keeping_parent, in_subclasses=False)]


def _keeping_parent(original: Function, placement: Placement) -> Function:
    recorder = placement.recorder

    def tied(function: Function) -> Function:
        if recorder.current.get() is not None:
            return Bound(recorder, function)
        if recorder.locator is not None:
            try:
                return recorder.as_own_time(recorder.locator.hand_over, function)  # type: ignore[no-any-return]
            except Exception as error:
                warn_of_fault("follow a job to its thread", error)
        return function

    def submit(self: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(self, tied(fn), *args, **kwargs)

    return disguise(submit, original)
