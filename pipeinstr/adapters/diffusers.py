"""diffusers pipelines. The denoiser is timed as any torch module is."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.loading import from_pretrained
from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed
from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_PIPELINE = "diffusers.pipelines.pipeline_utils:DiffusionPipeline"
_MODEL = "diffusers.models.modeling_utils:ModelMixin"
_IMAGES = "diffusers.image_processor:VaeImageProcessor"
_PRETRAINED = (
    "pipelines.pipeline_utils:DiffusionPipeline",
    "pipelines.auto_pipeline:AutoPipelineForText2Image",
    "pipelines.auto_pipeline:AutoPipelineForImage2Image",
    "pipelines.auto_pipeline:AutoPipelineForInpainting",
    "models.modeling_utils:ModelMixin",
    "models.auto_model:AutoModel",
    "schedulers.scheduling_utils:SchedulerMixin",
)


def _count_outputs(call: Call, result: Any, /, *_: Any, **__: Any) -> None:
    outputs = result
    if isinstance(result, dict):
        outputs = next(iter(result.values()))
    elif isinstance(result, tuple):
        outputs = result[0]
    call.add_items(len(outputs) if hasattr(outputs, "__len__") else 1)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        timed(f"{_PIPELINE}.__call__", only_in_subclasses=True, after=_count_outputs),
        timed(f"{_PIPELINE}.encode_prompt", name="encode prompt", stage=PREPROCESSING, only_in_subclasses=True),
        timed(f"{_IMAGES}.preprocess", name="preprocess", stage=PREPROCESSING),
        timed(f"{_MODEL}.encode", stage=PREPROCESSING, only_in_subclasses=True),
        timed(
            "diffusers.schedulers.scheduling_utils:SchedulerMixin.step",
            name="scheduler step",
            stage=POSTPROCESSING,
            only_in_subclasses=True,
        ),
        timed(f"{_MODEL}.decode", stage=POSTPROCESSING, only_in_subclasses=True),
        timed(f"{_IMAGES}.postprocess", name="postprocess", stage=POSTPROCESSING),
        *(from_pretrained(f"diffusers.{cls}") for cls in _PRETRAINED),
    ]
