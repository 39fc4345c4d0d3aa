"""How a frame that an earlier call was made from is told from a new one."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from pipeinstr.model.stacks import NONE, UNKNOWN


def seen_before(*_: object) -> None:
    """Put in a frame's `f_trace` as a mark. Holding the frame would keep its variables alive, and its id is reused."""


def live_frames() -> list[FrameType]:
    """Those above the caller's, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def find_survivor(frames: list[FrameType], caller: Any) -> int:
    """The depth of the deepest frame that an earlier call saw too. Those below it are marked for the next."""
    if sys.gettrace() is not None:  # `f_trace` is a debugger's
        return UNKNOWN
    for at in range(caller.our_frames, len(frames)):
        if frames[at].f_trace is not None:
            return int(caller.depths[at])
        frames[at].f_trace = seen_before
    return NONE
