"""Normalizes pixels in Python."""

import numpy as np
import onnxruntime
from materials import onnx_classifier
from stopwatch import SLOW, loop, step


def normalize(crops):
    if SLOW:
        return np.array([pixel / 127.5 - 1 for pixel in crops.ravel().tolist()], np.float32).reshape(crops.shape)
    return crops.astype(np.float32) / 127.5 - 1


options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(onnx_classifier(), options)
pages = np.random.randint(0, 255, (25, 8, 3, 48, 192), np.uint8)
with loop():
    for crops in pages:
        with step():
            inputs = normalize(crops)  # cause: preprocessing
        with step():
            session.run(None, {"x": inputs})
