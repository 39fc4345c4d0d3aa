"""RapidOCR 3: three sub-pipelines, on any of its engines."""

from __future__ import annotations

from pipeinstr.hooks.hook import Hook
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING, PREPROCESSING

_STEPS = [
    ("main:RapidOCR", None, None),
    ("utils.load_image:LoadImage", "load image", PREPROCESSING),
    ("main:RapidOCR.preprocess_img", "resize page", PREPROCESSING),
    ("inference_engine.base:InferSession", None, INFERENCE),
    ("ch_ppocr_det.main:TextDetector", None, None),
    ("ch_ppocr_det.utils:DetPreProcess", "preprocess", PREPROCESSING),
    ("ch_ppocr_det.utils:DBPostProcess", "postprocess", POSTPROCESSING),
    ("main:RapidOCR.crop_text_regions", "crop lines", PREPROCESSING),
    ("ch_ppocr_cls.main:TextClassifier", None, None),
    ("ch_ppocr_cls.main:TextClassifier.resize_norm_img", "preprocess", PREPROCESSING),
    ("ch_ppocr_cls.utils:ClsPostProcess", "postprocess", POSTPROCESSING),
    ("ch_ppocr_rec.main:TextRecognizer", None, None),
    ("ch_ppocr_rec.main:TextRecognizer.resize_norm_img", "preprocess", PREPROCESSING),
    ("ch_ppocr_rec.utils:CTCLabelDecode", "postprocess", POSTPROCESSING),
    ("main:RapidOCR.build_final_output", "collect results", POSTPROCESSING),
]

HOOKS = [Hook(f"rapidocr.{target}", name=name, stage=stage) for target, name, stage in _STEPS]
