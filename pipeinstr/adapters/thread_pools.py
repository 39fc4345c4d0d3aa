"""Work given to a ThreadPoolExecutor keeps its parent."""

from __future__ import annotations

from typing import Any

from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.wrappers import disguise
from pipeinstr.record.recorder import Recorder


def install(recorder: Recorder, module: Any) -> None:
    original, bound = module.ThreadPoolExecutor.submit, Bound

    def submit(self: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(self, fn if recorder.current.get() is None else bound(recorder, fn), *args, **kwargs)

    module.ThreadPoolExecutor.submit = disguise(submit, original)
