"""Work given to a ThreadPoolExecutor keeps its parent."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [Patch("concurrent.futures.thread:ThreadPoolExecutor.submit", _keeping_parent, in_subclasses=False)]


def _keeping_parent(original: Function, placement: Placement) -> Function:
    recorder, bound = placement.recorder, Bound

    def submit(self: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder.current.get() is not None:
            fn = bound(recorder, fn)
        return original(self, fn, *args, **kwargs)

    return disguise(submit, original)
