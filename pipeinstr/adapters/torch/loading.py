"""The calls with which torch loads a model or its weights."""

from __future__ import annotations

import sys
from itertools import islice
from traceback import walk_stack
from types import ModuleType
from typing import Any

from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed_load
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        timed_load("torch.serialization:load", _name_torch_load),
        timed_load("torch.jit._serialization:load", "torch.jit.load"),
        timed_load("torch.nn:Module.load_state_dict", "load_state_dict", in_subclasses=False),
    ]


def _name_torch_load(*_: Any, **__: Any) -> str | None:
    """Any tensor that is unpickled, such as a worker's result, goes through `torch.load` too."""
    callers = islice(walk_stack(sys._getframe()), 8)
    is_unpickling = any(frame.f_code.co_name == "_load_from_bytes" for frame, _ in callers)
    return None if is_unpickling else "torch.load"
