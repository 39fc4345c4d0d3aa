"""A task of the user's is followed from when it is made, so that its time before the first timed call counts too."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if recorder.locator is None:
        return []
    return [Patch("asyncio.base_events:BaseEventLoop.create_task", _following_tasks, in_subclasses=False)]


def _following_tasks(original: Function, placement: Placement) -> Function:
    locator = placement.recorder.locator

    def follow(task: Any) -> None:
        try:
            locator.follow_task(task)
        except Exception as error:
            warn_of_fault("follow a task", error)

    def create_task(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        task = original(self, *args, **kwargs)
        # An eager task may have ended already, and asking it for its coroutine then crashes Python 3.12.1.
        if not task.done():
            follow(task)
        return task

    return disguise(create_task, original)
