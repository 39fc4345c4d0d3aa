"""diffusers pipelines. The denoiser is timed as any torch module is."""

from __future__ import annotations

from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.hook import BuiltInHook as Hook
from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING

_PIPELINE = "diffusers.pipelines.pipeline_utils:DiffusionPipeline"
_MODEL = "diffusers.models.modeling_utils:ModelMixin"
_IMAGES = "diffusers.image_processor:VaeImageProcessor"


def _count_outputs(call: Call, result: Any, /, *_: Any, **__: Any) -> None:
    outputs = (
        next(iter(result.values() if isinstance(result, dict) else result))
        if isinstance(result, dict | tuple)
        else result
    )
    call.add_items(len(outputs) if hasattr(outputs, "__len__") else 1)


HOOKS = [
    Hook(f"{_PIPELINE}.__call__", only_in_subclasses=True, after=_count_outputs),
    Hook(f"{_PIPELINE}.encode_prompt", name="encode prompt", stage=PREPROCESSING, only_in_subclasses=True),
    Hook(f"{_IMAGES}.preprocess", name="preprocess", stage=PREPROCESSING),
    Hook(f"{_MODEL}.encode", stage=PREPROCESSING, only_in_subclasses=True),
    Hook(
        "diffusers.schedulers.scheduling_utils:SchedulerMixin.step",
        name="scheduler step",
        stage=POSTPROCESSING,
        only_in_subclasses=True,
    ),
    Hook(f"{_MODEL}.decode", stage=POSTPROCESSING, only_in_subclasses=True),
    Hook(f"{_IMAGES}.postprocess", name="postprocess", stage=POSTPROCESSING),
]
