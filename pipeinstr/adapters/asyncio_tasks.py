"""A task of the user's is followed from when it is made, so that its time before the first timed call counts too."""

from __future__ import annotations

from typing import Any

from pipeinstr.instrument.wrappers import disguise
from pipeinstr.record.recorder import Recorder


def install(recorder: Recorder, module: Any) -> None:
    original, locator = module.BaseEventLoop.create_task, recorder.locator

    def create_task(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        task = original(self, *args, **kwargs)
        # An eager task may have ended already, and asking it for its coroutine then crashes Python 3.12.1.
        if not task.done():
            locator.follow_task(task)
        return task

    if locator is not None:
        module.BaseEventLoop.create_task = disguise(create_task, original)
