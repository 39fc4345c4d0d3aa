"""Classifies each frame as a camera delivers it, 30 times a second."""

import time

import numpy as np
import onnxruntime
from materials import onnx_classifier
from stopwatch import loop, step


class Camera:
    def read(self):
        time.sleep(1 / 30 - time.monotonic() % (1 / 30))
        return np.zeros((48, 192, 3), np.uint8)


options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(onnx_classifier(), options)
camera = Camera()
with loop():
    for _ in range(40):
        with step():
            frame = camera.read()
        with step():
            session.run(None, {"x": frame.transpose(2, 0, 1)[None].astype(np.float32)})
