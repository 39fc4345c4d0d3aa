"""RapidOCR 1, under its old name: three sub-pipelines. Their models are timed by the onnxruntime adapter."""

from __future__ import annotations

from pipeinstr.hooks.hook import Hook
from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING

_STEPS = [
    ("main:RapidOCR", None, None),
    ("utils.load_image:LoadImage", "load image", PREPROCESSING),
    ("main:RapidOCR.preprocess", "resize page", PREPROCESSING),
    ("ch_ppocr_det.text_detect:TextDetector", None, None),
    ("ch_ppocr_det.utils:DetPreProcess", "preprocess", PREPROCESSING),
    ("ch_ppocr_det.utils:DBPostProcess", "postprocess", POSTPROCESSING),
    ("ch_ppocr_det.text_detect:TextDetector.filter_tag_det_res", "filter boxes", POSTPROCESSING),
    ("main:RapidOCR.get_crop_img_list", "crop lines", PREPROCESSING),
    ("ch_ppocr_cls.text_cls:TextClassifier", None, None),
    ("ch_ppocr_cls.text_cls:TextClassifier.resize_norm_img", "preprocess", PREPROCESSING),
    ("ch_ppocr_cls.utils:ClsPostProcess", "postprocess", POSTPROCESSING),
    ("ch_ppocr_rec.text_recognize:TextRecognizer", None, None),
    ("ch_ppocr_rec.text_recognize:TextRecognizer.resize_norm_img", "preprocess", PREPROCESSING),
    ("ch_ppocr_rec.utils:CTCLabelDecode", "postprocess", POSTPROCESSING),
    ("main:RapidOCR.get_final_res", "collect results", POSTPROCESSING),
]

HOOKS = [Hook(f"rapidocr_onnxruntime.{target}", name=name, stage=stage) for target, name, stage in _STEPS]
