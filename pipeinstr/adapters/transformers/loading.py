"""The calls with which transformers loads a model, or what goes with one."""

from __future__ import annotations

from types import ModuleType

from pipeinstr.adapters.loading import from_pretrained
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed_load
from pipeinstr.record.recorder import Recorder

_PRETRAINED = (
    "modeling_utils:PreTrainedModel",
    "configuration_utils:PretrainedConfig",
    "tokenization_utils_base:PreTrainedTokenizerBase",
    "processing_utils:ProcessorMixin",
    "image_processing_base:ImageProcessingMixin",
    "feature_extraction_utils:FeatureExtractionMixin",
    "models.auto.auto_factory:_BaseAutoModelClass",
    "models.auto.configuration_auto:AutoConfig",
    "models.auto.tokenization_auto:AutoTokenizer",
    "models.auto.processing_auto:AutoProcessor",
    "models.auto.image_processing_auto:AutoImageProcessor",
    "models.auto.video_processing_auto:AutoVideoProcessor",
    "models.auto.feature_extraction_auto:AutoFeatureExtractor",
)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        timed_load("transformers.pipelines:pipeline", "pipeline"),
        *(from_pretrained(f"transformers.{cls}") for cls in _PRETRAINED),
    ]
