"""Whether the program has started Metal, found out without starting it.

torch has no `mps.is_initialized`. Its `is_available` starts Metal, which a child that is forked later cannot use.
"""

from __future__ import annotations

import re
import sys
from functools import cache, lru_cache
from typing import Any

from pipeinstr.common.private_imports import privately

# macOS loads the GPU's driver when a process first asks for a Metal device.
_DRIVER = re.compile(rb"/Extensions/[^/]*(Metal|MTLDriver)[^/]*\.bundle/")
_is_inherited = False


def is_started(torch: Any) -> bool:
    if sys.platform != "darwin" or _is_inherited:
        return False
    is_available = torch.backends.mps.is_available
    was_asked = hasattr(is_available, "cache_info") and is_available.cache_info().currsize
    return bool(was_asked or _has_driver(_loader()._dyld_image_count()))


def after_fork() -> None:
    """A child can crash at any call to the Metal that its parent started."""
    global _is_inherited
    _is_inherited = sys.platform == "darwin" and _has_driver(_loader()._dyld_image_count())


@lru_cache(maxsize=1)
def _has_driver(libraries: int) -> bool:
    return any(_DRIVER.search(_loader()._dyld_get_image_name(at) or b"") for at in range(libraries))


@cache
def _loader() -> Any:
    with privately:
        import ctypes

    system = ctypes.CDLL(None)
    system._dyld_get_image_name.restype = ctypes.c_char_p
    return system
