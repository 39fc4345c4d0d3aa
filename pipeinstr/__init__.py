"""Shows where an inference pipeline's time goes. Only the names in `__all__` are public."""

from __future__ import annotations

from pipeinstr.facade import Benchmark, benchmark
from pipeinstr.labels import (
    ENTRY_POINT_NAME,
    add_inference_operations,
    get_inference_operations,
    set_inference_operations,
)
from pipeinstr.version import VERSION

TYPE_CHECKING = False  # importing typing would cost more than the rest of this import
if TYPE_CHECKING:
    from pipeinstr.instrument.hook import Hook
    from pipeinstr.loading import load, merge
    from pipeinstr.report import Report

__version__ = VERSION
__all__ = [
    "ENTRY_POINT_NAME",
    "Benchmark",
    "Hook",
    "Report",
    "add_inference_operations",
    "benchmark",
    "get_inference_operations",
    "load",
    "merge",
    "set_inference_operations",
]

_LAZY = {
    "Hook": "pipeinstr.instrument.hook",
    "Report": "pipeinstr.report",
    "load": "pipeinstr.loading",
    "merge": "pipeinstr.loading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'pipeinstr' has no attribute {name!r}")
        return getattr(__import__(_LAZY[name], fromlist=[name]), name)
