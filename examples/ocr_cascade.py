"""OCR as a cascade of three ONNX models behind a generator, shown as a call tree.

PIPELINE_BENCHMARK=1 python examples/ocr_cascade.py [IMAGE...]
"""

import sys
from collections.abc import Iterable, Iterator

import numpy as np
from pages import draw_pages
from rapidocr_onnxruntime import RapidOCR

from pipeinstr import benchmark


class Reader:
    def __init__(self) -> None:
        ocr = self.ocr = RapidOCR()
        # Objects that a library made can be timed too, and a stage says which are the models.
        for owner, attribute, name, stage in [
            (ocr.text_det, "infer", "detection model", "inference"),
            (ocr.text_det, "postprocess_op", "find boxes", None),
            (ocr.text_cls, "infer", "orientation model", "inference"),
            (ocr.text_rec, "resize_norm_img", "resize line", None),
            (ocr.text_rec, "session", "recognition model", "inference"),
            (ocr.text_rec, "postprocess_op", "decode characters", None),
        ]:
            setattr(owner, attribute, benchmark.timeit_with_options(name, stage=stage)(getattr(owner, attribute)))

    @benchmark.timeit
    def read(self, images: Iterable[np.ndarray | str]) -> Iterator[list[str]]:
        for image in images:
            lines = self.detect(self.ocr.load_img(image))
            yield self.recognize(self.straighten(lines)) if lines else []

    @benchmark.timeit
    def detect(self, page: np.ndarray) -> list[np.ndarray]:
        boxes, _ = self.ocr.auto_text_det(page)
        with benchmark.span("crop lines"):
            return [] if boxes is None else self.ocr.get_crop_img_list(page, boxes)

    @benchmark.timeit
    def straighten(self, lines: list[np.ndarray]) -> list[np.ndarray]:
        return self.ocr.text_cls(lines)[0]

    @benchmark.timeit
    def recognize(self, lines: list[np.ndarray]) -> list[str]:
        benchmark.count("lines", len(lines))
        return [text for text, *_ in self.ocr.text_rec(lines)[0]]


if __name__ == "__main__":
    for number, lines in enumerate(Reader().read(sys.argv[1:] or draw_pages()), 1):
        print(f"page {number}: {' / '.join(lines)}")
