"""What loads a model, in each library. Only the outermost such call gets a row, and no hook inside it does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack
from typing import Any

from pipeinstr.hooks.hook import LoadingHook


def _name_torch_load(*_: Any, **__: Any) -> str | None:
    """Any tensor that is unpickled, such as a worker's result, goes through `torch.load` too."""
    callers = islice(walk_stack(sys._getframe()), 8)
    return None if any(frame.f_code.co_name == "_load_from_bytes" for frame, _ in callers) else "torch.load"


def _named_by_class(method: str) -> Callable[..., str]:
    return lambda cls, /, *_, **__: f"{cls.__name__}.{method}"


def _from_pretrained(package: str, *classes: str) -> list[LoadingHook]:
    name = _named_by_class("from_pretrained")
    return [LoadingHook(f"{package}.{cls}.from_pretrained", name=name) for cls in classes]


def _constructor(cls: str) -> LoadingHook:
    def name(instance: Any, /, *_: Any, **__: Any) -> str:
        return f"{type(instance).__name__}()"

    return LoadingHook(f"{cls}.__init__", name=name)


def _unless_training(target: str, name: str, applies: Callable[..., Any] = lambda *_, **__: True) -> LoadingHook:
    """Training reloads its own model, to go on from it or to free its data."""

    def name_unless_training(*args: Any, **kwargs: Any) -> str | None:
        from pipeinstr.adapters.nested_models import is_training

        return name if applies(*args, **kwargs) and not is_training() else None

    return LoadingHook(target, name=name_unless_training)


def _is_saved_booster(_: Any, /, *args: Any, **kwargs: Any) -> bool:
    return any(source is not None for source in (*args[2:], kwargs.get("model_file"), kwargs.get("model_str")))


# By the package whose import puts them in place. In a lazy package, a target names the module that defines it, since
# asking the package for it would import that module.
HOOKS_BY_PACKAGE = {
    "torch": [
        LoadingHook("torch.serialization:load", name=_name_torch_load),
        LoadingHook("torch.jit._serialization:load", name="torch.jit.load"),
        LoadingHook("torch.nn:Module.load_state_dict", name="load_state_dict", in_subclasses=False),
    ],
    "transformers": [
        LoadingHook("transformers.pipelines:pipeline", name="pipeline"),
        *_from_pretrained(
            "transformers",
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
        ),
    ],
    "diffusers": _from_pretrained(
        "diffusers",
        "pipelines.pipeline_utils:DiffusionPipeline",
        "pipelines.auto_pipeline:AutoPipelineForText2Image",
        "pipelines.auto_pipeline:AutoPipelineForImage2Image",
        "pipelines.auto_pipeline:AutoPipelineForInpainting",
        "models.modeling_utils:ModelMixin",
        "models.auto_model:AutoModel",
        "schedulers.scheduling_utils:SchedulerMixin",
    ),
    "huggingface_hub": [
        LoadingHook("huggingface_hub.file_download:hf_hub_download", name="hf_hub_download"),
        LoadingHook("huggingface_hub._snapshot_download:snapshot_download", name="snapshot_download"),
    ],
    "safetensors": [
        LoadingHook("safetensors.torch:load_file", name="safetensors.load_file"),
        LoadingHook("safetensors.torch:load_model", name="safetensors.load_model"),
        LoadingHook("safetensors.numpy:load_file", name="safetensors.load_file"),
    ],
    "sentence_transformers": [
        _constructor(f"sentence_transformers:{cls}") for cls in ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
    ],
    "onnxruntime": [_constructor("onnxruntime:InferenceSession")],
    "rapidocr": [
        _constructor(f"rapidocr.{cls}")  # each of the three models is loaded by the first call that needs it
        for cls in (
            "main:RapidOCR",
            "ch_ppocr_det.main:TextDetector",
            "ch_ppocr_cls.main:TextClassifier",
            "ch_ppocr_rec.main:TextRecognizer",
        )
    ],
    "rapidocr_onnxruntime": [_constructor("rapidocr_onnxruntime:RapidOCR")],
    "ultralytics": [_constructor("ultralytics.engine.model:Model")],
    "timm": [LoadingHook("timm.models._factory:create_model", name="timm.create_model")],
    "joblib": [LoadingHook("joblib.numpy_pickle:load", name="joblib.load")],
    "xgboost": [
        _unless_training("xgboost.core:Booster.load_model", "xgboost.load_model"),
        _unless_training("xgboost.sklearn:XGBModel.load_model", "xgboost.load_model"),
    ],
    "lightgbm": [
        _unless_training("lightgbm.basic:Booster.__init__", "lightgbm.Booster()", _is_saved_booster),
        _unless_training("lightgbm.basic:Booster.model_from_string", "lightgbm.model_from_string"),
    ],
    "keras": [
        _unless_training("keras.src.saving.saving_api:load_model", "keras.load_model"),
        _unless_training("keras.src.models.model:Model.load_weights", "keras.load_weights"),
    ],
}
