"""onnxruntime: a row for each model, named after its file."""

from __future__ import annotations

import os
from typing import Any

from pipeinstr.adapters.common import batch_of, model_name, token_counts
from pipeinstr.instrument.hook import Hook
from pipeinstr.model.labels import INFERENCE

_SESSION = "onnxruntime.capi.onnxruntime_inference_collection:Session"


def _name(session: Any, /, *_: Any, **__: Any) -> str:
    path = getattr(session, "_model_path", None)
    if path:
        return model_name(os.path.basename(os.fsdecode(path)), path)
    return model_name("ONNX model", hash(getattr(session, "_model_bytes", None)))


def _feed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[2] if len(args) > 2 else kwargs.get("input_feed")


HOOKS = [
    Hook(
        f"{_SESSION}.run",
        name=_name,
        stage=INFERENCE,
        items=lambda *args, **kwargs: batch_of(_feed(args, kwargs)) or 1,
        counters=lambda _, /, *args, **kwargs: token_counts(_feed(args, kwargs)),
    ),
    *(
        Hook(f"{_SESSION}.run_with_{inputs}", name=_name, stage=INFERENCE)
        for inputs in ("ort_values", "iobinding", "ortvaluevector")
    ),
]
