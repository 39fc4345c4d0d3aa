"""ultralytics: the same three steps that `Results.speed` times."""

from __future__ import annotations

from pipeinstr.adapters.batch_sizes import add_to_callers_items
from pipeinstr.adapters.torch.scope import modules_untimed
from pipeinstr.hooks.hook import BuiltInHook as Hook
from pipeinstr.hooks.hook import Surround
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING

_PREDICTOR = "ultralytics.engine.predictor:BasePredictor"

HOOKS = [
    Hook(f"{_PREDICTOR}.stream_inference", name=lambda predictor, /, *args, **kwargs: type(predictor).__qualname__),
    Hook(
        f"{_PREDICTOR}.preprocess",
        name="preprocess",
        stage=PREPROCESSING,
        before=lambda call, _, im: add_to_callers_items(call, len(im)),
    ),
    Hook(f"{_PREDICTOR}.inference", name="inference", stage=INFERENCE),
    Hook(f"{_PREDICTOR}.postprocess", name="postprocess", stage=POSTPROCESSING),
    # These run the model on dummy input.
    Surround("ultralytics.nn.autobackend:AutoBackend.warmup", modules_untimed),
    Surround("ultralytics.nn.tasks:BaseModel.__init__", modules_untimed, in_subclasses=True),
    Surround("ultralytics.nn.tasks:BaseModel.info", modules_untimed),
]
