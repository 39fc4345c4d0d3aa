"""onnxruntime: a row for each model, named after its file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pipeinstr.adapters.common import batch_of, model_name, token_counts
from pipeinstr.instrument.hook import BuiltInHook as Hook
from pipeinstr.instrument.hook import Call
from pipeinstr.model.evidence import THREADS
from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.recorder import Recorder

_SESSION = "onnxruntime.capi.onnxruntime_inference_collection:Session"
_looked_at: WeakSet[Any] = WeakSet()


def install(recorder: Recorder, _: Any) -> None:
    recorder.forgetters.append(_looked_at.clear)


def _name(session: Any, /, *_: Any, **__: Any) -> str:
    path = getattr(session, "_model_path", None)
    if path:
        return model_name(os.path.basename(os.fsdecode(path)), path)
    return model_name("ONNX model", hash(getattr(session, "_model_bytes", None)))


def _feed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[2] if len(args) > 2 else kwargs.get("input_feed")


def _look_at_threads(call: Call, _: Any, session: Any, /, *args: Any, **kwargs: Any) -> None:
    """onnxruntime has a pool of its own, and ignores OMP_NUM_THREADS."""
    if session not in _looked_at:
        _looked_at.add(session)
        if session.get_providers()[:1] == ["CPUExecutionProvider"]:
            call.observe(THREADS, "onnxruntime", amount=session.get_session_options().intra_op_num_threads or _cores())


def _cores() -> int:
    """Its default: a thread for each physical core of the machine, however few the process may use."""
    folders = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/thread_siblings_list")
    return len({siblings.read_text() for siblings in folders})


HOOKS = [
    Hook(
        f"{_SESSION}.run",
        name=_name,
        stage=INFERENCE,
        after=_look_at_threads,
        items=lambda *args, **kwargs: batch_of(_feed(args, kwargs)) or 1,
        counters=lambda _, /, *args, **kwargs: token_counts(_feed(args, kwargs)),
    ),
    *(
        Hook(f"{_SESSION}.run_with_{inputs}", name=_name, stage=INFERENCE)
        for inputs in ("ort_values", "iobinding", "ortvaluevector")
    ),
]
