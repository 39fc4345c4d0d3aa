"""ultralytics: the same three steps that `Results.speed` times."""

from __future__ import annotations

from types import ModuleType

from pipeinstr.adapters.batch_sizes import add_to_callers_items
from pipeinstr.adapters.loading import constructor
from pipeinstr.adapters.torch.scope import modules_untimed
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed, timed_load
from pipeinstr.hooks.untimed_calls import around
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_PREDICTOR = "ultralytics.engine.predictor:BasePredictor"


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        timed(
            f"{_PREDICTOR}.stream_inference", name=lambda predictor, /, *args, **kwargs: type(predictor).__qualname__
        ),
        timed(
            f"{_PREDICTOR}.preprocess",
            name="preprocess",
            stage=PREPROCESSING,
            before=lambda call, _, im: add_to_callers_items(call, len(im)),
        ),
        timed(f"{_PREDICTOR}.inference", name="inference", stage=INFERENCE),
        timed(f"{_PREDICTOR}.postprocess", name="postprocess", stage=POSTPROCESSING),
        # The first prediction makes the predictor, gives it a fused copy of the model, and warms that up.
        constructor(_PREDICTOR),
        timed_load(f"{_PREDICTOR}.setup_model", "ultralytics.setup_model"),
        timed_load("ultralytics.nn.autobackend:AutoBackend.warmup", "ultralytics.warmup"),
        # These run the model on dummy input.
        around("ultralytics.nn.autobackend:AutoBackend.warmup", modules_untimed),
        around("ultralytics.nn.tasks:BaseModel.__init__", modules_untimed, in_subclasses=True),
        around("ultralytics.nn.tasks:BaseModel.info", modules_untimed),
        constructor("ultralytics.engine.model:Model"),
    ]
