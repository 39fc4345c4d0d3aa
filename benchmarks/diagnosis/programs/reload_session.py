"""A new onnxruntime session for every page."""

import numpy as np
import onnxruntime
from materials import onnx_classifier
from stopwatch import SLOW, loop, step

path = onnx_classifier()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = None if SLOW else onnxruntime.InferenceSession(path, options)
pages = np.random.rand(12, 8, 3, 48, 192).astype(np.float32)
with loop():
    for crops in pages:
        if SLOW:
            with step():
                session = onnxruntime.InferenceSession(path, options)  # cause: reload
        with step():
            session.run(None, {"x": crops})
