"""Whose code is whose, in this process."""

from __future__ import annotations

import os
import sys
from functools import cache
from types import FrameType

from pipeinstr.instrument import wrappers
from pipeinstr.model.frames import Frames, Origins
from pipeinstr.sampling.frames import frame_of


@cache
def origins_here(own_packages: tuple[str, ...] = ()) -> Origins:
    own = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    libraries = [os.path.dirname(os.__file__) + os.sep, os.path.join(sys.prefix, "bin") + os.sep]
    return Origins(own + os.sep, libraries, sys.argv[:1] == ["-c"], sorted(wrappers.timing_lines()), list(own_packages))


def frames_in_caller(origins: Origins) -> Frames:
    """From the innermost timed call inward, or all of them if that is a block, which has no frame of its own."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and origins.is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    frames = []
    while frame is not None:
        frames.append(frame_of(frame))
        frame = None if origins.is_timing(frames[-1]) else frame.f_back
    return tuple(reversed(frames))
