"""The private parts of torch.compile that the hooks on modules need, in each of their forms since torch 2.3."""

from __future__ import annotations

import sys
from collections.abc import Callable

from pipeinstr.instrument.wrappers import Function


def hide_from_dynamo(function: Function) -> None:
    """Dynamo starts no graph at this function, though it still follows calls to it."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "skip_code"):  # up to torch 2.6
        frames.skip_code(function.__code__)
    else:
        skip_this_frame = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, skip_this_frame)


def dynamo_callback_getter() -> Callable[[], object]:
    """A function whose result is true while dynamo would compile the next function that this thread calls."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "get_eval_frame_callback"):
        return frames.get_eval_frame_callback  # type: ignore[no-any-return]
    swap = frames.set_eval_frame

    def get_callback() -> object:
        """An older torch tells the callback only in exchange for another."""
        callback = swap(None)
        if callback is not None:
            swap(callback)
        return callback

    hide_from_dynamo(get_callback)
    return get_callback
