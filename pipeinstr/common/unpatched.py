"""Private copies of `_thread` and `time`, for code that must not call the program's replacements.

gevent and eventlet turn threads into greenlets, mock counts calls to `time.sleep`, and freezegun stops the clock. All
of them assign to the attributes of the modules in `sys.modules`, before or after we are imported. A built-in module
can be made a second time, with all its original functions, and nobody else holds that copy.
"""

from __future__ import annotations

from _frozen_importlib import BuiltinImporter, ModuleSpec  # `importlib` itself imports `warnings`

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["is_real_clock", "thread", "time"]


def is_real_clock(clock: object) -> bool:
    return type(clock) is type(len) and getattr(clock, "__name__", "") == "perf_counter_ns"


def _private_copy(name: str) -> Any:
    module = BuiltinImporter.create_module(ModuleSpec(name, None))
    assert module is not None
    BuiltinImporter.exec_module(module)
    return module


if TYPE_CHECKING:
    import _thread as thread
    import time
else:
    thread, time = _private_copy("_thread"), _private_copy("time")
