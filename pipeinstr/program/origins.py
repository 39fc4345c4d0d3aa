"""Whose code is whose, in this process."""

from __future__ import annotations

import os
import sys
from functools import cache

from pipeinstr.instrument import wrappers
from pipeinstr.model.frames import Origins


@cache
def origins_here(own_packages: tuple[str, ...] = ()) -> Origins:
    own = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    libraries = [os.path.dirname(os.__file__) + os.sep, os.path.join(sys.prefix, "bin") + os.sep]
    return Origins(own + os.sep, libraries, sys.argv[:1] == ["-c"], sorted(wrappers.timing_lines()), list(own_packages))
