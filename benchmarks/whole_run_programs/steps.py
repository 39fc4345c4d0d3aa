"""Three steps that time themselves: one in OpenCV, which releases the GIL, a model, and one in pure Python."""

import json
import os
from contextlib import contextmanager
from time import perf_counter

import cv2
import numpy as np
import torch

PASSES = 200
cv2.setNumThreads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 5, 2), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3, 2)).eval()
model.requires_grad_(False)
frame = np.random.default_rng(0).integers(0, 255, (720, 1280, 3), np.uint8)
boxes = [(x, y, x + 30, y + 30) for x, y in (np.random.default_rng(0).random((80, 2)) * 600).tolist()]
spent = dict.fromkeys(("preprocessing", "inference", "postprocessing"), 0.0)


def prepare():
    start = perf_counter()
    image = cv2.resize(frame, (224, 224), interpolation=cv2.INTER_AREA)
    batch = torch.from_numpy(image).permute(2, 0, 1)[None] / 255
    spent["preprocessing"] += perf_counter() - start
    return batch


def infer(batch):
    start = perf_counter()
    scores = model(batch)
    spent["inference"] += perf_counter() - start
    return scores


def iou(a, b):
    both = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both)


def nms(scores):
    start, kept = perf_counter(), []
    for box in boxes:
        if all(iou(box, other) < 0.5 for other in kept):
            kept.append(box)
    spent["postprocessing"] += perf_counter() - start
    return kept


@contextmanager
def pyinstrument_if_asked():
    """It follows only the thread that starts it, so it is started beside the loop."""
    if not os.environ.get("WITH_PYINSTRUMENT"):
        yield None
        return
    from pyinstrument import Profiler

    with Profiler() as profiler:
        yield profiler


@contextmanager
def stopwatch():
    """Prints the seconds that the block and each stage took, and what pyinstrument made of them."""
    with pyinstrument_if_asked() as profiler:
        start = perf_counter()
        yield
        total = perf_counter() - start
    result = {"stopwatch": spent | {"total": total}}
    if profiler is not None:
        root = profiler.last_session.root_frame()
        names = {"preprocessing": ("fetch", "prepare"), "inference": ("infer",), "postprocessing": ("nms",)}
        result["pyinstrument"] = {stage: _time_in(root, names[stage]) for stage in spent} | {"total": root.time}
    print(json.dumps(result))


def _time_in(node, functions):
    if node.function in functions and os.path.dirname(node.file_path or "") == os.path.dirname(__file__):
        return node.time
    return sum(_time_in(child, functions) for child in node.children)
