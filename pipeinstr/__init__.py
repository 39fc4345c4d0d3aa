"""Shows where an inference pipeline's time goes. Only the names in `__all__` are public."""

from __future__ import annotations

from pipeinstr.model.labels import (
    ENTRY_POINT_NAME,
    add_inference_operations,
    get_inference_operations,
    set_inference_operations,
)
from pipeinstr.startup.process import process as _process
from pipeinstr.version import VERSION

TYPE_CHECKING = False  # importing typing would cost more than the rest of this import
if TYPE_CHECKING:
    from pipeinstr.api import Benchmark, benchmark, prometheus_collector
    from pipeinstr.hooks.hook import Hook
    from pipeinstr.render.profile_files import summarize_trace, visualize_memory_profile
    from pipeinstr.report import Report, load, merge
    from pipeinstr.traces.one_call import generate_memory_profile, generate_model_profile

__version__ = VERSION
__all__ = [
    "ENTRY_POINT_NAME",
    "Benchmark",
    "Hook",
    "Report",
    "add_inference_operations",
    "benchmark",
    "generate_memory_profile",
    "generate_model_profile",
    "get_inference_operations",
    "load",
    "merge",
    "prometheus_collector",
    "set_inference_operations",
    "summarize_trace",
    "visualize_memory_profile",
]

_LAZY = {
    "Benchmark": "pipeinstr.api",
    "benchmark": "pipeinstr.api",
    "prometheus_collector": "pipeinstr.api",
    "generate_memory_profile": "pipeinstr.traces.one_call",
    "generate_model_profile": "pipeinstr.traces.one_call",
    "summarize_trace": "pipeinstr.render.profile_files",
    "visualize_memory_profile": "pipeinstr.render.profile_files",
    "Hook": "pipeinstr.hooks.hook",
    "load_ipython_extension": "pipeinstr.notebook.magic",
    "unload_ipython_extension": "pipeinstr.notebook.magic",
    "Report": "pipeinstr.report",
    "load": "pipeinstr.report",
    "merge": "pipeinstr.report",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'pipeinstr' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(_LAZY[name], fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_process.start()
